//! How each task was set up when it last started, as the registry keeps it.
//!
//! A field that an earlier release did not store takes its default, and is filled in at the next start.

use crate::stored::registry::Registry;
use derivant_error::Result;
use derivant_task::{Facts, Resets, TaskSpec};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const ENTRY_PREFIX: &str = "task ";

/// By task.
pub(crate) type Records = BTreeMap<String, TaskRecord>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TaskRecord {
    /// Names its changelog. It rises with each reset and each split.
    pub generation: u64,
    pub shards: u32,
    /// Set if it has been split since its last reset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) lineage: Option<Lineage>,
    /// Set from the start of a split until one is finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<AttemptRecord>,
    pub(super) resets: Resets,
    pub(super) fixed: Facts,
    /// Those that have been removed stay, so that one added later under another name is noticed.
    pub feeds: BTreeMap<String, FeedRecord>,
    /// The topics that it owns.
    pub topics: BTreeSet<String>,
    /// A capture's `backfill` counters, by binding.
    pub(super) capture_backfills: BTreeMap<String, u64>,
    pub(super) counts_twice: bool,
    pub(super) goes_by_time: bool,
    pub(super) needs_watermark: bool,
    /// It has taken documents in time order since its last reset, so some may be waiting in its state.
    pub(super) may_hold_documents: bool,
    pub(super) is_served: bool,
    pub(super) code_digest: Option<String>,
    /// The catalog has deleted it, and it has not started since.
    pub(super) is_deleted: bool,
    /// The last publication that deleted it.
    pub(super) deleted_in: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FeedRecord {
    pub(super) topic: String,
    /// The repartition topic that is read in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) via: Option<String>,
    pub(super) routing: String,
    pub(super) routing_inputs: Facts,
    pub(super) fixed: Facts,
    pub(super) backfill: u64,
    /// Counts the resets that started it afresh.
    pub(super) rebuilds: u64,
    pub(super) resets: Resets,
    /// For `start: latest`, by partition.
    pub(super) start: Option<Vec<i64>>,
    /// Where its source's documents have their time, unless that is their records'.
    pub(super) event_time: Option<String>,
    /// The task has since started without it.
    pub is_left_out: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// The task's before the first split.
    pub generation: u64,
    /// Of its shards before each split.
    pub counts: Vec<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AttemptRecord {
    /// `None` once it has been given up.
    pub id: Option<String>,
    /// Of the changelog that it fills.
    pub generation: u64,
    /// How many attempts were taken over from workers that were still making them.
    pub interruptions: u32,
    /// By an internal topic's name and id, and then by partition: where the records of the old shards end.
    pub ends: BTreeMap<String, Vec<i64>>,
}

impl Lineage {
    pub fn first_count(&self) -> u32 {
        self.counts.first().copied().unwrap_or(u32::MAX)
    }
}

impl FeedRecord {
    pub fn topic_read(&self) -> &str {
        self.via.as_ref().unwrap_or(&self.topic)
    }

    /// Rises whenever the feed starts afresh. Progress from an earlier epoch is dropped.
    pub fn epoch(&self) -> u64 {
        self.backfill + self.rebuilds
    }
}

impl TaskRecord {
    pub fn read(registry: &Registry, task: &str) -> Result<Option<Self>> {
        registry.get(&format!("{ENTRY_PREFIX}{task}"))
    }

    pub fn all(registry: &Registry) -> Result<Records> {
        let tasks = registry.names(ENTRY_PREFIX).map(|entry| &entry[ENTRY_PREFIX.len()..]);
        tasks.map(|task| Ok((task.into(), Self::read(registry, task)?.unwrap_or_default()))).collect()
    }

    pub fn write(&self, registry: &mut Registry, task: &str) -> Result<()> {
        registry.put(&format!("{ENTRY_PREFIX}{task}"), self)
    }

    /// The highest that has been used, if only by an attempt to split it.
    pub(super) fn last_generation(&self) -> u64 {
        self.attempt.as_ref().map_or(self.generation, |attempt| attempt.generation)
    }

    /// Each publication counts once, since the task may have been published again after it.
    pub(super) fn mark_deleted(&mut self, publication: Option<u64>) {
        if publication.is_none_or(|number| number > self.deleted_in) {
            self.is_deleted = true;
            self.deleted_in = publication.unwrap_or(self.deleted_in);
        }
    }

    /// Whether it has shards that write the topic, or would if it ran.
    pub fn fills(&self, topic: &str) -> bool {
        self.topics.contains(topic) && !self.is_deleted && !self.is_served
    }

    /// Only a capture reads no topic.
    pub fn is_capture(&self) -> bool {
        self.feeds.is_empty()
    }

    /// The words that tell a user how to reset the task.
    pub(super) fn reset_hint(&self, spec: &TaskSpec) -> String {
        let name = spec.public_name();
        let next = self.resets.get(name).map_or(1, |reset| reset + 1);
        format!("set `reset: {next}` on `{name}` to rebuild it from its sources")
    }
}
