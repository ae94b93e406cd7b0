//! What a reader sends to a shard: its next records, in the order to take them, as picks from shared batches.

use super::batch::Batch;
use super::decoded::{Checked, DecodedBatch, Extent};
use super::time_news::TimeNews;
use crate::Progress;
use crate::watermark::NO_TIME;
use derivant_log::Record;
use derivant_task::Feed;
use derivant_task::envelope::Carriers;
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Fetched {
    /// All of it goes to one shard, which decodes it on its own thread.
    Raw(Arc<Batch>),
    /// The reader has decoded it, to route its records by key. Several shards may share it.
    Decoded(Arc<DecodedBatch>),
}

impl Fetched {
    #[inline]
    pub fn batch(&self) -> &Batch {
        match self {
            Self::Raw(batch) => batch,
            Self::Decoded(decoded) => &decoded.batch,
        }
    }

    /// Appends the time of each record.
    pub fn add_times(&self, times: &mut Vec<i64>) {
        let batch = self.batch();
        match self {
            Self::Decoded(decoded) if !decoded.times.is_empty() => times.extend(&decoded.times),
            _ => times
                .extend(batch.carriers.as_ref().map_or(&*batch.records, Carriers::records).iter().map(Record::time)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub batch: u32,
    pub record: u32,
}

/// The records that have been routed to one shard.
#[derive(Default)]
pub(super) struct Share {
    pub batches: Vec<Fetched>,
    pub picks: Vec<Pick>,
    pub rises: Vec<Rise>,
    /// Times that were far ahead of their partitions, and that later records have shown to be wrong.
    pub refuted_leaps: u64,
    /// Its part of what the reader has fetched since the last deliveries.
    pub bytes: usize,
}

/// The watermark part-way through a delivery, before a record that may be late.
#[derive(Clone, Copy)]
pub(crate) struct Rise {
    pub place: usize,
    pub watermark: Option<i64>,
}

/// A shard reads it through [`super::BatchDecoder::decode`].
pub(crate) struct Delivery {
    pub(super) share: Share,
    /// By feed: where the shard stands before it and after it.
    pub(super) before: Vec<Progress>,
    pub(super) after: Vec<Progress>,
    pub(super) behind: bool,
    pub(super) time: Option<Box<TimeNews>>,
}

impl Delivery {
    pub(super) fn batches(&self) -> &[Fetched] {
        &self.share.batches
    }

    /// `batches` has one for each of its own.
    pub(super) fn with_decoded(self, batches: Vec<Arc<DecodedBatch>>) -> DecodedDelivery {
        let Self { share, before, after, behind, time } = self;
        let Share { picks, rises, refuted_leaps, bytes, .. } = share;
        DecodedDelivery { batches, picks, rises, refuted_leaps, bytes, before, progress: after, behind, time }
    }
}

pub(crate) struct DecodedDelivery {
    batches: Vec<Arc<DecodedBatch>>,
    picks: Vec<Pick>,
    pub rises: Vec<Rise>,
    pub refuted_leaps: u64,
    pub bytes: usize,
    before: Vec<Progress>,
    /// By feed: where the shard stands once it has taken every record.
    pub progress: Vec<Progress>,
    /// More is due already, so a transaction is worth keeping open.
    pub behind: bool,
    /// What holds once it has taken every record.
    pub time: Option<Box<TimeNews>>,
}

impl DecodedDelivery {
    #[inline]
    pub fn len(&self) -> usize {
        self.picks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.picks.is_empty()
    }

    #[inline]
    pub fn get(&self, place: usize) -> Picked<'_> {
        let Pick { batch, record } = self.picks[place];
        Picked { decoded: &self.batches[batch as usize], index: record as usize }
    }

    /// Makes one delivery of this and the one that follows it.
    pub fn append(&mut self, next: Self) {
        let (batches, places) = (self.batches.len() as u32, self.picks.len());
        self.batches.extend(next.batches);
        self.picks.extend(next.picks.into_iter().map(|pick| Pick { batch: batches + pick.batch, ..pick }));
        self.rises.extend(next.rises.into_iter().map(|rise| Rise { place: places + rise.place, ..rise }));
        self.refuted_leaps += next.refuted_leaps;
        self.bytes += next.bytes;
        self.progress = next.progress;
        self.behind = next.behind;
        self.time = next.time.or(self.time.take());
    }

    /// Where the shard stands having taken only the first `taken` records.
    pub fn progress_after(&self, taken: usize) -> Vec<Progress> {
        let mut progress = self.progress.clone();
        // The times of records that have not been taken must not make them late after a restart.
        progress.iter_mut().zip(&self.before).for_each(|(feed, before)| feed.times.clone_from(&before.times));
        for pick in self.picks[taken..].iter().rev() {
            let batch = &self.batches[pick.batch as usize].batch;
            let feed = &mut progress[batch.feed];
            feed.offsets.insert(batch.partition, batch.offset(pick.record as usize));
            if let Some(&time) = self.before[batch.feed].complete_at.get(&batch.partition) {
                feed.complete_at.insert(batch.partition, time);
            }
        }
        progress
    }
}

/// One record of a delivery.
#[derive(Clone, Copy)]
pub(crate) struct Picked<'a> {
    decoded: &'a DecodedBatch,
    index: usize,
}

impl<'a> Picked<'a> {
    #[inline]
    pub fn feed(self) -> usize {
        self.decoded.batch.feed
    }

    /// In the source topic.
    #[inline]
    pub fn partition(self) -> u32 {
        self.decoded.batch.source_partition(self.index)
    }

    /// Where the source redacts on read, its key, value and headers have been redacted.
    #[inline]
    pub fn record(self) -> Record<'a> {
        self.decoded.record(self.index)
    }

    /// That of its document's field, or else its own. It need not have been checked.
    #[inline]
    pub fn time(self) -> i64 {
        match self.decoded.times.get(self.index) {
            Some(&time) if time != NO_TIME => time,
            _ => self.decoded.batch.records.get(self.index).time(),
        }
    }

    #[inline]
    pub fn shuffle_key(self) -> Option<&'a [u8]> {
        self.decoded.key(self.index)
    }

    #[inline]
    pub fn extent(self) -> Extent {
        self.decoded.extent(self.index)
    }

    /// Selects and validates its document, unless the reader has.
    #[inline]
    pub fn check(self, feed: &Feed) -> Checked<'a> {
        self.decoded.check(self.index, feed)
    }
}
