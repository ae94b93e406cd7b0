//! A shard's producer, and the claim that gives it the right to write the shard's changelog partition.
//!
//! Every transaction of a shard ends with records of its changelog, so each commit tells how far that goes.

use super::crowd::{CountedProducer, Turn};
use super::pace::SharedPace;
use super::setup::ShardSetup;
use crate::stored::changelog::{self, CLAIM, Ending};
use crate::stored::registry::TRANSACTION_TIMEOUT;
use derivant_error::{Error, Result, transient};
use derivant_log::{Producer, Receipt, Record, Records};
use derivant_task::Environment;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A shard that is woken from a shorter rest than this is in demand, and rests again only after [`LULL`].
const LONG_REST: Duration = Duration::from_secs(600);
const LULL: Duration = Duration::from_secs(30);

enum Activity {
    Awake {
        is_in_demand: bool,
        _counted: CountedProducer,
    },
    /// See [`super::crowd`].
    Resting {
        since: Instant,
    },
}

pub(super) struct ChangelogWriter {
    setup: Rc<ShardSetup>,
    pub pace: SharedPace,
    /// `None` while a commit has it, and while the shard rests.
    producer: Option<Box<dyn Producer>>,
    activity: Activity,
    /// The producer's, for a transaction.
    timeout: Duration,
    /// See `Receipt::reusable`.
    is_reusable: bool,
    nonce: [u8; 16],
    /// Just past its last commit, which at first is the claim.
    next_offset: i64,
}

impl ChangelogWriter {
    /// Fences the shard's earlier owners, and commits a claim. Nothing may be written until the changelog has been
    /// read up to that claim.
    pub fn claim(setup: &Rc<ShardSetup>, pace: &SharedPace) -> Result<Self> {
        Self::claim_in(setup.crowd.take_turn(&setup.leave)?, setup, pace)
    }

    fn claim_in(_turn: Turn, setup: &Rc<ShardSetup>, pace: &SharedPace) -> Result<Self> {
        loop {
            if !has_changelog(setup)? {
                return Err(setup.changelog_lost("has been deleted, perhaps by a newer catalog's reset or shard count"));
            }
            let timeout = pace.borrow().timeout();
            let mut writer = Self {
                setup: setup.clone(),
                pace: pace.clone(),
                producer: Some(new_producer(setup, timeout)?),
                activity: Activity::Awake { is_in_demand: false, _counted: setup.crowd.count_producer() },
                timeout,
                is_reusable: true,
                nonce: uuid::Uuid::new_v4().into_bytes(),
                next_offset: 0,
            };
            let mut records = Records::default();
            changelog::push_note(&mut records, CLAIM, &writer.nonce);
            writer.commit(&records)?;
            if !writer.needs_renewal() {
                return Ok(writer);
            }
            setup.ensure_staying()?;
        }
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Hands over the records from `start` up to the claim, which must be its last commit, a batch at a time.
    pub fn read_to_claim(&self, start: i64, mut each: impl FnMut(&[Record<'_>]) -> Result<()>) -> Result<()> {
        if start + 1 == self.next_offset {
            // There is only the claim.
            return Ok(());
        }
        let mut has_met_claim = false;
        self.setup.read_changelog(start..self.next_offset, |records| {
            let batch: Vec<_> = records.iter().take_while(|record| record.offset() < self.next_offset).collect();
            if let Some(&last) = batch.last() {
                has_met_claim = changelog::note(last, CLAIM) == Some(&self.nonce);
                each(&batch)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if has_met_claim { Ok(()) } else { Err(Error::Fenced) }
    }

    /// Commits records of the changelog alone.
    pub fn commit(&mut self, records: &Records) -> Result<()> {
        self.commit_with(records, records.footprint(), |_| Ok(()))
    }

    /// Commits what `send_others` sends, followed by `records` of the changelog. `size` is what the transaction
    /// counted against the budget. Call [`ChangelogWriter::renew`] before the next.
    pub fn commit_with(
        &mut self,
        records: &Records,
        size: usize,
        send_others: impl FnOnce(&mut dyn Producer) -> Result<()>,
    ) -> Result<()> {
        let started = self.setup.now();
        let mut producer = self.lend();
        let outcome = send_others(&mut *producer)
            .and_then(|()| producer.send(&self.setup.admitted.changelog, self.setup.index, records))
            .and_then(|()| producer.commit());
        self.take_back(producer, outcome, size, self.setup.now() - started)
    }

    /// For one transaction, whose last records must be of the changelog.
    pub fn lend(&mut self) -> Box<dyn Producer> {
        assert!(self.is_reusable, "a stray commit request could end this transaction early");
        self.producer.take().expect("a shard has one commit at a time")
    }

    /// Ends what [`ChangelogWriter::lend`] began. `size` and what must follow are as for `commit_with`.
    pub fn take_back(
        &mut self,
        producer: Box<dyn Producer>,
        outcome: Result<Receipt>,
        size: usize,
        took: Duration,
    ) -> Result<()> {
        self.producer = Some(producer);
        let now = self.setup.now();
        let receipt = outcome.inspect_err(|_| self.pace.borrow_mut().failed(took, now))?;
        self.pace.borrow_mut().committed(size, took, receipt.throttled, now);
        self.setup.show_life();
        self.is_reusable = receipt.reusable;
        let offset = receipt.last_offset.ok_or_else(|| transient!("the log did not say where a commit was written"))?;
        self.next_offset = offset + 1;
        Ok(())
    }

    fn needs_renewal(&self) -> bool {
        let has_other_timeout = self.timeout != self.pace.borrow().timeout();
        !self.is_reusable || (has_other_timeout && !self.setup.is_leaving())
    }

    /// Replaces the producer if the last commit calls for that. This is a takeover that keeps the state in memory,
    /// provided that no one else has done any work in between.
    pub fn renew(&mut self) -> Result<()> {
        if !self.needs_renewal() {
            return Ok(());
        }
        // A claim now could fence the shard's next owner.
        self.setup.ensure_staying()?;
        self.claim_again(self.setup.crowd.take_turn(&self.setup.leave)?)
    }

    fn is_in_demand(&self) -> bool {
        match self.activity {
            Activity::Awake { is_in_demand, .. } => is_in_demand,
            Activity::Resting { since } => self.setup.now() - since < LONG_REST,
        }
    }

    /// Whether it would rest, with nothing to commit, this long after its last commit.
    pub fn would_rest(&self, idle_for: Duration) -> bool {
        matches!(self.activity, Activity::Awake { .. })
            && self.setup.crowd.has_too_many_producers()
            && (!self.is_in_demand() || idle_for >= LULL)
    }

    /// Call [`ChangelogWriter::wake`] before the next commit, to the log or to a destination.
    pub fn rest(&mut self) {
        self.activity = Activity::Resting { since: self.setup.now() };
        self.producer = None;
    }

    /// Ends a rest. Like [`ChangelogWriter::renew`], it fails if someone else has done any work in between.
    pub fn wake(&mut self) -> Result<()> {
        if let Activity::Awake { .. } = self.activity {
            return Ok(());
        }
        self.claim_again(turn_after_rest(&self.setup)?)
    }

    fn claim_again(&mut self, turn: Turn) -> Result<()> {
        let start = self.next_offset;
        let is_in_demand = self.is_in_demand();
        *self = Self::claim_in(turn, &self.setup, &self.pace)?;
        self.activity = Activity::Awake { is_in_demand, _counted: self.setup.crowd.count_producer() };
        // A log whose clients are costly has markers, so one offset in between is that of the last commit.
        if self.next_offset == start + 2 && self.setup.environment.log.has_costly_producers() {
            return Ok(());
        }
        self.read_to_claim(start, |batch| {
            if batch.iter().any(|&record| changelog::is_work(record)) { Err(Error::Fenced) } else { Ok(()) }
        })
    }

    /// Leaves word of why the shard is ending, for `status`.
    pub fn end(mut self, ending: &Ending) -> Result<()> {
        if let (Activity::Resting { .. }, Ending::Clean) = (&self.activity, ending) {
            // A clean end depends on nothing that was read, so it needs no claim.
            let _turn = turn_after_rest(&self.setup)?;
            return end_without_claim(&self.setup, ending);
        }
        self.wake()?;
        let mut producer = self.producer.take().expect("a shard ends only once its last commit has");
        write_ending(&self.setup, &mut *producer, ending)
    }
}

/// As [`ChangelogWriter::end`], after an error has taken the writer with it.
pub(super) fn end_without_claim(setup: &ShardSetup, ending: &Ending) -> Result<()> {
    // A producer would only fence the shard that has this one's number in the next changelog.
    if !has_changelog(setup)? {
        return Ok(());
    }
    write_ending(setup, &mut *new_producer(setup, TRANSACTION_TIMEOUT)?, ending)
}

/// For a shard that has claimed its changelog, and is told to leave before it can close. It would else seem lost.
pub(super) fn end_unfinished(setup: &ShardSetup) -> Result<()> {
    let _turn = turn_after_rest(setup)?;
    end_without_claim(setup, &Ending::Clean)
}

/// A resting shard whose task stops still has its lease, and so may make a producer for its last commits.
fn turn_after_rest(setup: &ShardSetup) -> Result<Turn> {
    let last_turn = |_| setup.ensure_leased().and_then(|()| setup.crowd.take_last_turn());
    let turn = setup.crowd.take_turn(&setup.leave).or_else(last_turn)?;
    setup.ensure_leased()?;
    Ok(turn)
}

fn write_ending(setup: &ShardSetup, producer: &mut dyn Producer, ending: &Ending) -> Result<()> {
    let mut records = Records::default();
    ending.push(&mut records)?;
    producer.send(&setup.admitted.changelog, setup.index, &records)?;
    producer.commit()?;
    Ok(())
}

fn new_producer(setup: &ShardSetup, timeout: Duration) -> Result<Box<dyn Producer>> {
    let id = transactional_id(&setup.environment, setup.admitted.task.name(), setup.index);
    setup.environment.log.producer(&id, timeout)
}

pub(crate) fn transactional_id(environment: &Environment, task: &str, shard: u32) -> String {
    format!("{}.{shard}", environment.internal(task))
}

fn has_changelog(setup: &ShardSetup) -> Result<bool> {
    let topic = setup.environment.log.describe(&setup.admitted.changelog)?;
    Ok(topic.is_some_and(|topic| topic.has_id(&setup.admitted.changelog_id)))
}
