//! How far a reader has come in one partition of one feed, and the batch that it has in hand.

use super::batch::Batch;
use super::decoded::DecodedBatch;
use super::decoders::Decoders;
use super::delivery::Fetched;
use super::fetcher::Fetcher;
use super::merge::{Head, Lane};
use super::read_ahead::{Arrival, ReadAhead};
use derivant_error::Result;
use derivant_task::Feed;
use std::sync::Arc;

pub(super) struct Cursor {
    pub feed: usize,
    pub partition: u32,
    /// By shard: the first offset that it wants. `None` if it takes nothing from this cursor.
    pub floors: Vec<Option<i64>>,
    pub fetched: Option<Fetched>,
    /// The index of the batch's first record that has not been routed.
    head: usize,
    /// For a task that keeps time: those of the batch's records, once they have been read.
    pub times: Vec<i64>,
    /// Records that follow the batch, and that there was no time to decode with it.
    postponed: Option<Arc<Batch>>,
    /// The offset that follows all that has been fetched.
    pub next: i64,
    pub at_end: bool,
    /// What follows `next`. To the rest of the reader it has not been fetched yet.
    pub ahead: ReadAhead,
}

impl Cursor {
    /// It starts at offset `next`.
    pub fn new(feed: usize, partition: u32, slot: usize, floors: Vec<Option<i64>>, next: i64, limit: i64) -> Self {
        Self {
            feed,
            partition,
            floors,
            fetched: None,
            head: 0,
            times: Vec::new(),
            postponed: None,
            next,
            at_end: next >= limit,
            ahead: ReadAhead::new(feed, partition, slot, limit),
        }
    }

    /// Everything below has been routed.
    pub fn position(&self) -> i64 {
        self.fetched.as_ref().map_or(self.next, |fetched| fetched.batch().offset(self.head))
    }

    /// Whether it has routed all that it knows of.
    pub fn is_drained(&self) -> bool {
        self.fetched.is_none() && self.at_end
    }

    /// Whether it has come to its limit, and reads no more.
    pub fn is_finished(&self) -> bool {
        self.position() >= self.ahead.limit
    }

    /// The times of the records in hand.
    pub fn next_times(&self) -> &[i64] {
        self.times.get(self.head..).unwrap_or_default()
    }

    pub fn needs_batch(&self) -> bool {
        self.fetched.is_none() && self.next < self.ahead.limit
    }

    /// Whether it has nothing in hand, and has fetched more that is not ready.
    pub fn awaits_decoding(&self) -> bool {
        self.fetched.is_none() && !self.ahead.is_empty()
    }

    /// Takes what has arrived, and returns the batch if there is one.
    pub fn poll(&mut self, fetcher: &mut Fetcher, feed: &Feed, decoders: &mut Decoders) -> Result<Option<&Batch>> {
        let Some(Arrival { fetched, polled }) = self.ahead.next(fetcher, feed, decoders)? else {
            self.at_end = false;
            return Ok(None);
        };
        self.next = self.next.max(polled.next);
        self.at_end = polled.at_end;
        self.fetched = fetched;
        self.head = 0;
        Ok(self.fetched.as_ref().map(Fetched::batch))
    }

    /// Puts the decoded batch in the place of the raw one. False if some records were left to be decoded later.
    pub fn set_decoded(&mut self, mut decoded: DecodedBatch) -> bool {
        let done = decoded.slots.len();
        let all = decoded.batch.records.len();
        if done < all {
            self.postponed = Some(Arc::new(decoded.batch.part(done..all)));
            decoded.batch = Arc::new(decoded.batch.part(0..done));
        }
        self.fetched = Some(Fetched::Decoded(Arc::new(decoded)));
        done == all
    }

    /// Moves past the batch's records below this index.
    pub fn advance(&mut self, head: usize) {
        self.head = head;
        if self.fetched.as_ref().is_some_and(|fetched| fetched.batch().records.len() == head) {
            self.fetched = self.postponed.take().map(Fetched::Raw);
            self.head = 0;
            self.times.clear();
        }
    }

    pub fn lane(&self, feed: &Feed) -> Lane<'_> {
        let head = match &self.fetched {
            Some(fetched) => Head::Fetched(&fetched.batch().records, self.head),
            None if self.at_end => Head::AtEnd,
            None => Head::Awaited,
        };
        Lane { priority: feed.source.priority, times: &self.times, head }
    }
}
