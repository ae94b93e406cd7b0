//! One consumer, and the readers that take its records.

use super::window::{Stretch, Window};
use super::{Budget, SharedTopic};
use crate::reader::fetcher::Fetch;
use derivant_error::{Error, Result};
use derivant_log::{Consumer, Polled, Records, Signal};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How far behind the last member may be when the windows are full. A larger convoy saves more, so it waits longer.
const PATIENCE_PER_MEMBER: Duration = Duration::from_millis(60);
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);
/// Two live convoys are seldom just level, so each keeps its batches this long for the other's members.
const KEPT_FOR_OTHERS: Duration = Duration::from_millis(250);

pub(super) struct Convoy {
    consumer: Box<dyn Consumer>,
    /// The consumer raises it, and it passes that on to the members.
    wake: Signal,
    windows: Vec<Window>,
    seats: Vec<Seat>,
    /// In its windows.
    bytes: usize,
    budget: Arc<Budget>,
    /// A member waits for room.
    is_awaited: bool,
    /// A consumer cannot be trusted after an error, so every member that comes this far gets the same.
    failure: Option<Error>,
    /// Other convoys read the same partitions.
    pub has_neighbours: bool,
    /// How often the member that began it had been left behind.
    pub slowness: u32,
}

/// A member, which is known by its signal.
struct Seat {
    wake: Signal,
    positions: Vec<i64>,
}

pub(super) enum Answer {
    Fetched(Fetch),
    /// Slower members must first take what is kept for them.
    Wait,
    /// The member must go on in another convoy.
    Leave,
}

impl Convoy {
    pub fn open(topic: &SharedTopic, offsets: &[i64], slowness: u32) -> Result<Self> {
        let wake = Signal::default();
        let starts: Vec<_> = topic.partitions.iter().copied().zip(offsets.iter().copied()).collect();
        Ok(Self {
            consumer: topic.environment.log.consumer(&topic.name, &starts, wake.clone())?,
            wake,
            windows: offsets.iter().map(|&offset| Window::at(offset)).collect(),
            seats: Vec::new(),
            bytes: 0,
            budget: topic.budget.clone(),
            is_awaited: false,
            failure: None,
            has_neighbours: false,
            slowness,
        })
    }

    pub fn is_live(&self, now: Instant) -> bool {
        self.windows.iter().all(|window| window.is_live(now))
    }

    /// How far its last member has come.
    pub fn distance(&self) -> i64 {
        self.windows.iter().map(|window| window.first).sum()
    }

    /// How many offsets a member at these positions would wait for. `None` if it would miss records.
    pub fn offsets_behind(&self, positions: &[i64]) -> Option<i64> {
        let behind = |(window, &position): (&Window, &i64)| {
            (position >= window.first && self.failure.is_none()).then(|| (position - window.head.next).max(0))
        };
        self.windows.iter().zip(positions).map(behind).sum()
    }

    pub fn seat(&mut self, wake: &Signal, positions: &[i64]) {
        self.seats.push(Seat { wake: wake.clone(), positions: positions.into() });
        self.pass_on_wakes();
        wake.raise();
    }

    pub fn unseat(&mut self, wake: &Signal, now: Instant) {
        self.remove_seats(|seat| seat.wake.is_same(wake), now);
    }

    fn remove_seats(&mut self, goes: impl Fn(&Seat) -> bool, now: Instant) {
        self.seats.extract_if(.., |seat| goes(seat)).for_each(|seat| seat.wake.raise());
        self.pass_on_wakes();
        (0..self.windows.len()).for_each(|slot| self.trim(slot, now));
    }

    fn pass_on_wakes(&self) {
        self.wake.pass_on_to(self.seats.iter().map(|seat| seat.wake.clone()).collect());
    }

    /// What follows a member's position in one partition.
    pub fn poll(&mut self, wake: &Signal, slot: usize, now: Instant) -> Result<Answer> {
        let Some(seat) = self.seats.iter().find(|seat| seat.wake.is_same(wake)) else { return Ok(Answer::Leave) };
        let position = seat.positions[slot];
        if self.windows[slot].stretch_from(position).is_some() {
            // The consumer is not asked this time, and may have more.
            wake.raise();
        } else {
            if !self.make_room(slot, now) {
                self.is_awaited = true;
                return Ok(Answer::Wait);
            }
            match self.fetch(slot, now) {
                // The fault may lie in records that this member has no need of.
                Err(_) if position > self.windows[slot].head.next => return Ok(Answer::Leave),
                outcome => outcome?,
            }
        }
        let fetch = self.take(slot, position);
        for seat in self.seats.iter_mut().filter(|seat| seat.wake.is_same(wake)) {
            seat.positions[slot] = fetch.polled.next;
        }
        self.trim(slot, now);
        Ok(Answer::Fetched(fetch))
    }

    fn fetch(&mut self, slot: usize, now: Instant) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let mut records = Records::default();
        let polled = self.consumer.poll(slot, &mut records).inspect_err(|error| self.failure = Some(error.clone()))?;
        // The others may have polled just before these came, and the consumer now has nothing to wake them for.
        if self.seats.len() > 1 && polled != self.windows[slot].head {
            self.wake.raise();
        }
        let bytes = self.windows[slot].add(records, polled, now);
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn take(&self, slot: usize, position: i64) -> Fetch {
        let window = &self.windows[slot];
        let head = Polled { next: window.head.next.max(position), ..window.head };
        let Some(stretch) = window.stretch_from(position) else { return Fetch::of(Records::default(), head) };
        let is_last = window.stretch_from(stretch.next).is_none();
        let polled = if is_last { head } else { Polled { next: stretch.next, at_end: false } };
        let documents = (self.seats.len() > 1).then(|| stretch.documents.clone());
        Fetch { records: Some(stretch.records.clone()), documents, polled }.within(position..i64::MAX)
    }

    /// False if the partition may not be fetched yet. One with nothing kept always may, so the last member never waits.
    fn make_room(&mut self, slot: usize, now: Instant) -> bool {
        self.trim(slot, now);
        while let Some(oldest) = self.windows[slot].oldest().filter(|_| self.budget.is_spent(self.bytes)) {
            let patience = LONGEST_PATIENCE.min(PATIENCE_PER_MEMBER * self.seats.len() as u32);
            if now.duration_since(oldest.fetched_at) < patience {
                return false;
            }
            let last_offset = oldest.last_offset();
            self.remove_seats(|seat| seat.positions[slot] <= last_offset, now);
        }
        true
    }

    /// Drops the batches that every member has taken.
    fn trim(&mut self, slot: usize, now: Instant) {
        let hindmost = self.seats.iter().map(|seat| seat.positions[slot]).min().unwrap_or(i64::MAX);
        let may_keep = self.has_neighbours && self.windows[slot].is_live(now);
        loop {
            let has_room = self.bytes <= self.budget.own_bytes();
            let is_kept = |it: &Stretch| may_keep && has_room && now.duration_since(it.fetched_at) < KEPT_FOR_OTHERS;
            let may_go = |it: &Stretch| it.last_offset() < hindmost && !is_kept(it);
            let Some(stretch) = self.windows[slot].remove_oldest_if(may_go) else { return };
            self.bytes -= stretch.bytes();
            self.budget.used.fetch_sub(stretch.bytes(), Relaxed);
            if std::mem::take(&mut self.is_awaited) {
                self.wake.raise();
            }
        }
    }
}

impl Drop for Convoy {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
