//! A checked catalog as the runtime's tasks.

use crate::session::{Checked, Session};
use anyhow::Result;
use derivant_lambda::ShardSpec;
use derivant_runtime::{Task, derivation_tasks};

/// The derivations alone, as `test` and `preview` run them.
pub fn derivations(checked: &Checked, namespace: &str, spec: &ShardSpec) -> Vec<Task> {
    let tasks = checked.programs.iter().flat_map(|(name, program)| {
        derivation_tasks(&checked.plan, &checked.plan.derivations[name], program.clone(), namespace, spec.clone())
    });
    tasks.collect()
}

pub fn all(session: &Session, checked: &Checked) -> Result<Vec<Task>> {
    let mut tasks = derivations(checked, &session.settings.namespace, &ShardSpec::default());
    tasks.extend(crate::captures::tasks(&checked.plan)?);
    tasks.extend(crate::destinations::tasks(session, &checked.plan)?);
    Ok(tasks)
}
