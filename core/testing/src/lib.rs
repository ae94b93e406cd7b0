//! Catalog tests and previews: the real worker, on a log that is thrown away.
//!
//! Tests and fixtures run in `lockstep`, in virtual time. A `live` preview reads its sources from a real log.

mod fixture;
mod live;
mod lockstep;
mod overlay;
mod preview;
mod reset;
mod sample;
mod steps;
mod verify;

pub use preview::{PreviewInput, PreviewOptions, Previewed};
pub use sample::{known_schemas, sample_schema};
pub use steps::Failure;

use derivant_catalog::{Derivation, Plan};
use derivant_lambda::{Program, ShardSpec};
use derivant_log::{Log, LogError};
use derivant_runtime::{Observer, Task, WorkerOptions, derivation_tasks};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const NAMESPACE: &str = "derivant-sandbox";

/// A checked catalog, ready for [`Sandbox::test`] and [`Sandbox::preview`].
#[derive(Clone, Copy)]
pub struct Sandbox<'a> {
    pub plan: &'a Plan,
    /// By derivation.
    pub programs: &'a BTreeMap<String, Arc<dyn Program>>,
    /// Makes an empty log in memory.
    pub scratch: fn() -> Result<Arc<dyn Log>, LogError>,
}

impl Sandbox<'_> {
    /// Its topic has one partition, which keeps the order of its documents. It has one shard if it must.
    fn task(&self, derivation: &Derivation, program: Arc<dyn Program>, shards: u32, spec: ShardSpec) -> Task {
        let mut derivation = derivation.clone();
        // With one worker there is nothing to gain by it.
        derivation.transforms.iter_mut().for_each(|transform| transform.repartition = false);
        derivation.task.shards = Some(if derivation.task.shards == Some(1) { 1 } else { shards });
        derivation.task.min_transaction = Duration::ZERO;
        let mut task = derivation_tasks(self.plan, &derivation, program, NAMESPACE, spec).swap_remove(0);
        task.outputs.iter_mut().for_each(|output| output.partitions = Some(1));
        task
    }

    /// The collection, and all that it is made from by way of derivations that `passes`.
    fn upstream<'a>(&'a self, name: &'a str, passes: impl Fn(&str) -> bool) -> BTreeSet<&'a str> {
        let (mut found, mut unvisited) = (BTreeSet::from([name]), vec![name]);
        while let Some(name) = unvisited.pop() {
            let transforms = self.plan.derivations.get(name).into_iter().flat_map(|it| &it.transforms);
            let sources = transforms.map(|transform| &*transform.source.collection.name);
            unvisited.extend(sources.filter(|source| found.insert(source) && passes(source)));
        }
        found
    }
}

fn worker_options(bounded: bool, observer: Arc<dyn Observer>) -> WorkerOptions {
    WorkerOptions { member: NAMESPACE.into(), stores: None, bounded, eager: true, observer }
}

/// Stopped shards' messages, less their advice about restarts.
fn stopped(messages: &[String]) -> anyhow::Error {
    let lines = messages.iter().flat_map(|message| message.lines());
    anyhow::Error::msg(lines.filter(|line| !line.contains("a restart retries it")).collect::<Vec<_>>().join("\n"))
}
