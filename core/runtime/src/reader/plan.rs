//! What admission has decided about how a task's feeds are read. Every reader and shard of the task has the same.

use super::pruning::Pruning;
use crate::watermark::TimePlan;
use derivant_catalog::OnError;
use derivant_task::{Feed, Shufflers};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct ReadPlan {
    /// The task, as messages name it.
    pub name: String,
    /// What the catalog calls the task's feeds: "transform" or "binding".
    pub noun: &'static str,
    pub shards: u32,
    pub on_error: OnError,
    /// For sources that are redacted on read.
    pub salt: Vec<u8>,
    pub feeds: Vec<FeedPlan>,
    pub shufflers: Option<Shufflers>,
    /// Set if the task keeps time.
    pub time: Option<Arc<TimePlan>>,
}

#[derive(Clone)]
pub(crate) struct FeedPlan {
    pub feed: Feed,
    /// Every shard takes its keys from every partition. Otherwise partition `p` is shard `p mod N`'s.
    pub every_partition: bool,
    pub epoch: u64,
    /// By partition: where to begin, if not at the start.
    pub start: Option<Vec<i64>>,
    /// By partition: where to stop, if anywhere.
    pub limits: Option<Vec<i64>>,
    pub pruning: Option<Arc<Pruning>>,
}

impl ReadPlan {
    /// Whether the task's watermark goes by the times in this feed's partitions.
    pub fn has_own_times(&self, feed: usize) -> bool {
        self.time.as_ref().is_some_and(|time| time.feeds[feed].has_own_times)
    }

    /// Whether the reader needs the feed's documents, for their keys or their times. Otherwise shards decode them.
    pub fn is_decoded_by_reader(&self, feed: usize) -> bool {
        let plan = &self.feeds[feed];
        plan.every_partition || (self.has_own_times(feed) && plan.feed.source.collection.event_time.field.is_some())
    }
}

impl FeedPlan {
    pub fn limit(&self, partition: u32) -> i64 {
        self.limits.as_ref().map_or(i64::MAX, |limits| limits.get(partition as usize).copied().unwrap_or(0))
    }
}
