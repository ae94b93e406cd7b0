//! One task on one worker: a thread for each shard that it holds the lease of, and the readers that feed them.

use super::Worker;
use super::event::{AfterStop, Event};
use super::holdings::Holdings;
use super::lease::Lease;
use super::observe::{Phase, ShardStatus};
use super::options::WorkerOptions;
use super::readers::Readers;
use super::stores::Stores;
use super::upkeep;
use crate::admission::Admitted;
use crate::shard::{CommitThread, Committer, Crowd, Shard, ShardSetup};
use crate::stored::checkpoint::Checkpoint;
use crate::watermark::Pace;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use derivant_error::{Backoff, Result};
use derivant_log::Signal;
use derivant_task::{Environment, Stop, Work};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

struct ShardThread {
    /// Dropping this tells the shard to commit and leave.
    stay: Option<Sender<()>>,
    has_lost_lease: Arc<AtomicBool>,
    thread: JoinHandle<()>,
    status: Arc<Mutex<ShardStatus>>,
    /// The sequence number of the checkpoint last shown as group offsets.
    shown: Option<u64>,
    has_subscribed: bool,
}

impl ShardThread {
    fn is_held(&self) -> bool {
        self.stay.is_some()
    }

    fn let_go(&mut self) {
        self.stay = None;
    }

    fn hand_over(&mut self) {
        self.has_lost_lease.store(true, Ordering::Release);
        self.let_go();
    }

    fn will_subscribe(&self) -> bool {
        self.is_held() && !self.has_subscribed && self.status.lock().phase == Phase::Restoring
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.status.lock().checkpoint.clone()
    }
}

pub(super) struct Supervisor {
    environment: Environment,
    options: WorkerOptions,
    admitted: Arc<Admitted>,
    holdings: Arc<Mutex<Holdings>>,
    changed: Signal,
    crowd: Arc<Crowd>,
    events: Sender<Event>,
    lease: Option<Lease>,
    shards: BTreeMap<u32, ShardThread>,
    readers: Readers,
    /// `None` if state is kept in memory.
    stores: Option<Stores>,
    last_trim: Instant,
}

impl Supervisor {
    pub fn new(
        worker: &Worker,
        admitted: &Arc<Admitted>,
        holdings: &Arc<Mutex<Holdings>>,
        events: &Sender<Event>,
    ) -> Self {
        let Worker { environment, options, changed, crowd, sharing, .. } = worker;
        let stores_in = |root| Stores::new(root, admitted.task.name(), &admitted.changelog, admitted.shards());
        Self {
            environment: environment.clone(),
            options: options.clone(),
            admitted: admitted.clone(),
            holdings: holdings.clone(),
            changed: changed.clone(),
            crowd: crowd.clone(),
            events: events.clone(),
            lease: None,
            shards: BTreeMap::new(),
            readers: Readers::new(environment, admitted, sharing),
            stores: options.stores.as_deref().map(stores_in),
            last_trim: Instant::now(),
        }
    }

    /// Gives the lease back if it was asked to keep it.
    pub fn run(mut self, events: &Receiver<Event>, lease: Option<Lease>) -> Option<Lease> {
        self.lease = lease;
        let after = self.supervise(events).unwrap_or_else(|error| {
            self.fail(Stop::new(self.admitted.task.public_name(), &error));
            self.shards.values_mut().for_each(ShardThread::hand_over);
            AfterStop::ReleaseLease
        });

        self.shards.values_mut().for_each(ShardThread::let_go);
        let asked = Instant::now();
        while self.shards.values().any(|shard| !shard.thread.is_finished()) {
            // Hundreds of supervisors may be waiting, and their shards need the processor.
            std::thread::sleep((asked.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        }
        if after == AfterStop::ReleaseLease {
            self.note_absent_shards(true);
        }
        self.show_group_offsets();
        // The shards have committed, so their next owners can start while the readers wind down.
        if after == AfterStop::ReleaseLease {
            self.lease = None;
        }
        self.readers.stop();
        // Runs shorter than the interval would otherwise never trim.
        self.trim_repartition_topics();
        self.lease
    }

    fn note_absent_shards(&self, has_any: bool) {
        if let Some(plan) = self.admitted.reading.time.as_ref().filter(|plan| plan.pace != Pace::Lockstep) {
            plan.board.set_absent_shards(has_any);
        }
    }

    fn fail(&self, stop: Stop) {
        self.options.observer.stopped(self.admitted.task.name(), 0, &stop);
        self.holdings.lock().failure = Some(stop);
        self.changed.raise();
    }

    fn supervise(&mut self, events: &Receiver<Event>) -> Result<AfterStop> {
        if let Some(stores) = &self.stores {
            stores.remove_outdated();
        }
        let mut backoff = Backoff::default();
        let mut next_tick = Instant::now();
        loop {
            if Instant::now() >= next_tick {
                let wait = match self.join_group() {
                    Ok(()) => TICK,
                    Err(error) if error.is_transient() => backoff.next_wait(),
                    Err(error) => return Err(error),
                };
                next_tick = Instant::now() + wait;
                self.tick()?;
            }

            let deadline = self.readers.gather_until().map_or(next_tick, |until| until.min(next_tick));
            match events.recv_deadline(deadline) {
                Ok(Event::Lease(shards)) => self.hold(&shards?)?,
                Ok(Event::Subscribe(subscriber)) => {
                    if let Some(shard) = self.shards.get_mut(&subscriber.shard) {
                        shard.has_subscribed = true;
                    }
                    self.readers.subscribe(subscriber);
                }
                Ok(Event::Stop(after)) => return Ok(after),
                Err(RecvTimeoutError::Disconnected) => return Ok(AfterStop::ReleaseLease),
                Err(RecvTimeoutError::Timeout) => {}
            }

            if let Some(until) = self.readers.gather_until() {
                let more_will_come = self.shards.values().any(ShardThread::will_subscribe);
                if !more_will_come || Instant::now() >= until {
                    self.readers.regroup()?;
                }
            }
        }
    }

    /// Does nothing once it has joined.
    fn join_group(&mut self) -> Result<()> {
        if matches!(self.admitted.work, Work::Served) {
            self.holdings.lock().shards = Some(BTreeMap::new());
        } else if self.lease.is_none() {
            self.lease = Some(Lease::join(&self.environment, &self.options.member, &self.admitted, &self.events)?);
        }
        Ok(())
    }

    /// Lets go of the shards that are no longer leased, and starts the new ones.
    fn hold(&mut self, leased: &[u32]) -> Result<()> {
        for (index, shard) in &mut self.shards {
            if !leased.contains(index) {
                shard.hand_over();
            }
        }
        for &index in leased {
            let is_running = self.shards.get(&index).is_some_and(ShardThread::is_held);
            if index < self.admitted.shards() && !is_running {
                let predecessor = self.shards.remove(&index).map(|shard| shard.thread);
                let shard = self.start_shard(index, predecessor)?;
                self.shards.insert(index, shard);
            }
        }
        self.note_absent_shards((0..self.admitted.shards()).any(|index| !leased.contains(&index)));
        let held = self.shards.iter().filter(|(_, shard)| shard.is_held());
        self.holdings.lock().shards = Some(held.map(|(index, shard)| (*index, shard.status.clone())).collect());
        self.changed.raise();
        tracing::debug!("{}: holding shards {leased:?}", self.admitted.task.name());
        Ok(())
    }

    fn start_shard(&self, index: u32, predecessor: Option<JoinHandle<()>>) -> Result<ShardThread> {
        let (stay, leave) = bounded(0);
        let status = Arc::new(Mutex::new(ShardStatus::new()));
        let has_lost_lease = Arc::new(AtomicBool::new(false));
        let events = self.events.clone();
        let setup = ShardSetup {
            environment: self.environment.clone(),
            admitted: self.admitted.clone(),
            index,
            dir: self.stores.as_ref().map(|stores| stores.of(index)),
            policy: self.options.commits,
            committer: self.options.overlaps_commits.then(|| Box::<CommitThread>::default() as Box<dyn Committer>),
            observer: self.options.observer.clone(),
            status: status.clone(),
            changed: self.changed.clone(),
            leave,
            has_lost_lease: has_lost_lease.clone(),
            crowd: self.crowd.clone(),
            subscribe: Box::new(move |subscriber| _ = events.send(Event::Subscribe(subscriber))),
        };
        let thread = crate::threads::spawn("shard", move || {
            // The shard's earlier thread here may still have its store open.
            if let Some(predecessor) = predecessor {
                _ = predecessor.join();
            }
            Shard::new(setup).run();
        })?;
        Ok(ShardThread { stay: Some(stay), has_lost_lease, thread, status, shown: None, has_subscribed: false })
    }

    fn tick(&mut self) -> Result<()> {
        self.show_group_offsets();
        if self.readers.have_met() {
            self.readers.regroup()?;
        }
        self.shards.retain(|_, shard| shard.is_held() || !shard.thread.is_finished());
        if let Some(stores) = &mut self.stores {
            stores.remove_unheld(Instant::now(), |index| self.shards.contains_key(&index));
        }
        if self.last_trim.elapsed() >= TRIM_INTERVAL {
            self.last_trim = Instant::now();
            self.trim_repartition_topics();
        }
        Ok(())
    }

    fn show_group_offsets(&mut self) {
        for (index, shard) in &mut self.shards {
            let Some(checkpoint) = shard.checkpoint() else { continue };
            if shard.shown != Some(checkpoint.sequence) {
                shard.shown = Some(checkpoint.sequence);
                upkeep::show_group_offsets(&self.environment, &self.admitted, *index, &checkpoint);
            }
        }
    }

    fn trim_repartition_topics(&self) {
        for checkpoint in self.shards.values().filter_map(ShardThread::checkpoint) {
            upkeep::trim_repartition_topics(&self.environment, &self.admitted, &checkpoint);
        }
    }
}
