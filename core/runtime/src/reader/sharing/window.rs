//! What a convoy has fetched of one partition, and still keeps.

use super::documents::SharedDocuments;
use derivant_log::{Polled, Records};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Longer than an idle reader goes without polling.
const LIVE: Duration = Duration::from_secs(3);

/// What is kept beside a stretch's records. It counts on a live topic, where a poll may bring just one.
const STRETCH_BYTES: usize = 256;

pub(super) struct Window {
    /// It has every record from this offset up to `head.next`.
    pub first: i64,
    pub head: Polled,
    /// When the consumer last said that the partition was at its end.
    ended_at: Option<Instant>,
    stretches: VecDeque<Stretch>,
}

/// The records of one poll, of which there is at least one.
pub(super) struct Stretch {
    pub records: Arc<Records>,
    pub documents: Arc<SharedDocuments>,
    /// As [`Polled::next`].
    pub next: i64,
    pub fetched_at: Instant,
}

impl Stretch {
    pub fn bytes(&self) -> usize {
        self.records.footprint() + STRETCH_BYTES
    }

    pub fn last_offset(&self) -> i64 {
        self.records.get(self.records.len() - 1).offset()
    }
}

impl Window {
    pub fn at(offset: i64) -> Self {
        Self { first: offset, head: Polled { next: offset, at_end: false }, ended_at: None, stretches: VecDeque::new() }
    }

    /// Whether it has been at the partition's end of late.
    pub fn is_live(&self, now: Instant) -> bool {
        self.ended_at.is_some_and(|at| now.duration_since(at) < LIVE)
    }

    /// Returns the bytes that it now keeps besides.
    pub fn add(&mut self, records: Records, polled: Polled, now: Instant) -> usize {
        self.head = polled;
        if polled.at_end {
            self.ended_at = Some(now);
        }
        if records.is_empty() {
            return 0;
        }
        let (records, documents) = (Arc::new(records), Arc::default());
        self.stretches.push_back_mut(Stretch { records, documents, next: polled.next, fetched_at: now }).bytes()
    }

    /// The first that has a record at this offset or after it.
    pub fn stretch_from(&self, offset: i64) -> Option<&Stretch> {
        self.stretches.get(self.stretches.partition_point(|stretch| stretch.last_offset() < offset))
    }

    pub fn oldest(&self) -> Option<&Stretch> {
        self.stretches.front()
    }

    pub fn remove_oldest_if(&mut self, may_go: impl FnOnce(&Stretch) -> bool) -> Option<Stretch> {
        let stretch = self.stretches.pop_front_if(|stretch| may_go(stretch))?;
        self.first = stretch.last_offset() + 1;
        Some(stretch)
    }
}
