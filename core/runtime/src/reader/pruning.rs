//! Leaves out of a feed's documents the properties that nothing in its task looks at.
//!
//! A record is checked in full either way, so it makes no difference to the results which documents are pruned.

use derivant_doc::Pointer;
use derivant_task::{Feed, InferredSchema, Routing};
use std::sync::atomic::{AtomicBool, Ordering};

/// The task's readers and shards share it.
pub(crate) struct Pruning {
    /// The properties of the root that stay.
    pub(super) kept: Vec<String>,
    /// Off while the source's schema is being inferred from every document.
    is_on: AtomicBool,
}

impl Pruning {
    /// `None` if any property may matter.
    pub fn of(feed: &Feed) -> Option<Self> {
        let (collection, selector) = (&feed.source.collection, &feed.source.selector);
        let shuffle_key = match &feed.routing {
            Routing::Key(key) => Some(key),
            Routing::Any | Routing::Lambda { .. } => None,
        };
        let keys = collection.key.iter().chain(shuffle_key).flat_map(|key| &key.0);
        let selected = selector.include.iter().chain(&selector.exclude).map(|(at, _)| at);
        let pointers = keys.chain(selected).map(|part| &part.pointer).chain(&collection.event_time.field);

        let mut kept = feed.reads.clone()?;
        kept.extend(Pointer::first_names(pointers)?);
        kept.extend(collection.read_schema.checked_properties()?.chain(["_meta"]).map(String::from));
        Some(Self { kept, is_on: AtomicBool::new(feed.inferred_source().is_none()) })
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub fn switch(&self, is_on: bool) {
        self.is_on.store(is_on, Ordering::Relaxed);
    }
}

/// Whether the record at this index of a pruned batch is read whole, for inference.
#[inline]
pub(super) fn is_sample(index: usize) -> bool {
    index.is_multiple_of(InferredSchema::SAMPLE_INTERVAL)
}
