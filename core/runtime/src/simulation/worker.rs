//! A worker with no threads and no lease: the simulation says which shards it holds, and which of them takes a step.

use crate::admission::{Admitted, admit};
use crate::reader::{ReadLoop, Sharing, Subscriber};
use crate::shard::{Committer, Crowd, Job, Shard, ShardSetup};
use crate::threads::Step;
use crate::watermark::{Pace, Timelines};
use crate::{CommitPolicy, ShardStatus};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use derivant_error::Result;
use derivant_log::Signal;
use derivant_task::{Environment, Stop, Task};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Dropping it is a crash.
pub struct SimulatedWorker {
    pub tasks: Vec<SimulatedTask>,
}

pub struct SimulatedTask {
    environment: Environment,
    admitted: Arc<Admitted>,
    shards: BTreeMap<u32, HeldShard>,
    sharing: Sharing,
    readers: Vec<ReadLoop>,
    subscribe: Sender<Subscriber>,
    newcomers: Receiver<Subscriber>,
    /// The commits that its shards have handed over, and that have yet to reach the log.
    commits: Commits,
    pub stops: Vec<Stop>,
}

/// They reach the log at any later step, even after their shard has failed or has been taken over.
#[derive(Clone, Default)]
struct Commits(Arc<Mutex<Vec<Job>>>);

impl Committer for Commits {
    fn start(&self, job: Job) -> Result<()> {
        self.0.lock().push(job);
        Ok(())
    }

    fn rest(&self) {}
}

struct HeldShard {
    shard: Shard,
    status: Arc<Mutex<ShardStatus>>,
    /// Dropped to make it commit and go.
    stay: Option<Sender<()>>,
}

impl SimulatedWorker {
    pub fn start(environment: &Environment, tasks: &[Task]) -> Result<Self> {
        let mut admitted = admit(environment, tasks, || {})?;
        Timelines::new(environment, Pace::Live).connect(&mut admitted)?;
        // Small enough for readers to wait for one another, and to be left behind.
        let sharing = Sharing::within(fastrand::usize(100..10_000));
        let new_task = |admitted| {
            let (subscribe, newcomers) = unbounded();
            SimulatedTask {
                environment: environment.clone(),
                admitted: Arc::new(admitted),
                shards: BTreeMap::new(),
                sharing: sharing.clone(),
                readers: Vec::new(),
                subscribe,
                newcomers,
                commits: Commits::default(),
                stops: Vec::new(),
            }
        };
        Ok(Self { tasks: admitted.into_iter().map(new_task).collect() })
    }
}

impl SimulatedTask {
    pub fn name(&self) -> &str {
        self.admitted.task.name()
    }

    pub fn changelog(&self) -> &str {
        &self.admitted.changelog
    }

    pub fn shard_count(&self) -> u32 {
        self.admitted.shards()
    }

    /// Takes the shard, whether or not another worker holds it too.
    pub fn hold(&mut self, index: u32) {
        if self.shards.contains_key(&index) {
            return;
        }
        let (stay, leave) = bounded(0);
        let status = Arc::new(Mutex::new(ShardStatus::new()));
        let subscribe = self.subscribe.clone();
        let shard = Shard::new(ShardSetup {
            environment: self.environment.clone(),
            admitted: self.admitted.clone(),
            index,
            dir: None,
            policy: if fastrand::bool() { CommitPolicy::Timely } else { CommitPolicy::Eager },
            committer: Some(Box::new(self.commits.clone())),
            observer: Arc::new(()),
            status: status.clone(),
            changed: Signal::default(),
            leave,
            has_lost_lease: Arc::default(),
            // Some shards rest whenever they may.
            crowd: Crowd::without_turns(if fastrand::bool() { 0 } else { usize::MAX }),
            subscribe: Box::new(move |subscriber| subscribe.send(subscriber).unwrap()),
        });
        self.shards.insert(index, HeldShard { shard, status, stay: Some(stay) });
    }

    pub fn release(&mut self, index: u32) {
        if let Some(held) = self.shards.get_mut(&index) {
            held.stay = None;
        }
    }

    /// Gives each of its shards and readers a step, with this chance. True if any has more to do at once.
    pub fn step(&mut self, chance: f64) -> bool {
        if let Some(plan) = &self.admitted.reading.time {
            plan.board.set_absent_shards(self.shards.len() < self.shard_count() as usize);
        }
        let mut is_busy = false;
        let mut goes_on = |step: Step| {
            is_busy |= step == Step::Again;
            step != Step::Done
        };
        self.shards.retain(|_, held| {
            let is_kept = fastrand::f64() >= chance || goes_on(held.shard.step());
            self.stops.extend(held.status.lock().stop.take());
            is_kept
        });
        let mut is_decoding = false;
        self.readers.retain_mut(|reader| {
            is_decoding |= reader.simulate_decoders(chance * 0.7);
            fastrand::f64() >= chance || goes_on(reader.step())
        });
        is_busy |= is_decoding;
        is_busy |= !self.commits.0.lock().is_empty();
        self.commits.0.lock().extract_if(.., |_| fastrand::f64() < chance / 3.0).for_each(|commit| commit());
        if !self.newcomers.is_empty() {
            self.regroup();
            is_busy = true;
        }
        is_busy
    }

    /// Stops its readers, and shares their subscribers out among one or two new ones.
    pub fn regroup(&mut self) {
        let old = self.readers.drain(..).flat_map(ReadLoop::into_subscribers);
        // A shard's later subscription replaces its earlier one.
        let by_shard: BTreeMap<_, _> = old.chain(self.newcomers.try_iter()).map(|it| (it.shard, it)).collect();
        let (first, second): (Vec<_>, Vec<_>) = by_shard.into_values().partition(|_| fastrand::u8(..4) > 0);
        for subscribers in [first, second] {
            let (sharing, wake) = (self.sharing.clone(), Signal::default());
            self.readers.push(ReadLoop::new(&self.environment, &self.admitted.reading, subscribers, sharing, wake));
        }
    }
}
