//! A reader as a state machine. A step never sleeps and never waits for a shard, and all time comes from the clock, so
//! a simulation can drive readers and shards on one thread.
//!
//! ```text
//! Closed ---> Open ---> Closed      when its topics or subscribers change
//!               `-----> BackingOff ---> Closed      after a transient error
//! ```

use super::cursor::Cursor;
use super::decode::BatchDecoder;
use super::decoders::Decoders;
use super::delivery::{Fetched, Share};
use super::merge::merge;
use super::plan::ReadPlan;
use super::router::Router;
use super::sharing::Sharing;
use super::sources::{Filled, Sources};
use super::subscription::Subscriber;
use super::watermarks::Watermarks;
use crate::Progress;
use crate::threads::Step;
use derivant_error::{Backoff, Error, Result};
use derivant_log::Signal;
use derivant_task::Environment;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Few enough that a delivery's documents stay in the shard's cache.
const RECORDS_PER_DELIVERY: usize = 1000;
const BYTES_PER_DELIVERY: usize = 2 << 20;
/// Past this many records that may be late, the rest of a delivery is judged by the watermark at the last of them.
const RISES_PER_DELIVERY: usize = 64;
/// For a reader that waits for a shard. The shard wakes it, so this only keeps its watch on compaction going.
const SHARD_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct ReadLoop {
    environment: Environment,
    plan: Arc<ReadPlan>,
    subscribers: Vec<Subscriber>,
    sharing: Sharing,
    wake: Signal,
    phase: Phase,
    backoff: Backoff,
    /// Subscribers may be showing an error, perhaps from their last reader.
    may_show_error: bool,
}

enum Phase {
    Closed,
    Open(Box<Pipeline>),
    BackingOff { until: Instant },
}

/// All that is dropped when the reader closes. What was routed and not delivered is simply read again.
struct Pipeline {
    sources: Sources,
    decoder: BatchDecoder,
    decoders: Decoders,
    router: Router,
    /// Set if the task keeps time.
    watermarks: Option<Watermarks>,
    /// Since the last deliveries.
    rises: usize,
    /// Fetched since the last deliveries.
    bytes: usize,
    /// A shuffle lambda has been slow since then, so the shards should not wait for more.
    is_slow: bool,
    /// Each subscriber is sent a first delivery even if it is empty, so that it knows that it has been placed.
    has_delivered: bool,
    /// The router's keeper has been sent its share, and the others wait for it to commit.
    awaits_keeper: bool,
}

impl ReadLoop {
    /// `wake` is raised whenever a step may have something to do.
    pub fn new(
        environment: &Environment,
        plan: &ReadPlan,
        subscribers: Vec<Subscriber>,
        sharing: Sharing,
        wake: Signal,
    ) -> Self {
        Self {
            environment: environment.clone(),
            plan: Arc::new(plan.clone()),
            subscribers,
            sharing,
            wake,
            phase: Phase::Closed,
            backoff: Backoff::default(),
            may_show_error: true,
        }
    }

    /// As [`Subscriber::distance`].
    pub fn distance(&self) -> i64 {
        self.subscribers.first().map_or(0, Subscriber::distance)
    }

    pub fn into_subscribers(self) -> Vec<Subscriber> {
        self.subscribers
    }

    pub fn step(&mut self) -> Step {
        if self.subscribers.is_empty() {
            return Step::Done;
        }
        let outcome = match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Closed => self.open(),
            Phase::Open(mut pipeline) => self.read(&mut pipeline).map(|step| match step {
                Some(step) => {
                    self.phase = Phase::Open(pipeline);
                    step
                }
                None => Step::Again,
            }),
            Phase::BackingOff { until } => Ok(self.back_off(until)),
        };
        outcome.unwrap_or_else(|error| self.fail(&error))
    }

    fn open(&mut self) -> Result<Step> {
        self.subscribers.retain(|subscriber| !subscriber.has_gone());
        if self.subscribers.is_empty() {
            return Ok(Step::Done);
        }
        let sources = Sources::open(&self.environment, &self.plan, &mut self.subscribers, &self.sharing, &self.wake)?;
        for subscriber in &self.subscribers {
            subscriber.report(|status| status.missing_topics = sources.missing_topics());
        }
        self.phase = Phase::Open(Box::new(Pipeline {
            watermarks: Watermarks::open(&self.environment, &self.plan, &sources, &self.subscribers),
            rises: 0,
            sources,
            decoder: BatchDecoder::new(&self.environment, &self.plan)?,
            decoders: Decoders::new(&self.environment, &self.plan, self.subscribers.len(), &self.wake),
            router: Router::new(&self.plan),
            bytes: 0,
            is_slow: false,
            has_delivered: false,
            awaits_keeper: false,
        }));
        Ok(Step::Again)
    }

    fn back_off(&mut self, until: Instant) -> Step {
        let left = until.saturating_duration_since(self.environment.clock.instant());
        if left.is_zero() {
            return Step::Again;
        }
        self.phase = Phase::BackingOff { until };
        Step::Wait(left)
    }

    fn fail(&mut self, error: &Error) -> Step {
        if !error.is_transient() {
            self.subscribers.drain(..).for_each(|subscriber| subscriber.stop(error.to_string()));
            return Step::Done;
        }
        // Placing the subscribers again will say what an offset that is out of range means.
        if *error != Error::OutOfRange {
            tracing::warn!("{}: reading will be tried again: {error}", self.plan.name);
            self.show_error(Some(error));
        }
        let until = self.environment.clock.instant() + self.backoff.next_wait();
        self.back_off(until)
    }

    fn show_error(&mut self, error: Option<&Error>) {
        self.may_show_error = error.is_some();
        for subscriber in &self.subscribers {
            subscriber.report(|status| status.error = error.map(Error::to_string));
        }
    }

    /// Fetches, decodes, merges, routes and delivers, each as far as it can. `None` if the reader must be opened again.
    fn read(&mut self, pipeline: &mut Pipeline) -> Result<Option<Step>> {
        let clock = self.environment.clock.clone();
        if pipeline.awaits_keeper {
            return Ok(self.await_keeper(pipeline));
        }
        pipeline.sources.watch_compaction(clock.now())?;
        if let Some(watermarks) = &mut pipeline.watermarks {
            watermarks.look(&pipeline.sources, &self.wake)?;
            let has_surveyed = watermarks.survey(&pipeline.sources.cursors, &self.wake)?;
            if watermarks.awaits_survey() {
                return Ok(Some(if has_surveyed {
                    Step::Again
                } else {
                    Step::Wait(pipeline.patience_with(SHARD_WAIT))
                }));
            }
        }
        if !self.subscribers.iter().all(|subscriber| subscriber.has_room(&self.wake)) {
            return Ok(Some(Step::Wait(pipeline.patience_with(SHARD_WAIT))));
        }

        let filled = pipeline.sources.fill(&mut pipeline.decoders)?;
        if pipeline.sources.have_changed(!matches!(filled, Filled::Nothing))? {
            return Ok(None);
        }
        match filled {
            Filled::Nothing => {}
            Filled::Records { bytes } => pipeline.bytes += bytes,
            Filled::Gap { shard, why } => {
                self.subscribers.extract_if(.., |it| it.shard == shard).for_each(|it| it.stop(why.clone()));
                return Ok(None);
            }
        }

        if !self.decode(pipeline)? {
            pipeline.is_slow = true;
            return Ok(Some(Step::Again));
        }

        let now = clock.now();
        let has_routed = pipeline.route(&self.subscribers, now);
        if has_routed && !pipeline.is_ample() {
            return Ok(Some(Step::Again));
        }
        // A batch is about to be ready, and delivering each time that one is late would make deliveries small.
        if !has_routed && pipeline.sources.cursors.iter().any(Cursor::awaits_decoding) {
            return Ok(Some(Step::Wait(pipeline.patience_with(SHARD_WAIT))));
        }
        pipeline.sources.watch_compaction(now)?;
        if has_routed || !pipeline.sources.is_behind() {
            self.backoff = Backoff::default();
            if self.may_show_error {
                self.show_error(None);
            }
        }
        if let Some(keeper) = self.subscribers.iter_mut().find(|it| Some(it.shard) == pipeline.router.keeper) {
            // Nothing more will come until it commits, so it is not told that it is behind.
            let progress = pipeline.progress_of(keeper);
            keeper.deliver(std::mem::take(&mut pipeline.router.shares[keeper.shard as usize]), progress, false, None);
            pipeline.awaits_keeper = true;
            return Ok(Some(Step::Again));
        }
        let step =
            if has_routed { Step::Again } else { Step::Wait(pipeline.patience_with(pipeline.sources.patience())) };
        Ok(self.deliver(pipeline).then_some(step))
    }

    /// Decodes the new batches whose keys or times it needs. The rest are left to their shards.
    /// False if a shuffle lambda has used up the step's time.
    fn decode(&self, pipeline: &mut Pipeline) -> Result<bool> {
        let serves_all = self.subscribers.len() == self.plan.shards as usize;
        for cursor in pipeline.sources.cursors.iter_mut().filter(|cursor| self.plan.is_decoded_by_reader(cursor.feed)) {
            let Some(Fetched::Raw(batch)) = &cursor.fetched else { continue };
            let decoded = pipeline.decoder.decode_for_routing(batch, serves_all)?;
            if !cursor.set_decoded(decoded) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn await_keeper(&mut self, pipeline: &mut Pipeline) -> Option<Step> {
        let keeper = self.subscribers.iter().find(|subscriber| Some(subscriber.shard) == pipeline.router.keeper)?;
        if !keeper.has_committed(&self.wake) {
            return (!keeper.has_gone()).then_some(Step::Wait(SHARD_WAIT));
        }
        pipeline.awaits_keeper = false;
        pipeline.router.keeper = None;
        self.deliver(pipeline).then_some(Step::Again)
    }

    /// False if a subscriber has gone.
    fn deliver(&mut self, pipeline: &mut Pipeline) -> bool {
        let behind = pipeline.sources.is_behind();
        let bytes = pipeline.bytes / self.subscribers.len().max(1);
        let mut are_all_here = true;
        for subscriber in &mut self.subscribers {
            let progress = pipeline.progress_of(subscriber);
            let time =
                pipeline.watermarks.as_ref().map(|it| Box::new(it.news(subscriber.shard, &pipeline.sources.cursors)));
            let has_caught_up = subscriber.awaits_more && !behind;
            if progress != subscriber.progress || time != subscriber.time || has_caught_up || !pipeline.has_delivered {
                let share = std::mem::take(&mut pipeline.router.shares[subscriber.shard as usize]);
                subscriber.deliver(Share { bytes, ..share }, progress, behind, time);
                are_all_here &= !subscriber.has_gone();
            }
        }
        pipeline.bytes = 0;
        pipeline.rises = 0;
        pipeline.is_slow = false;
        pipeline.has_delivered = true;
        are_all_here
    }
}

#[cfg(test)]
impl ReadLoop {
    /// Stands in for the threads that decode. Call it before each step. True if they had anything to do.
    pub fn simulate_decoders(&mut self, chance: f64) -> bool {
        let Phase::Open(pipeline) = &mut self.phase else { return false };
        pipeline.decoders.simulate();
        pipeline.decoders.step(&mut pipeline.decoder, chance)
    }
}

impl Pipeline {
    /// True if any record could go.
    fn route(&mut self, subscribers: &[Subscriber], now: i64) -> bool {
        if let Some(watermarks) = &mut self.watermarks {
            watermarks.note_arrivals(&mut self.sources.cursors, now);
        }
        let mut runs = merge(&self.sources.lanes());
        let is_cut = self.watermarks.as_mut().is_some_and(|watermarks| {
            let may_cut = watermarks.plan.marks_late && self.rises < RISES_PER_DELIVERY;
            let refuted = |cursor: &_, record| self.router.count_refuted_leap(cursor, record);
            watermarks.observe(&mut runs, &self.sources.cursors, may_cut, refuted)
        });
        self.router.route(&runs, &self.sources.cursors);
        for run in &runs {
            self.sources.cursors[run.lane].advance(run.records.end);
        }
        if let Some(watermarks) = &mut self.watermarks {
            watermarks.update(&self.sources.cursors);
            self.rises += usize::from(is_cut);
            for Subscriber { shard, .. } in subscribers.iter().filter(|_| is_cut) {
                self.router.add_rise(*shard, watermarks.watermark(*shard, &self.sources.cursors));
            }
        }
        is_cut || !runs.is_empty()
    }

    /// Where a subscriber stands once it has been sent all that has been routed.
    fn progress_of(&self, subscriber: &Subscriber) -> Vec<Progress> {
        let mut progress = self.sources.progress_of(subscriber);
        if let Some(watermarks) = &self.watermarks {
            watermarks.record(subscriber.shard, &self.sources.cursors, &mut progress);
        }
        progress
    }

    fn patience_with(&self, longest: Duration) -> Duration {
        self.watermarks.as_ref().map_or(longest, |watermarks| watermarks.patience().min(longest))
    }

    /// Whether enough has been routed to be worth delivering, though more is at hand.
    fn is_ample(&self) -> bool {
        let has_full_share = self.router.shares.iter().any(|share| share.picks.len() >= RECORDS_PER_DELIVERY);
        has_full_share || self.bytes > BYTES_PER_DELIVERY || self.is_slow
    }
}
