//! Checked SQL as a [`Program`], which opens a connection for each shard and each reader.

use crate::instance::SqlInstance;
use crate::parameter::Origin;
use crate::program::CheckedSql;
use crate::shuffle::SqlShuffler;
use crate::state::RowDivider;
use derivant_derive::time::TimeRules;
use derivant_derive::{Instance, Program, ShardSpec};
use derivant_doc::Pointer;
use derivant_error::{Context, Result};
use derivant_task::{Divider, Shuffler};
use std::sync::Arc;

pub struct SqlProgram(pub Arc<CheckedSql>);

impl Program for SqlProgram {
    fn state_form(&self) -> &'static str {
        "SQL tables"
    }

    fn divider(&self) -> Option<Box<dyn Divider>> {
        Some(Box::new(RowDivider::default()))
    }

    fn change_syntax(&self) -> &'static dyn derivant_derive::ChangeSyntax {
        &crate::changes::SqlChanges
    }

    fn is_stateful(&self, transform: usize) -> bool {
        self.0.lambdas[transform].is_stateful
    }

    fn reads(&self, transform: usize) -> Option<Vec<String>> {
        let parameters = self.0.lambdas[transform].parameters.iter();
        Pointer::first_names(parameters.filter_map(|parameter| match &parameter.origin {
            Origin::Document(extractor, _) => Some(&extractor.pointer),
            _ => None,
        }))
    }

    fn time_rules(&self) -> Option<&TimeRules> {
        self.0.time_rules.as_ref()
    }

    fn open(&self, shard: &ShardSpec) -> Result<Box<dyn Instance>> {
        Ok(Box::new(SqlInstance::open(self.0.clone(), shard)?))
    }

    fn shuffler(&self, transform: usize) -> Result<Box<dyn Shuffler>> {
        let name = &self.0.derivation.transforms[transform].name;
        let lambda = self.0.shuffles[transform].clone();
        let lambda = lambda.with_context(|| format!("transform `{name}` has no shuffle lambda"))?;
        Ok(Box::new(SqlShuffler::open(name, lambda, self.0.limits)?))
    }
}
