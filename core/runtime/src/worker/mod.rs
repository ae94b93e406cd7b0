//! A worker: this process's share of a set of tasks.
//!
//! Each task has a supervisor thread, which holds a lease on some of the task's shards, runs a thread for each of
//! those, and groups them under readers. Workers never talk to each other: they meet only in the log.

mod bounds;
pub mod drain;
mod event;
mod handle;
pub mod holdings;
mod lease;
pub mod observe;
pub mod options;
mod readers;
mod rebuilds;
pub mod reporter;
mod requests;
pub mod settle;
mod stores;
mod supervisor;
mod time;
mod upkeep;

use crate::CommitPolicy;
use crate::admission::admit;
use crate::inspect::throughput::Odometer;
use crate::reader::Sharing;
use crate::shard::Crowd;
use crate::stored::reports::{Report, ShardReport, TaskReport};
use crate::watermark::{Board, Pace, Timelines};
use bounds::{SourceEnds, outside_source_ends};
use derivant_error::Result;
use derivant_log::Signal;
use derivant_task::{Environment, Task};
use event::AfterStop;
use handle::TaskHandle;
use holdings::TaskSnapshot;
use lease::Lease;
use observe::{Observer, Phase};
use options::WorkerOptions;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Runs tasks until it is stopped or dropped.
pub struct Worker {
    pub(crate) environment: Environment,
    options: WorkerOptions,
    /// Empty unless the worker is bounded.
    source_ends: SourceEnds,
    tasks: Mutex<Vec<Arc<TaskHandle>>>,
    timelines: Mutex<Timelines>,
    /// A bounded worker has read all its input, and has taken its last look at the wall clock.
    has_final_time: AtomicBool,
    changed: Signal,
    crowd: Arc<Crowd>,
    sharing: Sharing,
    odometer: Arc<Odometer>,
}

impl Worker {
    /// Starts all of the tasks, or none if a change to one of them is refused.
    pub fn start(environment: &Environment, tasks: &[Task], options: &WorkerOptions) -> Result<Self> {
        let source_ends = if options.bounded { outside_source_ends(environment, tasks)? } else { SourceEnds::new() };
        let pace = match options.commits {
            CommitPolicy::WhenDrained => Pace::Lockstep,
            _ if options.bounded => Pace::Bounded,
            _ => Pace::Live,
        };
        let odometer = Arc::new(Odometer::default());
        let observers: Vec<Arc<dyn Observer>> = vec![odometer.clone(), options.observer.clone()];
        let worker = Self {
            environment: environment.clone(),
            options: WorkerOptions { observer: Arc::new(observers), ..options.clone() },
            source_ends,
            tasks: Mutex::default(),
            timelines: Mutex::new(Timelines::new(environment, pace)),
            has_final_time: AtomicBool::new(false),
            changed: Signal::default(),
            crowd: Crowd::on(&*environment.log),
            sharing: Sharing::default(),
            odometer,
        };
        worker.replace(tasks, &[])?;
        Ok(worker)
    }

    /// Starts `tasks` in place of any of the same names, and ends `removed`, each at a transaction boundary. Other
    /// tasks are not disturbed, and nor is any if a change is refused.
    pub fn replace(&self, tasks: &[Task], removed: &[String]) -> Result<()> {
        let starts = |name: &str| tasks.iter().any(|task| task.spec.name() == name);
        let ends = |name: &str| starts(name) || removed.iter().any(|removed| removed == name);

        let mut leases = BTreeMap::new();
        let stop_old_tasks = || {
            let mut old = self.tasks();
            old.retain(|task| ends(task.name()));
            leases = stop_tasks(&old, starts);
            self.tasks.lock().retain(|task| !ends(task.name()));
        };
        let mut all_admitted = admit(&self.environment, tasks, stop_old_tasks)?;
        self.timelines.lock().forget(removed);
        self.timelines.lock().connect(&mut all_admitted)?;
        for mut admitted in all_admitted {
            for plan in &mut admitted.reading.feeds {
                plan.limits = self.source_ends.get(plan.feed.topic()).cloned();
            }
            let lease = leases.remove(admitted.task.name());
            let task = TaskHandle::start(self, admitted, lease)?;
            self.tasks.lock().push(Arc::new(task));
        }
        self.restart_after_splits()
    }

    /// Restarts the tasks that take their watermark from a changelog that a split has replaced.
    fn restart_after_splits(&self) -> Result<()> {
        let tasks = self.tasks();
        let is_replaced = |board: &Board| {
            let mut split = tasks.iter().filter(|task| task.admitted.lineage.is_some());
            split.any(|task| task.name() == board.task && task.admitted.changelog != board.changelog)
        };
        let mut outdated = Vec::new();
        for task in &tasks {
            let mut upstreams = task.admitted.reading.time.iter().flat_map(|plan| &plan.upstreams);
            if upstreams.any(|upstream| is_replaced(&upstream.board)) {
                outdated.push(task.admitted.runnable());
            }
        }
        if outdated.is_empty() { Ok(()) } else { self.replace(&outdated, &[]) }
    }

    /// Follows rebuilds, and restarts the tasks that have asked for it. Call it several times a second.
    pub fn maintain(&self) -> Result<()> {
        self.follow_rebuilds();
        let mut asking = Vec::new();
        for task in self.tasks() {
            if task.snapshot().held().any(|(_, shard)| shard.needs_restart) {
                asking.push(task.admitted.runnable());
            }
        }
        if asking.is_empty() { Ok(()) } else { self.replace(&asking, &[]) }
    }

    pub(crate) fn tasks(&self) -> Vec<Arc<TaskHandle>> {
        self.tasks.lock().clone()
    }

    pub fn snapshot(&self) -> Vec<TaskSnapshot> {
        self.tasks().iter().map(|task| task.snapshot()).collect()
    }

    pub(crate) fn member(&self) -> &str {
        &self.options.member
    }

    /// What it would tell other machines now.
    pub(crate) fn report(&self) -> Report {
        let mut report =
            Report { at: self.environment.clock.now(), throughput: self.odometer.read(), ..Report::default() };
        for task in self.tasks() {
            let snapshot = task.snapshot();
            let mut shards = BTreeMap::new();
            for (index, shard) in snapshot.held() {
                shards.insert(*index, ShardReport { phase: shard.phase, error: shard.error.clone() });
            }
            if let Some(failure) = &snapshot.failure {
                shards.insert(0, ShardReport { phase: Phase::Stopped, error: Some(failure.to_string()) });
            }
            report.tasks.insert(task.admitted.changelog.clone(), TaskReport { shards });
        }
        report
    }

    /// Raised whenever a shard commits, stops or moves. One thread may wait on it, and any may raise it.
    pub fn changed(&self) -> &Signal {
        &self.changed
    }

    /// Commits what is in hand and gives up the leases.
    pub fn stop(&self) {
        stop_tasks(&self.tasks(), |_| false);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Gives the leases of the tasks that will restart, by their names.
fn stop_tasks(tasks: &[Arc<TaskHandle>], will_restart: impl Fn(&str) -> bool) -> BTreeMap<String, Lease> {
    for task in tasks {
        task.ask_to_stop(if will_restart(task.name()) { AfterStop::KeepLease } else { AfterStop::ReleaseLease });
    }
    let mut leases = BTreeMap::new();
    for task in tasks {
        if let Some(lease) = task.wait_until_stopped() {
            leases.insert(task.name().to_owned(), lease);
        }
    }
    leases
}
