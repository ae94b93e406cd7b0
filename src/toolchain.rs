//! The languages and connectors, as a publication needs them.

use crate::session::{Checked, Session};
use anyhow::Result;
use derivant_catalog::{Destination, Diagnostics, Origin, Plan};
use derivant_live::{Programs, Toolchain};
use derivant_log::{Log, LogError};
use derivant_runtime::Task;
use std::collections::BTreeSet;
use std::sync::Arc;

impl Toolchain for Session {
    fn compile(&self, plan: &Plan, names: &BTreeSet<String>, diagnostics: &mut Diagnostics) -> Programs {
        let (backends, mut programs) = (crate::backends::all(&self.settings), Programs::new());
        for (name, derivation) in plan.derivations.iter().filter(|(name, _)| names.contains(*name)) {
            let backend = backends.iter().find(|backend| backend.handles(derivation));
            if let Some(program) = backend.and_then(|backend| backend.prepare(derivation, diagnostics)) {
                derivant_runtime::warn_of_unshuffled_state(derivation, &*program, diagnostics);
                programs.insert(name.clone(), program);
            }
        }
        plan.materializations.values().for_each(|it| derivant_materialize::check(it, diagnostics));
        programs
    }

    fn dry_tasks(&self, plan: &Plan, programs: &Programs) -> Result<Vec<Task>> {
        let mut plan = plan.clone();
        for spec in plan.materializations.values_mut() {
            match &mut Arc::make_mut(spec).endpoint {
                Destination::Postgres { url, .. } => url.template = "postgresql://unused@localhost/unused".into(),
                Destination::Sqlite { path, .. } | Destination::File { directory: path } => path.template = ".".into(),
                Destination::Kafka | Destination::Unsupported(_) => {}
            }
        }
        for spec in plan.captures.values_mut() {
            if let Origin::File { directory } = &mut Arc::make_mut(spec).endpoint {
                directory.template = ".".into();
            }
        }
        crate::tasks::all(self, &Checked { plan, programs: programs.clone() })
    }

    fn scratch(&self) -> fn() -> Result<Arc<dyn Log>, LogError> {
        crate::commands::test::sandbox(&Checked { plan: Plan::default(), programs: Programs::new() }).scratch
    }
}
