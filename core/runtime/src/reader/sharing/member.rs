//! One reader's place in a convoy, and its moves from one to another.

use super::SharedTopic;
use super::convoy::{Answer, Convoy};
use crate::reader::fetcher::Fetch;
use derivant_error::Result;
use derivant_log::{Polled, Records, Signal};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often it looks for a better convoy, and asks again while it waits for slower members.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// It waits for a convoy that is no further behind than this, as those of tasks that start together are.
const NEAR_BYTES: usize = 128 << 20;
/// Until it has seen some records.
const ASSUMED_RECORD_BYTES: usize = 1024;

pub(in crate::reader) struct Member {
    reading: Reading,
    convoy: Arc<Mutex<Convoy>>,
    looked_at: Instant,
    is_waiting: bool,
    /// It has had no records from this convoy yet.
    is_new: bool,
    has_first_records: bool,
}

/// What a member takes with it from convoy to convoy.
struct Reading {
    topic: Arc<SharedTopic>,
    wake: Signal,
    /// As [`SharedTopic::partitions`].
    positions: Vec<i64>,
    record_bytes: usize,
    /// How often it has been left behind since it was last live. It joins no convoy that is slower.
    slowness: u32,
}

impl Member {
    pub(super) fn new(topic: Arc<SharedTopic>, positions: Vec<i64>, wake: &Signal) -> Result<Self> {
        let reading = Reading { topic, wake: wake.clone(), positions, record_bytes: ASSUMED_RECORD_BYTES, slowness: 0 };
        let now = reading.now();
        // What a live convoy says of the topic's end may date from before this reader began.
        let mut convoys = reading.topic.convoys().into_iter();
        let joined = convoys.find(|other| reading.try_join(other, |other| !other.is_live(now)));
        let convoy = joined.map_or_else(|| reading.start_convoy(), Ok)?;
        Ok(Self { reading, convoy, looked_at: now, is_waiting: false, is_new: true, has_first_records: false })
    }

    /// As [`derivant_log::Consumer::poll`].
    pub fn poll(&mut self, slot: usize) -> Result<Fetch> {
        let now = self.reading.now();
        if now.duration_since(self.looked_at) >= LOOK_INTERVAL {
            self.looked_at = now;
            self.is_waiting = false;
            self.look_around(now);
        }
        let answer = self.convoy.lock().poll(&self.reading.wake, slot, now)?;
        match answer {
            Answer::Fetched(fetch) => {
                self.reading.positions[slot] = fetch.polled.next;
                if let Some(records) = &fetch.records {
                    self.reading.record_bytes = records.footprint() / records.len();
                    self.has_first_records |= std::mem::take(&mut self.is_new);
                }
                return Ok(fetch);
            }
            Answer::Wait => self.is_waiting = true,
            Answer::Leave => {
                tracing::debug!("a task has fallen behind the others in topic `{}`", self.reading.topic.name);
                self.reading.slowness += 1;
                self.move_to(self.reading.start_convoy()?, now);
            }
        }
        Ok(Fetch::of(Records::default(), Polled { next: self.reading.positions[slot], at_end: false }))
    }

    /// Whether it has had its first records from some consumer since the last call.
    pub fn take_has_first_records(&mut self) -> bool {
        std::mem::take(&mut self.has_first_records)
    }

    /// How long its reader may sleep.
    pub fn patience(&self) -> Duration {
        if self.is_waiting { LOOK_INTERVAL } else { Duration::MAX }
    }

    /// Live members gather in the oldest convoy. On a backlog only those in front can move, to one behind them.
    fn look_around(&mut self, now: Instant) {
        let convoys = self.reading.topic.convoys();
        let own_age = convoys.iter().position(|convoy| Arc::ptr_eq(convoy, &self.convoy));
        let mut own = self.convoy.lock();
        own.has_neighbours = convoys.len() > 1;
        let (is_live, distance) = (own.is_live(now), own.distance());
        if is_live {
            (own.slowness, self.reading.slowness) = (0, 0);
        }
        drop(own);
        for (age, convoy) in convoys.into_iter().enumerate().filter(|&(age, _)| Some(age) != own_age) {
            let is_better = |other: &Convoy| match is_live {
                true => other.is_live(now) && Some(age) < own_age,
                false => !other.is_live(now) && (other.distance(), Some(age)) < (distance, own_age),
            };
            if self.reading.try_join(&convoy, is_better) {
                tracing::debug!("a task now shares a consumer of topic `{}`", self.reading.topic.name);
                return self.move_to(convoy, now);
            }
        }
    }

    /// It must have a seat there already.
    fn move_to(&mut self, convoy: Arc<Mutex<Convoy>>, now: Instant) {
        std::mem::replace(&mut self.convoy, convoy).lock().unseat(&self.reading.wake, now);
        self.is_new = true;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.convoy.lock().unseat(&self.reading.wake, self.reading.now());
    }
}

impl Reading {
    fn now(&self) -> Instant {
        self.topic.environment.clock.instant()
    }

    fn try_join(&self, convoy: &Mutex<Convoy>, is_wanted: impl FnOnce(&Convoy) -> bool) -> bool {
        // Its consumer may be waiting for a broker.
        let Some(mut convoy) = convoy.try_lock_for(Duration::from_millis(2)) else { return false };
        let is_near = |offsets: i64| (offsets as usize).saturating_mul(self.record_bytes) <= NEAR_BYTES;
        let joins = is_wanted(&convoy)
            && convoy.slowness <= self.slowness
            && convoy.offsets_behind(&self.positions).is_some_and(is_near);
        if joins {
            convoy.seat(&self.wake, &self.positions);
        }
        joins
    }

    fn start_convoy(&self) -> Result<Arc<Mutex<Convoy>>> {
        let mut convoy = Convoy::open(&self.topic, &self.positions, self.slowness)?;
        convoy.seat(&self.wake, &self.positions);
        let convoy = Arc::new(Mutex::new(convoy));
        self.topic.convoys.lock().push(Arc::downgrade(&convoy));
        Ok(convoy)
    }
}
