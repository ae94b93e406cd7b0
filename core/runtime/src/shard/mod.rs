//! A shard: one share of a task's keys, worked on in transactions that take effect exactly once.
//!
//! # Phases
//!
//! ```text
//!            fence the last owner       replay the changelog        resume from
//!            and commit a claim         up to that claim            the checkpoint
//!   Waiting ---------------------> Claimed ------------> Restored ------------> Open <---.
//!      ^                                                                         |       | commit
//!      |                                                                    seal v       |
//!      '------------------------- any transient error, in any phase ------------ Sealed -'
//! ```
//!
//! # The commit
//!
//! ```text
//!   Open     run the task's work; output and changed state gather in memory
//!   seal     finish the work, and encode the changed state
//!   Sealed   1. a sink only: the destination commits its rows together with the checkpoint
//!            2. the log commits output, dead letters, changed state and the checkpoint, in one transaction
//!            3. the local store commits, with the changelog offset that it has reached
//! ```
//!
//! A transaction of the log never waits for a lambda, because an open one holds back every reader of its partitions.
//! The local store commits last, so it is never ahead of the log, and a replay can always catch it up. A destination
//! commits first, so its checkpoint is the one to resume from ([`destination`]). State that is too large for one
//! transaction is written ahead in several, and still takes effect in step 2 ([`staging`]).
//!
//! A shard that has more to do hands step 2 to its [`committer`], and works on the next transaction meanwhile. That one
//! is sealed only once the log has answered, so commits keep their order, and a failure drops both. The store ends the
//! first transaction in memory alone, and step 3 waits for a commit that nothing overlaps ([`committing`]).
//!
//! # Errors
//!
//! An error does not prove that a transaction was aborted. So after any transient one the shard drops its producer
//! and all that it holds in memory, and takes itself over again: only a replay can tell what was committed. Takeover
//! is the one way of recovering, and so it is tested by every start. After a permanent error the shard stops, and
//! leaves the cause in its changelog. If one record is to blame it is only *halted*: it holds nothing, and takes itself
//! over again once `derivant skip` has named that record.
//!
//! # Options rejected
//!
//! - *One producer for a worker, fenced through its consumer group (KIP-447).* A consumer has one position in each
//!   partition, but shards share partitions. And a dead owner's transaction would stay open until it timed out.
//! - *Progress as consumer-group offsets.* They cost two more round trips, and they expire while state does not.
//! - *Replaying up to the log's end offset.* Markers take offsets and are never delivered, so that end cannot be
//!   reached exactly. The claim is a record that certainly arrives.
//! - *Aborting and carrying on after an error.* That trusts the client's account of a commit whose reply was lost.
//! - *One long timeout for transactions.* A killed worker would hold readers back for all of it ([`pace`]).

mod body;
mod changelog_writer;
mod committer;
mod committing;
mod crowd;
mod destination;
mod held;
mod heritage;
mod inbox;
mod inference;
mod intake;
mod lookahead;
mod open;
mod output_share;
mod pace;
mod pass;
mod private_letter;
mod rebuild;
mod replica;
mod request_board;
mod retry;
mod sealed;
mod setup;
mod staging;
mod stores;
mod takeover;
mod tenure;
mod timekeeper;

pub(crate) use changelog_writer::transactional_id;
#[cfg(test)]
pub(crate) use committer::Job;
pub(crate) use committer::{CommitThread, Committer};
pub(crate) use crowd::Crowd;
pub(crate) use held::share_of_held;
pub(crate) use rebuild::{Goal, Goals};
pub(crate) use request_board::RequestBoard;
pub use setup::CommitPolicy;
pub(crate) use setup::ShardSetup;

use crate::Phase;
use crate::admission;
use crate::stored::changelog::Ending;
use crate::threads::Step;
use crossbeam_channel::{Receiver, Select};
use derivant_error::{Backoff, Error, Result, permanent};
use derivant_task::Stop;
use open::{Next, Open};
use pace::{Pace, SharedPace};
use sealed::Sealed;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};
use takeover::{Claimed, Restored};

/// A halted shard is woken when there is news for it.
const HALTED_WAIT: Duration = Duration::from_secs(3600);

enum Stage {
    Waiting {
        until: Instant,
    },
    Claimed(Box<Claimed>),
    Restored(Box<Restored>),
    Open(Box<Open>),
    /// Its transaction can take no more, and the one before it is still being committed.
    Queued(Box<Open>),
    Sealed(Box<Sealed>),
    Halted(Box<Stop>),
    Ended,
}

/// Make it on the thread that will step it, since lambdas stay on the thread that opened them.
pub(crate) struct Shard {
    setup: Rc<ShardSetup>,
    stage: Stage,
    pace: SharedPace,
    /// Set for good once a record has failed after changing state.
    with_savepoints: bool,
    /// The last stop that it went on from. If it stops there again, the skip is of no use.
    skipped: Option<Stop>,
    commits_since_takeover: u64,
    /// These two count the failures since the shard last made progress.
    backoff: Backoff,
    store_failures: u32,
}

impl Shard {
    pub fn new(setup: ShardSetup) -> Self {
        Self {
            stage: Stage::Waiting { until: setup.now() },
            pace: Pace::shared(setup.policy),
            setup: Rc::new(setup),
            with_savepoints: false,
            skipped: None,
            commits_since_takeover: 0,
            backoff: Backoff::default(),
            store_failures: 0,
        }
    }

    /// Steps it on this thread until it has left or stopped.
    pub fn run(mut self) {
        loop {
            let requests = self.setup.admitted.requests.bell();
            match self.step() {
                Step::Again => {}
                Step::Wait(longest) => self.wait(longest, &requests),
                Step::Done => return,
            }
        }
    }

    /// Returns early if the shard is told to leave, is asked for something, has news or ends a commit.
    fn wait(&self, longest: Duration, requests: &Receiver<()>) {
        let mut select = Select::new();
        select.recv(requests);
        match &self.stage {
            Stage::Queued(open) => open.watch_commit(&mut select),
            Stage::Open(open) => {
                open.watch_commit(&mut select);
                for channel in open.bell().into_iter().chain([&self.setup.leave]) {
                    select.recv(channel);
                }
            }
            _ => _ = select.recv(&self.setup.leave),
        }
        // Whichever it was, the next step finds out.
        _ = select.ready_timeout(longest);
    }

    /// Does the next piece of work: a change of phase, or one delivery. It never waits for input and never sleeps,
    /// though calls to the log may block. A step that comes earlier than it asked for is harmless.
    pub fn step(&mut self) -> Step {
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        let outcome = catch_unwind(AssertUnwindSafe(|| self.advance(stage)));
        match outcome.unwrap_or_else(|_| Err(permanent!("Derivant has a bug: see the log"))) {
            Ok((stage, step)) => {
                self.stage = stage;
                step
            }
            Err(error) => {
                self.stage = self.stage_after(error);
                Step::Again
            }
        }
    }

    fn advance(&mut self, mut stage: Stage) -> Result<(Stage, Step)> {
        if let Stage::Open(open) | Stage::Queued(open) = &mut stage {
            self.commits_since_takeover += u64::from(open.hear_of_commit()?);
        }
        let next = match stage {
            Stage::Ended => return Ok((Stage::Ended, Step::Done)),
            Stage::Waiting { .. } | Stage::Halted(_) if self.setup.is_leaving() => Stage::Ended,
            Stage::Claimed(_) | Stage::Restored(_) if self.setup.is_leaving() => return Err(ShardSetup::given_way()),
            Stage::Halted(stop) if self.setup.admitted.requests.current().skips(&stop) => self.go_on_from(*stop),
            Stage::Halted(_) => return Ok((stage, Step::Wait(HALTED_WAIT))),
            Stage::Waiting { until } => {
                let remaining = until.saturating_duration_since(self.setup.now());
                if !remaining.is_zero() {
                    return Ok((stage, Step::Wait(remaining)));
                }
                self.commits_since_takeover = 0;
                Stage::Claimed(Claimed::new(&self.setup, &self.pace, self.with_savepoints)?)
            }
            Stage::Claimed(claimed) => Stage::Restored(claimed.restore()?),
            Stage::Restored(mut restored) => match restored.inherit()? {
                Some(longest) => return Ok((Stage::Restored(restored), Step::Wait(longest))),
                None => Stage::Open(restored.open()?),
            },
            Stage::Open(mut open) => match open.work()? {
                Next::Work => Stage::Open(open),
                Next::Wait(longest) => return Ok((Stage::Open(open), Step::Wait(longest))),
                Next::Seal | Next::Close(_) if open.is_committing() => Stage::Queued(open),
                Next::Seal => Stage::Sealed(Sealed::new(*open)?),
                Next::Close(ending) => {
                    self.setup.withdraw();
                    open.close(&ending)?;
                    match ending {
                        Ending::Stopped(stop) => self.halt(stop),
                        Ending::Clean => Stage::Ended,
                    }
                }
            },
            Stage::Queued(ref open) if open.is_committing() => return Ok((stage, Step::Wait(open::COMMIT_WAIT))),
            Stage::Queued(open) if open.has_uncommitted() => Stage::Sealed(Sealed::new(*open)?),
            Stage::Queued(open) => Stage::Open(open),
            Stage::Sealed(sealed) => {
                let open = sealed.commit()?;
                self.commits_since_takeover += u64::from(!open.is_committing());
                Stage::Open(open)
            }
        };
        Ok((next, Step::Again))
    }

    /// The error policy. The phase that failed has been dropped, and with it all that was not committed.
    fn stage_after(&mut self, error: Error) -> Stage {
        self.setup.withdraw();
        // A takeover would abort a commit that is still under way, though there is nothing wrong with it.
        self.setup.rest_committer();
        match error {
            Error::NeedsSavepoints => {
                self.with_savepoints = true;
                Stage::Waiting { until: self.setup.now() }
            }
            Error::NeedsRebuild { feed, epoch, cause } => {
                match admission::rebuild(&self.setup.environment, &self.setup.admitted.task, feed, epoch) {
                    Ok(()) => {
                        tracing::warn!("{cause}, so it is built anew");
                        self.ask_for_restart()
                    }
                    Err(error) => self.stage_after(error.context(cause)),
                }
            }
            error if !error.is_transient() => self.stop(&error),
            error if error == ShardSetup::given_way() => {
                if let Err(error) = changelog_writer::end_unfinished(&self.setup) {
                    tracing::debug!("{}: could not record its end: {error}", self.setup.label());
                }
                Stage::Ended
            }
            _ if self.setup.is_leaving() => Stage::Ended,
            error => self.retry_later(&error),
        }
    }

    fn ask_for_restart(&self) -> Stage {
        self.setup.report(|status| {
            status.phase = Phase::Retrying;
            status.needs_restart = true;
        });
        Stage::Ended
    }

    fn stop(&self, error: &Error) -> Stage {
        let stop = Stop::new(self.setup.admitted.task.public_name(), error);
        if let Err(error) = changelog_writer::end_without_claim(&self.setup, &Ending::Stopped(stop.clone())) {
            tracing::debug!("{}: could not record why it stopped: {error}", self.setup.label());
        }
        self.halt(stop)
    }

    fn halt(&self, stop: Stop) -> Stage {
        self.setup.report_stop(stop.clone());
        let may_go_on = stop.can_be_skipped() && self.skipped.as_ref() != Some(&stop);
        if may_go_on { Stage::Halted(Box::new(stop)) } else { Stage::Ended }
    }

    fn go_on_from(&mut self, stop: Stop) -> Stage {
        tracing::info!("{} goes on, and skips what it stopped at", self.setup.label());
        self.skipped = Some(stop);
        self.setup.report(|status| {
            status.phase = Phase::Restoring;
            status.stop = None;
            status.error = None;
        });
        Stage::Waiting { until: self.setup.now() }
    }

    fn retry_later(&mut self, error: &Error) -> Stage {
        let label = self.setup.label();
        // Every takeover commits once, so only a second commit shows that the earlier trouble has passed.
        if self.commits_since_takeover > 1 {
            self.backoff = Backoff::default();
            self.store_failures = 0;
        }
        if matches!(error, Error::Store(_)) {
            self.store_failures += 1;
        }
        if self.store_failures > 1
            && let Some(dir) = &self.setup.dir
        {
            tracing::warn!("{label}: rebuilding its local store from the log");
            // If this fails, so does the next attempt, which reports it.
            _ = std::fs::remove_dir_all(dir);
            self.store_failures = 0;
        }
        match error {
            Error::Fenced => tracing::debug!("{label}: {error}"),
            _ => tracing::warn!("{label} will be tried again: {error}"),
        }
        self.setup.report(|status| {
            status.phase = Phase::Retrying;
            status.error = Some(error.to_string());
        });
        Stage::Waiting { until: self.setup.now() + self.backoff.next_wait() }
    }
}
