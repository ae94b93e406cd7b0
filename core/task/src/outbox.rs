//! The records that a transaction will write, gathered before it begins.

use crate::{Clock, SystemClock};
use derivant_doc::Value;
use derivant_error::Result;
use derivant_log::{Part, Producer, Records, StampLimits};
use derivant_schema::Inference;
use std::borrow::Cow;

/// A topic that exists and can be written.
#[derive(Clone, Debug, Default)]
pub struct Outlet {
    pub topic: String,
    /// Its id when it was opened.
    pub topic_id: String,
    /// The count when it was first written. Keys keep their partitions even if the topic grows.
    pub partitions: u32,
    pub max_record_bytes: usize,
    pub stamps: StampLimits,
}

pub struct Outbox {
    outlets: Vec<(Outlet, Vec<Records>)>,
    /// The size at which it is full.
    limit: usize,
    pub dead_letters: Records,
    pub max_dead_letter_bytes: usize,
    /// For [`Outbox::is_skipped`].
    pub skipped_causes: Vec<String>,
    /// The inputs of the current call that missed a window, by index and with the cause. The runtime makes them dead
    /// letters whatever `onError` says, though they count as taken.
    pub too_late: Vec<(usize, String)>,
    /// The inferred schema of a derivation's own collection.
    pub inferred: Option<InferredSchema>,
}

impl Outbox {
    /// Output waits in memory until the commit, so by default it is full at this size.
    pub const USUAL_BYTES: usize = 6 << 20;

    pub fn new(outlets: &[Outlet]) -> Self {
        let outlets =
            outlets.iter().map(|outlet| (outlet.clone(), vec![Records::default(); outlet.partitions as usize]));
        Self {
            outlets: outlets.collect(),
            limit: Self::USUAL_BYTES,
            dead_letters: Records::default(),
            max_dead_letter_bytes: 0,
            skipped_causes: Vec::new(),
            too_late: Vec::new(),
            inferred: None,
        }
    }

    #[inline]
    pub fn records(&mut self, outlet: usize, partition: u32) -> &mut Records {
        &mut self.outlets[outlet].1[partition as usize]
    }

    /// Each topic and partition that has records.
    pub fn filled(&self) -> impl Iterator<Item = (&str, u32, &Records)> {
        self.outlets.iter().flat_map(|(outlet, partitions)| {
            let filled = (0..).zip(partitions).filter(|(_, records)| !records.is_empty());
            filled.map(|(partition, records)| (&*outlet.topic, partition, records))
        })
    }

    /// Roughly the memory that writing them takes, in bytes.
    pub fn size(&self) -> usize {
        let all = self.filled().map(|(.., records)| records).chain([&self.dead_letters]);
        all.map(Records::footprint).sum()
    }

    /// Whether the transaction should end.
    pub fn is_full(&self) -> bool {
        self.size() > self.limit
    }

    /// Sets the size at which it is full.
    pub fn limit_to(&mut self, bytes: usize) {
        self.limit = bytes;
    }

    /// Each outlet that has records.
    pub fn written_outlets(&self) -> impl Iterator<Item = &Outlet> {
        let written =
            self.outlets.iter().filter(|(_, partitions)| partitions.iter().any(|records| !records.is_empty()));
        written.map(|(outlet, _)| outlet)
    }

    pub fn clear(&mut self) {
        self.outlets.iter_mut().flat_map(|(_, partitions)| partitions).for_each(Records::clear);
        self.dead_letters.clear();
    }

    pub fn shrink(&mut self) {
        let empty = self.outlets.iter_mut().flat_map(|(_, partitions)| partitions).filter(|records| records.is_empty());
        empty.for_each(|records| *records = Records::default());
    }

    /// Moves out what [`Outbox::send`] would send.
    pub fn take_parts(&mut self) -> Vec<Part> {
        let now = SystemClock.now();
        let mut parts = Vec::new();
        for (outlet, partitions) in &mut self.outlets {
            for (partition, records) in (0..).zip(partitions).filter(|(_, records)| !records.is_empty()) {
                let mut records = records.take();
                if let Cow::Owned(fitted) = outlet.stamps.fit(&records, now) {
                    records = fitted;
                }
                parts.push(Part { topic: outlet.topic.clone(), partition, records });
            }
        }
        parts
    }

    /// Adds the records to the producer's transaction.
    pub fn send(&self, producer: &mut dyn Producer) -> Result<()> {
        // Brokers judge a timestamp by the real time, whatever clock the task goes by.
        let now = SystemClock.now();
        for (outlet, partitions) in &self.outlets {
            for (partition, records) in (0..).zip(partitions).filter(|(_, records)| !records.is_empty()) {
                producer.send(&outlet.topic, partition, &outlet.stamps.fit(records, now))?;
            }
        }
        Ok(())
    }
}

/// What one shard has inferred of one collection's schema.
pub struct InferredSchema {
    inference: Inference,
    has_widened: bool,
    /// How many documents have come since the last that widened it.
    unchanged_for: usize,
}

impl InferredSchema {
    /// A settled schema looks at one document in this many. It is a prime, so that documents that take turns are all seen.
    pub const SAMPLE_INTERVAL: usize = 31;

    pub fn new(inference: Inference) -> Self {
        Self { inference, has_widened: false, unchanged_for: 0 }
    }

    #[inline]
    pub fn widen(&mut self, doc: Value<'_>) {
        let widens = self.inference.widen(doc);
        self.has_widened |= widens;
        self.unchanged_for = if widens { 0 } else { self.unchanged_for + 1 };
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.unchanged_for >= 10_000
    }

    /// As [`Self::widen`], but once the schema has settled it looks at only some of the documents.
    #[inline]
    pub fn sample(&mut self, doc: Value<'_>) {
        if !self.is_settled() || self.unchanged_for.is_multiple_of(Self::SAMPLE_INTERVAL) {
            self.widen(doc);
        } else {
            self.unchanged_for += 1;
        }
    }

    /// The schema, if it has widened since the last call.
    pub fn take_news(&mut self) -> Option<&Inference> {
        std::mem::take(&mut self.has_widened).then_some(&self.inference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use derivant_doc::Doc;

    #[test]
    fn a_settled_schema_finds_a_field_that_stays_and_then_looks_at_every_document_again() {
        let mut schema = InferredSchema::new(Inference::default());
        let mut widens = |json: &str, times| {
            let doc = Doc::parse(json.as_bytes()).unwrap();
            (0..times).for_each(|_| schema.sample(doc.root()));
            schema.take_news().is_some()
        };
        assert!(widens(r#"{"a": 1}"#, 20_000));
        assert!(widens(r#"{"a": 1, "b": 1}"#, 31));
        assert!(widens(r#"{"a": 1, "c": 1}"#, 1));
        assert!(!widens(r#"{"a": 1}"#, 100));
    }
}
