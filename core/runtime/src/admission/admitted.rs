//! A task that may run: its topics exist and are its own, and its set-up agrees with what the log holds.

use super::diff::Change;
use super::record::Lineage;
use super::topics::Topics;
use crate::reader::{FeedPlan, Pruning, ReadPlan};
use crate::shard::Goals;
use crate::shard::RequestBoard;
use crate::stored::registry::Registry;
use crate::stored::requests::Requests;
use derivant_catalog::Writer;
use derivant_error::Result;
use derivant_task::{Environment, Feed, Outlet, Routing, Task, TaskSpec, Work};
use std::sync::{Arc, OnceLock};

pub(crate) struct Admitted {
    pub task: TaskSpec,
    pub work: Work,
    pub reading: ReadPlan,
    pub changelog: String,
    pub changelog_id: String,
    pub outlets: Vec<Outlet>,
    /// Set if its catalog calls for them. A skipped record is one in any task.
    pub dead_letters: Option<Outlet>,
    pub salt: Vec<u8>,
    /// A task that goes by event time reads its results.
    pub needs_exact_times: bool,
    /// It takes documents in time order, or has since its last reset.
    pub may_hold_documents: bool,
    /// For the tables that it is rebuilding.
    pub goals: Goals,
    /// Set if it has been split since its last reset.
    pub lineage: Option<Lineage>,
    pub requests: RequestBoard,
    claimed_dead_letters: OnceLock<Outlet>,
}

pub(super) struct OpenTopics {
    pub changelog: Outlet,
    pub outlets: Vec<Outlet>,
    pub dead_letters: Option<Outlet>,
}

impl Admitted {
    pub(super) fn new(
        registry: &mut Registry,
        topics: &Topics,
        task: &Task,
        change: &Change,
        opened: OpenTopics,
    ) -> Result<Self> {
        let spec = &task.spec;
        let record = &change.after;
        let mut feeds = Vec::new();
        for feed in &spec.feeds {
            let stored = &record.feeds[&feed.name];
            let is_partitioned = matches!(feed.routing, Routing::Any)
                || feed.via.is_some()
                || is_aligned(registry, topics, feed, record.shards)?;
            feeds.push(FeedPlan {
                feed: feed.clone(),
                every_partition: !is_partitioned,
                epoch: stored.epoch(),
                start: stored.start.clone().filter(|_| feed.via.is_none()),
                limits: None,
                // A document that waits in the state may be given to a later lambda, which reads more of it.
                pruning: Pruning::of(feed).filter(|_| !record.may_hold_documents).map(Arc::new),
            });
        }
        let shared_salt = registry.salt()?;
        Ok(Self {
            task: spec.clone(),
            work: task.work.clone(),
            salt: spec.settings.redact_salt.clone().unwrap_or_else(|| shared_salt.clone()),
            reading: ReadPlan {
                name: spec.public_name().into(),
                noun: spec.kind.feed_noun(),
                shards: record.shards,
                on_error: spec.settings.on_error,
                salt: shared_salt,
                feeds,
                shufflers: task.shufflers.clone(),
                time: None,
            },
            changelog: opened.changelog.topic,
            changelog_id: opened.changelog.topic_id,
            outlets: opened.outlets,
            dead_letters: opened.dead_letters,
            needs_exact_times: change.timed_readers.are_any,
            may_hold_documents: record.may_hold_documents,
            goals: Goals::default(),
            lineage: record.lineage.clone(),
            requests: RequestBoard::new(Requests::read(registry, spec.public_name())?),
            claimed_dead_letters: OnceLock::new(),
        })
    }

    pub fn shards(&self) -> u32 {
        self.reading.shards
    }

    /// The task as it was given, to admit it again.
    pub fn runnable(&self) -> Task {
        Task { spec: self.task.clone(), work: self.work.clone(), shufflers: self.reading.shufflers.clone() }
    }

    /// Call it before writing a dead letter. That topic's name has no namespace in it, so it is claimed only at its
    /// first use: like-named tasks of two namespaces can run side by side until both need it.
    pub fn claim_dead_letters(&self, environment: &Environment) -> Result<&Outlet> {
        if let Some(outlet) = self.claimed_dead_letters.get() {
            return Ok(outlet);
        }
        let outlet = super::claim_dead_letters(environment, &self.task, self.dead_letters.as_ref())?;
        Ok(self.claimed_dead_letters.get_or_init(|| outlet))
    }
}

/// Whether each partition of the source holds the keys of one shard only.
fn is_aligned(registry: &Registry, topics: &Topics, feed: &Feed, shards: u32) -> Result<bool> {
    let source = &feed.source.collection;
    let is_by_own_key = matches!(&feed.routing, Routing::Key(key) if source.key.as_ref() == Some(key));
    if !is_by_own_key || source.writer != Writer::Derivation {
        return Ok(false);
    }
    let topic = topics.current(registry, feed.topic())?;
    Ok(topic.is_some_and(|topic| topic.created && topic.partitions % shards == 0))
}
