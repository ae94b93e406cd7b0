//! What a worker gives a shard, and how the shard reports back. It outlives every takeover.

use super::committer::Committer;
use super::crowd::Crowd;
use crate::admission::Admitted;
use crate::reader::Subscriber;
use crate::watermark::Pace;
use crate::{Checkpoint, Observer, Phase, ShardStatus};
use crossbeam_channel::Receiver;
use derivant_error::{Error, Result, permanent, transient};
use derivant_log::{Records, Signal, scan};
use derivant_state::SideStore;
use derivant_task::{Environment, Outbox, ShardContext, Stop};
use parking_lot::Mutex;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// When a transaction that is not full ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitPolicy {
    /// When its input runs out, or after a few seconds. Progress alone is committed once a second.
    Timely,
    /// As `Timely`, but progress alone is committed at once, so that `Worker::settled` is quick to see it.
    Eager,
    /// Only when its input has run out, however long that takes, so that no result depends on the machine's speed.
    WhenDrained,
}

pub(crate) struct ShardSetup {
    pub environment: Environment,
    pub admitted: Arc<Admitted>,
    pub index: u32,
    /// For its local store. With `None`, state is kept in memory.
    pub dir: Option<PathBuf>,
    pub policy: CommitPolicy,
    /// With `None`, the shard waits for each of its commits.
    pub committer: Option<Box<dyn Committer>>,
    pub observer: Arc<dyn Observer>,
    pub status: Arc<Mutex<ShardStatus>>,
    /// Raised whenever the status changes.
    pub changed: Signal,
    /// Closed when the shard is to commit and go.
    pub leave: Receiver<()>,
    /// Set before that if it goes because its lease has, and not because its task stops.
    pub has_lost_lease: Arc<AtomicBool>,
    pub crowd: Arc<Crowd>,
    /// Hands a subscriber to whatever runs the task's readers.
    pub subscribe: Box<dyn Fn(Subscriber) + Send>,
}

impl ShardSetup {
    pub(super) fn now(&self) -> Instant {
        self.environment.clock.instant()
    }

    /// What the task's work is opened with, for this shard or for a relative of it.
    pub(super) fn context(&self, index: u32, with_savepoints: bool) -> ShardContext {
        let admitted = &*self.admitted;
        ShardContext {
            environment: self.environment.clone(),
            is_bounded: self.policy == CommitPolicy::Eager,
            needs_exact_times: admitted.needs_exact_times,
            side: SideStore::new(self.dir.as_deref()),
            index,
            count: admitted.shards(),
            is_heir: admitted.lineage.as_ref().is_some_and(|lineage| index >= lineage.first_count()),
            dir: self.dir.clone(),
            outlets: admitted.outlets.clone(),
            epochs: admitted.reading.feeds.iter().map(|plan| plan.epoch).collect(),
            salt: admitted.salt.clone(),
            with_savepoints,
        }
    }

    pub(super) fn label(&self) -> String {
        format!("{} shard {}", self.admitted.task.name(), self.index)
    }

    pub(super) fn is_leaving(&self) -> bool {
        crate::threads::is_closed(&self.leave)
    }

    /// Lets long work that can be done again give way to a shutdown or a handover.
    pub(super) fn ensure_staying(&self) -> Result<()> {
        if self.is_leaving() { Err(Self::given_way()) } else { Ok(()) }
    }

    pub(super) fn given_way() -> Error {
        transient!("the shard is leaving this worker")
    }

    /// Waits for a commit that is under way, and frees the thread that commits.
    pub(super) fn rest_committer(&self) {
        if let Some(committer) = &self.committer {
            committer.rest();
        }
    }

    /// Call it before making a producer for a shard that may be leaving, since that would fence its next owner.
    pub(super) fn ensure_leased(&self) -> Result<()> {
        if self.has_lost_lease.load(Ordering::Acquire) { Err(transient!("the shard has moved")) } else { Ok(()) }
    }

    pub(super) fn show_life(&self) {
        self.status.lock().last_seen = self.now();
    }

    pub(super) fn report(&self, change: impl FnOnce(&mut ShardStatus)) {
        let mut status = self.status.lock();
        status.last_seen = self.now();
        change(&mut status);
        self.changed.raise();
    }

    /// Shows a committed checkpoint to the readers that go by this task's watermark.
    pub(super) fn post(&self, checkpoint: &Checkpoint) {
        if let Some(plan) = self.admitted.reading.time.as_ref().filter(|plan| plan.pace != Pace::Lockstep) {
            plan.board.post(self.index, checkpoint);
        }
    }

    /// Tells them that it has stopped working, for now or for good.
    pub(super) fn withdraw(&self) {
        self.status.lock().time_version = None;
        if let Some(plan) = &self.admitted.reading.time {
            plan.board.note_stop(self.index);
        }
    }

    /// Opens the dead-letter topic, if admission has not.
    pub(super) fn make_room_for_letters(&self, outbox: &mut Outbox) -> Result<()> {
        if self.admitted.dead_letters.is_none() {
            outbox.max_dead_letter_bytes = self.admitted.claim_dead_letters(&self.environment)?.max_record_bytes;
        }
        Ok(())
    }

    pub(super) fn report_stop(&self, stop: Stop) {
        self.observer.stopped(self.admitted.task.name(), self.index, &stop);
        self.report(|status| {
            status.phase = Phase::Stopped;
            status.error = Some(stop.to_string());
            status.stop = Some(stop);
        });
    }

    /// Hands over the committed records of a stretch of its changelog. The last batch may run past the stretch.
    pub(super) fn read_changelog(
        &self,
        offsets: Range<i64>,
        mut each: impl FnMut(&Records) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        scan(&*self.environment.log, &self.admitted.changelog, &[(self.index, offsets)], |_, records| {
            self.ensure_staying()?;
            each(records)
        })
    }

    pub(super) fn changelog_lost(&self, how: &str) -> Error {
        let topic = &self.admitted.changelog;
        let name = self.admitted.task.public_name();
        permanent!(
            "its changelog, topic `{topic}`, {how}\n  hint: run the newest catalog, or raise `reset` on `{name}` to rebuild it"
        )
    }
}
