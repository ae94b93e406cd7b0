//! The one stage that turns records into documents: decoded, redacted where the reader must do it, and keyed.
//!
//! It runs where the documents are first needed. A reader needs them to route by key. Any other batch goes whole to
//! one shard, and is decoded on that shard's thread, so that shards decode in parallel.

use super::batch::Batch;
use super::decoded::{DecodedBatch, Slot, Status, check, is_selected};
use super::delivery::{DecodedDelivery, Delivery, Fetched};
use super::plan::{FeedPlan, ReadPlan};
use super::pruning::{Pruning, is_sample};
use super::redaction::Redaction;
use super::sharing::Documents;
use super::shuffle::ShuffleKeys;
use super::tombstone::{Tombstone, Tombstones};
use derivant_doc::{Id, Tape};
use derivant_error::Result;
use derivant_log::{Log, Records};
use derivant_schema::is_delete;
use derivant_task::envelope::Carried;
use derivant_task::{Decoder, Environment, Place, Routing, Undecoded, redacts_on_read};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Decodes a task's batches on one thread.
pub(crate) struct BatchDecoder {
    feeds: Vec<FeedDecoder>,
    /// By feed and partition: a batch whose remaining records will come in later deliveries.
    unfinished: BTreeMap<(usize, u32), Arc<DecodedBatch>>,
}

impl BatchDecoder {
    pub fn new(environment: &Environment, plan: &ReadPlan) -> Result<Self> {
        let feeds = plan.feeds.iter().map(|feed| FeedDecoder::new(environment, plan, feed));
        Ok(Self { feeds: feeds.collect::<Result<_>>()?, unfinished: BTreeMap::new() })
    }

    /// Decodes the batches that the reader left to the shard.
    pub fn decode(&mut self, delivery: Delivery) -> Result<DecodedDelivery> {
        let batches = delivery.batches().iter().map(|fetched| match fetched {
            Fetched::Decoded(decoded) => Ok(decoded.clone()),
            Fetched::Raw(batch) => self.decode_once(batch),
        });
        let batches = batches.collect::<Result<_>>()?;
        let delivery = delivery.with_decoded(batches);
        self.unfinished.retain(|(feed, partition), decoded| {
            let last = decoded.batch.offset(decoded.batch.records.len() - 1);
            delivery.progress[*feed].offsets.get(partition).is_some_and(|next| *next <= last)
        });
        Ok(delivery)
    }

    fn decode_once(&mut self, batch: &Arc<Batch>) -> Result<Arc<DecodedBatch>> {
        let place = (batch.feed, batch.partition);
        if let Some(decoded) = self.unfinished.get(&place).filter(|decoded| Arc::ptr_eq(&decoded.batch, batch)) {
            return Ok(decoded.clone());
        }
        let decoded = Arc::new(self.feeds[batch.feed].decode(batch)?);
        self.unfinished.insert(place, decoded.clone());
        Ok(decoded)
    }

    /// Under a slow shuffle lambda, the result may have slots for only the first of the records.
    /// `serves_all` says that the reader has every shard of the task.
    pub(super) fn decode_for_routing(&mut self, batch: &Arc<Batch>, serves_all: bool) -> Result<DecodedBatch> {
        let feed = &mut self.feeds[batch.feed];
        let mut decoded = feed.decode(batch)?;
        // Documents are cheapest to check in the cache that they were parsed in, but only if all are for this worker.
        if serves_all && feed.plan.every_partition {
            decoded.check_all(&feed.plan.feed);
        }
        Ok(decoded)
    }
}

struct FeedDecoder {
    plan: FeedPlan,
    log: Arc<dyn Log>,
    format: Box<dyn Decoder>,
    /// Set if the feed's documents may be pruned.
    pruning_format: Option<Box<dyn Decoder>>,
    tombstones: Tombstones,
    /// Set if the source redacts on read.
    redaction: Option<Redaction>,
    shuffle_keys: ShuffleKeys,
    /// In the last batch, to size the next one's tape.
    nodes_per_record: usize,
}

/// What one record holds.
#[derive(Clone)]
pub(super) enum Contents {
    Doc(Id),
    /// It has passed its collection's schema.
    Valid(Id),
    Tombstone(Tombstone),
    /// Checked and redacted by a repartition task.
    Redacted(Id),
    Nothing(Status),
}

impl FeedDecoder {
    fn new(environment: &Environment, reading: &ReadPlan, plan: &FeedPlan) -> Result<Self> {
        let collection = &plan.feed.source.collection;
        let mut pruning_format = None;
        if let Some(pruning) = &plan.pruning {
            let mut format = environment.formats.decoder(collection)?;
            pruning_format = format.keep_only(&pruning.kept).then_some(format);
        }
        Ok(Self {
            plan: plan.clone(),
            log: environment.log.clone(),
            format: environment.formats.decoder(collection)?,
            pruning_format,
            tombstones: Tombstones::default(),
            redaction: redacts_on_read(collection).then(|| Redaction::new(collection, &reading.salt)),
            shuffle_keys: ShuffleKeys::new(environment, reading),
            nodes_per_record: 8,
        })
    }

    fn decode(&mut self, batch: &Arc<Batch>) -> Result<DecodedBatch> {
        let count = batch.records.len();
        let mut slots = Vec::with_capacity(count);
        let mut redacted = None;
        let mut is_pruned = false;
        let tape = if self.redaction.is_some() {
            Arc::new(self.read_and_redact(batch, &mut slots, redacted.insert(Records::default()))?)
        } else if let Some(shared) = batch.documents.as_ref().filter(|_| self.reads_as_others_do()) {
            let collection = self.plan.feed.source.collection.clone();
            let documents = shared.of(&collection, || self.read_for_all(batch))?;
            slots.extend(documents.contents.iter().map(|contents| self.slot(contents.clone(), &documents.tape)));
            documents.tape.clone()
        } else {
            let mut tape = self.tape_for(batch);
            is_pruned = self.pruning_format.is_some() && self.plan.pruning.as_deref().is_some_and(Pruning::is_on);
            for index in 0..count {
                let contents = self.read(batch, index, is_pruned && !is_sample(index), &mut tape)?;
                slots.push(self.slot(contents, &tape));
            }
            Arc::new(tape)
        };
        self.nodes_per_record = (tape.as_parts().0.len() / 16 / count.max(1) + 1).min(1024);
        let (times, keys) = (Vec::new(), Vec::new());
        let mut decoded = DecodedBatch { batch: batch.clone(), redacted, tape, is_pruned, slots, times, keys };
        self.shuffle_keys.add(&self.plan, &mut decoded)?;
        decoded.read_times(&self.plan.feed);
        Ok(decoded)
    }

    fn tape_for(&self, batch: &Batch) -> Tape {
        let size = batch.records.size();
        Tape::with_capacity(batch.records.len() * self.nodes_per_record, size + size / 16)
    }

    /// Whether what it finds in a record depends on the collection alone.
    fn reads_as_others_do(&self) -> bool {
        let feed = &self.plan.feed;
        feed.source.not_before.is_none() && feed.source.not_after.is_none() && !feed.carries_rows
    }

    /// Validates too, so that each task need not.
    fn read_for_all(&mut self, batch: &Batch) -> Result<Documents> {
        let collection = self.plan.feed.source.collection.clone();
        let mut tape = self.tape_for(batch);
        let mut contents = Vec::with_capacity(batch.records.len());
        for index in 0..batch.records.len() {
            contents.push(match self.read(batch, index, false, &mut tape)? {
                Contents::Doc(doc) if collection.read_schema.validate(tape.get(doc)).is_ok() => Contents::Valid(doc),
                other => other,
            });
        }
        Ok(Documents { tape: Arc::new(tape), contents })
    }

    #[inline]
    fn slot(&self, contents: Contents, tape: &Tape) -> Slot {
        match contents {
            Contents::Doc(doc) => Slot::new(Status::Unchecked, Some(doc)),
            Contents::Valid(doc) if !is_selected(tape.get(doc), &self.plan.feed.source) => {
                Slot::new(Status::Skipped, Some(doc))
            }
            Contents::Valid(doc) | Contents::Redacted(doc) => Slot::new(Status::Valid, Some(doc)),
            Contents::Nothing(status) => Slot::new(status, None),
            Contents::Tombstone(Tombstone { doc, .. }) => match check(tape.get(doc), &self.plan.feed) {
                Status::Bad(cause) => {
                    let cause = format!("the record is a tombstone, and its key does not fit: {cause}");
                    Slot::new(Status::Bad(cause.into()), Some(doc))
                }
                status => Slot::new(status, Some(doc)),
            },
        }
    }

    /// Documents are checked as they were written, on a tape of their own, which nothing outside this function sees.
    fn read_and_redact(&mut self, batch: &Batch, slots: &mut Vec<Slot>, copies: &mut Records) -> Result<Tape> {
        let mut clear = Tape::default();
        let mut tape = self.tape_for(batch);
        for (index, record) in batch.records.iter().enumerate() {
            clear.clear();
            let contents = self.read(batch, index, false, &mut clear)?;
            let Some(redaction) = &self.redaction else { break };
            let slot = match contents {
                Contents::Doc(doc) | Contents::Valid(doc) => {
                    let doc = clear.get(doc);
                    let redacted = redaction.document(record, doc, &mut tape, copies);
                    Slot::new(check(doc, &self.plan.feed), redacted)
                }
                Contents::Redacted(doc) => {
                    copies.push_copy(record);
                    Slot::new(Status::Valid, Some(tape.copy(clear.get(doc))))
                }
                Contents::Tombstone(tombstone) => {
                    Redaction::without_document(record, !tombstone.has_other_fields, copies);
                    let doc = tape.copy(clear.get(tombstone.doc));
                    self.slot(Contents::Tombstone(Tombstone { doc, ..tombstone }), &tape)
                }
                Contents::Nothing(status) => {
                    Redaction::without_document(record, false, copies);
                    Slot::new(status, None)
                }
            };
            slots.push(slot);
        }
        Ok(tape)
    }

    /// Fails only if the record is not to blame.
    #[inline]
    fn read(&mut self, batch: &Batch, index: usize, prunes: bool, tape: &mut Tape) -> Result<Contents> {
        let mark = tape.mark();
        let status = match self.try_read(batch, index, prunes, tape) {
            Ok(contents) => return Ok(contents),
            Err(Undecoded::Unavailable(error)) => return Err(error.into_transient()),
            Err(Undecoded::Bad(cause)) => Status::Bad(cause.into()),
            Err(Undecoded::UnknownSchema(cause)) => Status::UnknownSchema(cause.into()),
        };
        tape.truncate(mark);
        Ok(Contents::Nothing(status))
    }

    #[inline]
    fn try_read(&mut self, batch: &Batch, index: usize, prunes: bool, tape: &mut Tape) -> Result<Contents, Undecoded> {
        let source = &self.plan.feed.source;
        let record = batch.records.get(index);
        let times = source.not_before.unwrap_or(i64::MIN)..source.not_after.unwrap_or(i64::MAX);
        if !times.contains(&record.time()) {
            return Ok(Contents::Nothing(Status::Skipped));
        }
        let mut parse = |json| tape.parse(json).map_err(|error| Undecoded::Bad(error.to_string()));
        if self.plan.feed.carries_rows {
            return parse(b"{}").map(Contents::Doc);
        }
        match batch.carried(index) {
            Carried::AsWritten => {}
            Carried::Decoded(json) => return parse(json).map(Contents::Doc),
            Carried::Redacted(json) => return parse(json).map(Contents::Redacted),
        }
        let collection = &source.collection;
        let place = Place {
            log: &*self.log,
            topic: &collection.topic.name,
            partition: batch.source_partition(index),
            records: &batch.records,
            index,
        };
        if let Some(bytes) = record.value() {
            let format = self.pruning_format.as_mut().filter(|_| prunes).unwrap_or(&mut self.format);
            let mut doc = format.record(bytes, &place, tape)?;
            // Under a shuffle lambda it matters whether a delete has anything but its key.
            let has_lambda = matches!(self.plan.feed.routing, Routing::Lambda { .. });
            if prunes && has_lambda && doc.is_some_and(|doc| is_delete(tape.get(doc))) {
                doc = self.format.record(bytes, &place, tape)?;
            }
            return Ok(doc.map_or(Contents::Nothing(Status::Skipped), Contents::Doc));
        }
        if self.format.skips_tombstone(&place)? {
            return Ok(Contents::Nothing(Status::Skipped));
        }
        let Some(key) = &collection.key else { return Ok(Contents::Nothing(Status::UnkeyedTombstone)) };
        self.tombstones.read(&place, collection, key, &mut *self.format, tape).map(Contents::Tombstone)
    }
}
