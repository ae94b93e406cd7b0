//! What the shards of one worker share, so that hundreds of them neither start at once nor each keep a producer.
//!
//! A Kafka producer has several threads and descriptors, and serves one transactional id, so shards cannot share one.
//! Instead an idle shard **rests**: it drops its producer, and claims its changelog again before its next commit.

use crossbeam_channel::{Receiver, Sender, bounded, select_biased, unbounded};
use derivant_error::{Result, transient};
use derivant_log::Log;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// This many shards keep their producers however idle they are.
const KEPT_PRODUCERS: usize = 48;
/// With more claims at once their commits grow slow, and a slow commit calls for yet another claim.
const TURNS: usize = 32;
/// A worker that is stopping has only so long, and it loses nothing by leaving a shard as it is.
const LONGEST_WAIT_TO_LEAVE: Duration = Duration::from_secs(12);

pub(crate) struct Crowd {
    kept_producers: usize,
    producers: AtomicUsize,
    /// It holds a message for each turn that is being taken.
    turns: (Sender<()>, Receiver<()>),
}

impl Crowd {
    pub fn on(log: &dyn Log) -> Arc<Self> {
        if !log.has_costly_producers() {
            return Self::without_turns(usize::MAX);
        }
        Arc::new(Self { kept_producers: KEPT_PRODUCERS, producers: 0.into(), turns: bounded(TURNS) })
    }

    pub fn without_turns(kept_producers: usize) -> Arc<Self> {
        Arc::new(Self { kept_producers, producers: 0.into(), turns: unbounded() })
    }

    pub(super) fn has_too_many_producers(&self) -> bool {
        self.producers.load(Relaxed) > self.kept_producers
    }

    pub(super) fn count_producer(self: &Arc<Self>) -> CountedProducer {
        self.producers.fetch_add(1, Relaxed);
        CountedProducer(self.clone())
    }

    /// Waits for a turn to make a producer, unless the shard is told to leave first.
    pub(super) fn take_turn(&self, leave: &Receiver<()>) -> Result<Turn> {
        select_biased! {
            send(self.turns.0, ()) -> _ => Ok(Turn(self.turns.1.clone())),
            recv(leave) -> _ => Err(transient!("the shard is leaving this worker before its turn")),
        }
    }

    /// For a shard that has been told to leave.
    pub(super) fn take_last_turn(&self) -> Result<Turn> {
        let taken = self.turns.0.send_timeout((), LONGEST_WAIT_TO_LEAVE);
        taken.map(|()| Turn(self.turns.1.clone())).map_err(|_| transient!("too many shards are leaving at once"))
    }
}

pub(super) struct CountedProducer(Arc<Crowd>);

impl Drop for CountedProducer {
    fn drop(&mut self) {
        self.0.producers.fetch_sub(1, Relaxed);
    }
}

/// Hold it only for calls to the log, which all time out.
pub(super) struct Turn(Receiver<()>);

impl Drop for Turn {
    fn drop(&mut self) {
        _ = self.0.try_recv();
    }
}
