//! What each partition has yet to acknowledge, and where its last record landed.
//!
//! librdkafka keeps one batch in flight for a partition, and its thread spins for as long as overdue records wait
//! behind that batch. So records are never overdue: they leave in full batches, and the rest is flushed only once
//! those have been acknowledged. This module knows when that is.

use crate::client::Event;
use crate::failure::{Failure, Outcome};
use parking_lot::{Condvar, Mutex};
use rdkafka::bindings as ffi;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// The address of a topic's handle, and a partition.
pub type Destination = (usize, i32);

pub struct Deliveries {
    batch_records: usize,
    pub batch_bytes: usize,
    state: Mutex<State>,
    reported: Condvar,
}

#[derive(Default)]
struct State {
    partitions: HashMap<Destination, Backlog>,
    failure: Option<(Destination, Failure)>,
}

#[derive(Default)]
pub struct Backlog {
    /// Of each unacknowledged record's key and value, oldest first.
    sizes: VecDeque<u32>,
    bytes: usize,
    last_offset: Option<i64>,
}

impl Backlog {
    #[inline]
    pub fn push(&mut self, size: usize) {
        self.sizes.push_back(size as u32);
        self.bytes += size;
    }
}

impl Deliveries {
    pub fn new(batch_records: usize, batch_bytes: usize) -> Self {
        Self { batch_records, batch_bytes, state: Mutex::default(), reported: Condvar::new() }
    }

    /// `produce` pushes what it queues. No report is taken meanwhile, so none can come before its records.
    pub fn track(&self, destination: Destination, produce: impl FnOnce(&mut Backlog) -> Outcome) -> Outcome {
        produce(self.state.lock().partitions.entry(destination).or_default())
    }

    /// A report covers one batch, so its first record tells of all.
    pub fn on_report(&self, report: &Event) {
        // SAFETY: the event is a live delivery report, which owns its messages.
        let (count, first) = unsafe {
            let count = ffi::rd_kafka_event_message_count(report.ptr());
            (count, ffi::rd_kafka_event_message_next(report.ptr()).as_ref())
        };
        let Some(first) = first else { return };
        let (mut state, destination) = (self.state.lock(), (first.rkt.addr(), first.partition));
        if let Err(failure) = Failure::check(first.err) {
            state.failure.get_or_insert((destination, failure));
        }
        let Backlog { sizes, bytes, last_offset } = state.partitions.entry(destination).or_default();
        *bytes -= sizes.drain(..count.min(sizes.len())).map(|size| size as usize).sum::<usize>();
        // After some retries the broker does not say the offset.
        *last_offset = (first.offset >= 0).then(|| first.offset + count as i64 - 1);
        self.reported.notify_one();
    }

    fn has_full_batch(&self, state: &State) -> bool {
        let is_full =
            |backlog: &Backlog| backlog.sizes.len() >= self.batch_records || backlog.bytes >= self.batch_bytes;
        state.failure.is_none() && state.partitions.values().any(is_full)
    }

    pub fn await_full_batches(&self, timeout: Duration) {
        self.reported.wait_while_for(&mut self.state.lock(), |state| self.has_full_batch(state), timeout);
    }

    /// Waits for the next report. False, at once, if none is coming without a flush.
    pub fn await_report(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.has_full_batch(&state) && !self.reported.wait_for(&mut state, timeout).timed_out()
    }

    /// The first record to be refused.
    pub fn failure(&self) -> Option<(Destination, Failure)> {
        self.state.lock().failure.clone()
    }

    pub fn last_offset(&self, destination: Destination) -> Option<i64> {
        self.state.lock().partitions.get(&destination)?.last_offset
    }
}
