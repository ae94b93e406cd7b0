//! The catalog's captures as tasks.

use anyhow::{Context, Result, bail};
use derivant_catalog::{Capture, Origin, Plan};
use derivant_file::FileCapture;
use derivant_http::HttpCapture;
use derivant_runtime::{DEFAULT_SHARDS, OutputTopic, Task, TaskKind, Work};
use std::collections::BTreeMap;
use std::sync::Arc;

pub fn tasks(plan: &Plan) -> Result<Vec<Task>> {
    plan.captures.iter().map(|(name, capture)| task(capture).with_context(|| format!("capture `{name}`"))).collect()
}

fn task(capture: &Arc<Capture>) -> Result<Task> {
    let targets: BTreeMap<_, _> = capture.bindings.iter().map(|one| (&one.target.name, one.target.clone())).collect();
    let work: Arc<dyn Work> = match &capture.endpoint {
        Origin::Http { .. } => Arc::new(HttpCapture),
        Origin::File { directory } => Arc::new(FileCapture {
            capture: capture.clone(),
            targets: targets.values().cloned().collect(),
            folder: std::path::absolute(capture.dir.join(directory.resolve()?))?,
        }),
        Origin::Unsupported(connector) => bail!("there is no connector like `{connector}`: use `file` or `http`"),
    };
    let mut task = Task::new(TaskKind::Capture, &capture.task, work);
    task.shards = Some(1);
    for target in targets.values() {
        let partitions = target.topic.partitions.or(Some(DEFAULT_SHARDS));
        task.outputs.push(OutputTopic { partitions, ..OutputTopic::of(target) });
        task.resets.insert(target.name.clone(), target.reset);
    }
    Ok(task)
}
