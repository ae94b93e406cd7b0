//! A batch as documents, and the checks that make a document an input: the selector, then the schema.

use super::batch::Batch;
use super::pruning::is_sample;
use crate::watermark::NO_TIME;
use derivant_catalog::Source;
use derivant_doc::{Doc, Extractor, Id, Tape, Value};
use derivant_log::{Record, Records};
use derivant_schema::is_delete;
use derivant_task::{Feed, Routing, deletes};
use std::ops::Range;
use std::sync::Arc;

pub(super) struct DecodedBatch {
    pub batch: Arc<Batch>,
    /// Where the source redacts on read: a copy of each record that is safe to pass on.
    pub redacted: Option<Records>,
    pub tape: Arc<Tape>,
    pub is_pruned: bool,
    /// By record.
    pub slots: Vec<Slot>,
    /// By record, for a source with a time field: what is in it, or [`NO_TIME`].
    pub times: Vec<i64>,
    /// The shuffle keys, one after another.
    pub keys: Vec<u8>,
}

pub(super) struct Slot {
    pub status: Status,
    /// Valid or not. Where the source redacts on read, this is the redacted document.
    pub doc: Option<Id>,
    pub key: Option<Range<u32>>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Status {
    Skipped,
    /// A tombstone of a collection with no key.
    UnkeyedTombstone,
    /// The shard that gets the document will check it, so that readers do not check other workers' documents.
    Unchecked,
    Valid,
    Bad(Box<str>),
    /// Bad here and now, though another reader may be able to decode it.
    UnknownSchema(Box<str>),
}

pub(crate) enum Checked<'a> {
    Doc { doc: Value<'a>, time: i64 },
    Skipped,
    UnkeyedTombstone,
    Bad(String),
}

/// How much of a record's document was read.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Whole,
    /// Whole, though most of those around it are pruned.
    Sample,
    Pruned,
}

impl Slot {
    pub fn new(status: Status, doc: Option<Id>) -> Self {
        Self { status, doc, key: None }
    }
}

impl DecodedBatch {
    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        self.redacted.as_ref().unwrap_or(&self.batch.records).get(index)
    }

    #[inline]
    pub fn key(&self, index: usize) -> Option<&[u8]> {
        self.slots[index].key.as_ref().map(|key| &self.keys[key.start as usize..key.end as usize])
    }

    #[inline]
    pub fn extent(&self, index: usize) -> Extent {
        match self.is_pruned {
            false => Extent::Whole,
            true if is_sample(index) => Extent::Sample,
            true => Extent::Pruned,
        }
    }

    /// Selects and validates, unless that has been done.
    #[inline]
    pub fn check(&self, index: usize, feed: &Feed) -> Checked<'_> {
        let slot = &self.slots[index];
        match (&slot.status, slot.doc.map(|id| self.tape.get(id))) {
            (Status::Valid, Some(doc)) => self.with_time(index, doc, feed),
            (Status::Unchecked, Some(doc)) => match check(doc, feed) {
                Status::Valid => self.with_time(index, doc, feed),
                Status::Bad(cause) => Checked::Bad(cause.into()),
                _ => Checked::Skipped,
            },
            (Status::Bad(cause) | Status::UnknownSchema(cause), _) => Checked::Bad(cause.to_string()),
            (Status::UnkeyedTombstone, _) => Checked::UnkeyedTombstone,
            _ => Checked::Skipped,
        }
    }

    #[inline]
    fn with_time<'a>(&self, index: usize, doc: Value<'a>, feed: &Feed) -> Checked<'a> {
        if let Some(&time) = self.times.get(index).filter(|&&time| time != NO_TIME) {
            return Checked::Doc { doc, time };
        }
        match feed.source.collection.event_time.read(doc, self.batch.records.get(index).time()) {
            Ok(time) => Checked::Doc { doc, time },
            Err(cause) => Checked::Bad(cause),
        }
    }

    /// Reads the documents' time field, if they have one.
    pub fn read_times(&mut self, feed: &Feed) {
        let event_time = &feed.source.collection.event_time;
        if event_time.field.is_some() {
            let time_of = |slot: &Slot| slot.doc.and_then(|doc| event_time.in_field(self.tape.get(doc)));
            self.times = self.slots.iter().map(|slot| time_of(slot).unwrap_or(NO_TIME)).collect();
        }
    }

    pub fn check_all(&mut self, feed: &Feed) {
        for slot in &mut self.slots {
            if let (Status::Unchecked, Some(doc)) = (&slot.status, slot.doc) {
                slot.status = check(self.tape.get(doc), feed);
            }
        }
    }
}

/// Gives `Skipped`, `Valid` or `Bad`.
#[inline]
pub(super) fn check(doc: Value<'_>, feed: &Feed) -> Status {
    if !is_selected(doc, &feed.source) {
        return Status::Skipped;
    }
    match feed.source.collection.read_schema.validate(doc) {
        Ok(()) => Status::Valid,
        Err(_) if is_delete(doc) => check_delete(doc, feed),
        Err(invalid) => Status::Bad(invalid.to_string().into()),
    }
}

fn check_delete(doc: Value<'_>, feed: &Feed) -> Status {
    let collection = &feed.source.collection;
    let shuffle_key = match &feed.routing {
        // One that is missing is refused when the delete is routed, with a hint.
        Routing::Key(key) if !deletes::lacks_shuffle_key(doc, key, collection) => Some(key),
        _ => None,
    };
    match deletes::check_key(doc, &collection.read_schema, collection.key.iter().chain(shuffle_key)) {
        Ok(()) => Status::Valid,
        Err(cause) => Status::Bad(cause.into()),
    }
}

#[inline]
pub(super) fn is_selected(doc: Value<'_>, source: &Source) -> bool {
    source.selector.matches(doc) || (is_delete(doc) && is_delete_selected(doc, source))
}

/// A delete need only meet the conditions on its key and on `_meta`, since its other fields may be absent or filler.
fn is_delete_selected(doc: Value<'_>, source: &Source) -> bool {
    let applies = |(at, _): &&(Extractor, Vec<Doc>)| {
        let mut key_parts = source.collection.key.iter().flat_map(|key| &key.0);
        key_parts.any(|part| part.pointer == at.pointer) || at.pointer.0.first().is_some_and(|it| it.name == "_meta")
    };
    let holds = |(at, values): &(Extractor, Vec<Doc>)| values.iter().any(|value| value.root() == at.find_or_null(doc));
    let selector = &source.selector;
    selector.include.iter().filter(applies).all(holds) && !selector.exclude.iter().filter(applies).any(holds)
}
