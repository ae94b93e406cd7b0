//! Decoding records of a task's sources outside its readers, as a retry of dead letters must.

use super::batch::Batch;
use super::decode::BatchDecoder;
use super::decoded::{Checked, DecodedBatch, Status, is_selected};
use super::delivery::{DecodedDelivery, Delivery, Pick, Share};
use super::plan::ReadPlan;
use derivant_doc::Value;
use derivant_error::Result;
use derivant_log::{Record, Records};
use derivant_task::{Environment, Feed, Routing};
use std::sync::Arc;

/// Takes records as their source has them, also for a feed that is repartitioned.
pub(crate) struct AsideDecoder(BatchDecoder);

impl AsideDecoder {
    /// It finds shuffle keys, and may run a lambda to do so. So it must not share a thread with a shard's lambdas.
    pub fn with_keys(environment: &Environment, plan: &ReadPlan) -> Result<Self> {
        let mut plan = plan.clone();
        plan.feeds.iter_mut().for_each(|feed| feed.every_partition = true);
        Self::of_whole_documents(environment, plan)
    }

    pub fn without_keys(environment: &Environment, plan: &ReadPlan) -> Result<Self> {
        let mut plan = plan.clone();
        plan.feeds.iter_mut().for_each(|feed| feed.feed.routing = Routing::Any);
        Self::of_whole_documents(environment, plan)
    }

    fn of_whole_documents(environment: &Environment, mut plan: ReadPlan) -> Result<Self> {
        plan.feeds.iter_mut().for_each(|feed| feed.pruning = None);
        BatchDecoder::new(environment, &plan).map(Self)
    }

    /// The records must follow one another in the partition. With keys, there must be just one.
    pub fn decode(&mut self, feed: usize, partition: u32, records: Records) -> Result<Aside> {
        let batch = Arc::new(Batch::new(feed, partition, Arc::new(records), false)?);
        Ok(Aside(Arc::new(self.0.decode_for_routing(&batch, false)?)))
    }
}

/// Decoded records.
pub(crate) struct Aside(Arc<DecodedBatch>);

impl Aside {
    /// Of its first record.
    pub fn shuffle_key(&self) -> Option<&[u8]> {
        self.0.key(0)
    }

    /// Of its first record.
    pub fn check(&self, feed: &Feed) -> Checked<'_> {
        self.0.check(0, feed)
    }

    /// Of its first record, as its writer gave it.
    pub fn record_time(&self) -> i64 {
        self.0.batch.records.get(0).time()
    }

    /// Each record, with its document if the feed selects it. That need not be valid.
    pub fn documents<'a>(&'a self, feed: &'a Feed) -> impl Iterator<Item = (Record<'a>, Option<Value<'a>>)> {
        self.0.batch.records.iter().zip(&self.0.slots).map(move |(record, slot)| {
            let doc = slot.doc.filter(|_| slot.status != Status::Skipped).map(|id| self.0.tape.get(id));
            (record, doc.filter(|doc| slot.status != Status::Unchecked || is_selected(*doc, &feed.source)))
        })
    }

    /// The first record of each. The result says nothing of progress or of the watermark.
    pub fn deliver<'a>(all: impl Iterator<Item = &'a Self>) -> DecodedDelivery {
        let batches: Vec<_> = all.map(|aside| aside.0.clone()).collect();
        let picks = (0..batches.len() as u32).map(|batch| Pick { batch, record: 0 }).collect();
        let share = Share { picks, ..Share::default() };
        Delivery { share, before: Vec::new(), after: Vec::new(), behind: false, time: None }.with_decoded(batches)
    }
}
