//! One partition's batches, from the log until their turn. They come out in order, however their decoding ends.

use super::batch::Batch;
use super::decoders::{Decoders, Decoding};
use super::delivery::Fetched;
use super::fetcher::{Fetch, Fetcher};
use crossbeam_channel::TryRecvError;
use derivant_error::{Result, transient};
use derivant_log::Polled;
use derivant_task::Feed;
use std::collections::VecDeque;
use std::sync::Arc;

/// What one poll has brought.
pub(super) struct Arrival {
    pub fetched: Option<Fetched>,
    pub polled: Polled,
}

pub(super) struct ReadAhead {
    feed: usize,
    partition: u32,
    /// Its index in its fetcher.
    slot: usize,
    /// Nothing from here on is read.
    pub limit: i64,
    /// An error waits for its turn too, behind the records that came before it.
    queue: VecDeque<Result<(Arrival, Option<Decoding>)>>,
    /// The last poll said that more is on its way.
    has_backlog: bool,
}

impl ReadAhead {
    pub fn new(feed: usize, partition: u32, slot: usize, limit: i64) -> Self {
        Self { feed, partition, slot, limit, queue: VecDeque::new(), has_backlog: false }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// On a backlog, polls until `depth` batches are waiting or nothing more has arrived.
    pub fn top_up(&mut self, depth: usize, fetcher: &mut Fetcher, feed: &Feed, decoders: &mut Decoders) {
        while self.has_backlog && self.queue.len() < depth {
            match self.poll(fetcher, feed, decoders) {
                // The next poll says again how far the partition has come.
                Ok((Arrival { fetched: None, .. }, _)) => return,
                outcome => self.queue.push_back(outcome),
            }
        }
    }

    /// `None` while the next batch is being decoded.
    pub fn next(&mut self, fetcher: &mut Fetcher, feed: &Feed, decoders: &mut Decoders) -> Result<Option<Arrival>> {
        let (mut arrival, decoding) = self.queue.pop_front().unwrap_or_else(|| self.poll(fetcher, feed, decoders))?;
        match decoding.as_ref().map(Decoding::try_recv) {
            None => {}
            Some(Ok(decoded)) => arrival.fetched = Some(Fetched::Decoded(Arc::new(decoded?))),
            Some(Err(TryRecvError::Disconnected)) => return Err(transient!("a thread that decodes has gone")),
            Some(Err(TryRecvError::Empty)) => {
                self.queue.push_front(Ok((arrival, decoding)));
                return Ok(None);
            }
        }
        arrival.polled.at_end &= self.queue.is_empty();
        Ok(Some(arrival))
    }

    fn poll(
        &mut self,
        fetcher: &mut Fetcher,
        feed: &Feed,
        decoders: &mut Decoders,
    ) -> Result<(Arrival, Option<Decoding>)> {
        self.has_backlog = false;
        let Fetch { records, documents, polled } = fetcher.poll(self.slot)?.within(i64::MIN..self.limit);
        let Polled { next, at_end } = polled;
        let polled = Polled { next: next.min(self.limit), at_end: at_end || next >= self.limit };
        let batch = records.map(|records| Batch::new(self.feed, self.partition, records, feed.via.is_some()));
        let batch = batch.transpose()?.map(|batch| Arc::new(Batch { documents, ..batch }));
        self.has_backlog = !polled.at_end;
        let decoding = batch.as_ref().and_then(|batch| decoders.start(batch));
        Ok((Arrival { fetched: batch.map(Fetched::Raw), polled }, decoding))
    }
}
