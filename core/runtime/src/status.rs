//! How far behind a task is, and its state as the log shows it to any machine.

use crate::admission::{TaskRecord, task_entry};
use crate::changelog::{Standing, read_standings};
use crate::registry::Registry;
use crate::worker::Running;
use crate::{Checkpoint, Site, Worker};
use anyhow::Result;
use derivant_log::Bounds;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// No worker has started it.
    New,
    /// A worker has claimed it and has not let it go. If that worker was killed, the lag grows.
    Running,
    /// Its workers have stopped cleanly.
    Idle,
    /// For a source topic that does not exist.
    Waiting,
    /// At least one shard has stopped on an error.
    Stopped,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskStatus {
    pub task: String,
    pub state: State,
    /// Offsets that some shard has yet to pass.
    pub lag: u64,
    pub error: Option<String>,
}

/// A task's name, and the name and topic of each of its feeds.
pub type Outline = (String, Vec<(String, String)>);

pub fn read_statuses(site: &Site, tasks: &[Outline]) -> Result<Vec<TaskStatus>> {
    let registry = Registry::read(site)?;
    tasks.iter().map(|(task, feeds)| read_status(site, &registry, task, feeds)).collect()
}

fn read_status(site: &Site, registry: &Registry, task: &str, feeds: &[(String, String)]) -> Result<TaskStatus> {
    let record: TaskRecord = registry.get(&task_entry(task))?.unwrap_or_default();
    let changelog = site.changelog(task, record.generation);
    let standings =
        site.log.describe(&changelog)?.map(|_| read_standings(&*site.log, &changelog)).transpose()?.unwrap_or_default();
    let checkpoints: Vec<_> =
        (0..).zip(&standings).map(|(shard, standing)| (shard, standing.checkpoint.as_ref())).collect();
    let (mut lag, mut missing) = (0, None);
    for (feed, topic) in feeds {
        match site.log.describe(topic)? {
            None => missing = Some(format!("waiting for topic `{topic}`, which does not exist")),
            Some(_) if checkpoints.is_empty() => lag += feed_lag(feed, &site.log.bounds(topic)?, &[(0, None)], 1),
            Some(_) => lag += feed_lag(feed, &site.log.bounds(topic)?, &checkpoints, standings.len() as u32),
        }
    }
    let error = standings.iter().find_map(Standing::error).map(String::from);
    let state = match (&error, &missing) {
        (Some(_), _) => State::Stopped,
        (None, Some(_)) => State::Waiting,
        _ if standings.iter().all(|standing| standing.checkpoint.is_none()) => State::New,
        _ if standings.iter().all(|standing| standing.ending.is_some()) => State::Idle,
        _ => State::Running,
    };
    Ok(TaskStatus { task: task.into(), state, lag, error: error.or(missing) })
}

/// Summed over partitions: the distance from the hindmost of these shards to the stable end.
fn feed_lag(feed: &str, bounds: &[Bounds], checkpoints: &[(u32, Option<&Checkpoint>)], shards: u32) -> u64 {
    let lag = |(partition, bounds): (u32, &Bounds)| {
        let positions = checkpoints.iter().filter_map(|(shard, checkpoint)| {
            let progress = checkpoint.and_then(|checkpoint| checkpoint.feeds.get(feed));
            let reads = partition % shards == *shard || progress.is_some_and(|progress| progress.every_partition);
            reads.then(|| {
                progress.and_then(|progress| progress.offsets.get(&partition)).copied().unwrap_or(bounds.start)
            })
        });
        positions.min().map_or(0, |position| (bounds.stable_end - position.max(bounds.start)).max(0) as u64)
    };
    (0..).zip(bounds).map(lag).sum()
}

impl Worker {
    /// By task: the lag of the shards that this worker holds. It asks the log for its topics' ends.
    pub fn lags(&self) -> Result<BTreeMap<String, u64>> {
        let lag = |task: &Running| {
            let held = task.snapshot().shards.unwrap_or_default();
            let checkpoints: Vec<_> = held.iter().map(|(index, shard)| (*index, shard.checkpoint.as_ref())).collect();
            let mut lag = 0;
            for feed in &task.admitted.task.feeds {
                if self.site.log.describe(feed.topic())?.is_some() {
                    lag += feed_lag(
                        &feed.name,
                        &self.site.log.bounds(feed.topic())?,
                        &checkpoints,
                        task.admitted.shards(),
                    );
                }
            }
            Ok((task.admitted.task.name().into(), lag))
        };
        self.running().iter().map(|task| lag(task)).collect()
    }
}
