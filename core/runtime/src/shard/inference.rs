//! The schemas that a shard infers from the documents that pass through it.

use super::setup::ShardSetup;
use crate::reader::{Extent, ReadPlan};
use crate::stored::inferred::{SchemaEntry, Schemas};
use derivant_catalog::Collection;
use derivant_doc::Value;
use derivant_error::Result;
use derivant_log::Records;
use derivant_task::{Environment, InferredSchema, Outbox, TaskKind};

pub(super) struct Inferences {
    /// By feed.
    sources: Vec<Option<(SchemaEntry, InferredSchema)>>,
    /// Where the schema of its own collection is kept. The outbox widens that one.
    output: Option<SchemaEntry>,
    /// A materialization's fields come from what it reads. No other task's results depend on its sources' schemas.
    needs_every_field: bool,
}

impl Inferences {
    /// Starts from what all shards have inferred so far.
    pub fn resume(setup: &ShardSetup, outbox: &mut Outbox) -> Result<Self> {
        let environment = &setup.environment;
        let task = &setup.admitted.task;
        let mut inferences = Self {
            sources: task.feeds.iter().map(|_| None).collect(),
            output: None,
            needs_every_field: task.kind == TaskKind::Materialization,
        };
        if task.infers.is_none() && task.feeds.iter().all(|feed| feed.inferred_source().is_none()) {
            return Ok(inferences);
        }
        let schemas = Schemas::read(environment, true)?;
        let resume = |collection: &Collection, feed_name: &str| {
            SchemaEntry::resume(environment, &schemas, collection, &format!("{} {feed_name}", setup.label()))
        };
        for (feed, source) in task.feeds.iter().zip(&mut inferences.sources) {
            *source = feed.inferred_source().map(|collection| resume(collection, &feed.name)).transpose()?;
        }
        if let Some(collection) = &task.infers {
            let (entry, inferred) = resume(collection, "")?;
            inferences.output = Some(entry);
            outbox.inferred = Some(inferred);
        }
        Ok(inferences)
    }

    #[inline]
    pub fn widen_source(&mut self, feed: usize, doc: Value<'_>, extent: Extent, is_behind: bool) {
        let Some((_, inferred)) = &mut self.sources[feed] else { return };
        match extent {
            Extent::Whole if is_behind && !self.needs_every_field => inferred.sample(doc),
            Extent::Whole | Extent::Sample => inferred.widen(doc),
            Extent::Pruned => {}
        }
    }

    /// Lets the readers prune a source for as long as a sample of it is enough.
    pub fn switch_pruning(&self, reading: &ReadPlan, is_behind: bool) {
        for (source, feed) in self.sources.iter().zip(&reading.feeds) {
            if let (Some((_, inferred)), Some(pruning)) = (source, &feed.pruning) {
                pruning.switch(is_behind && inferred.is_settled());
            }
        }
    }

    /// A record for each schema that has widened since the last call.
    pub fn take_news(&mut self, environment: &Environment, outbox: &mut Outbox) -> Result<Records> {
        let mut records = Records::default();
        for (entry, inferred) in self.sources.iter_mut().flatten() {
            entry.save(environment, inferred, &mut records)?;
        }
        if let (Some(entry), Some(inferred)) = (&self.output, &mut outbox.inferred) {
            entry.save(environment, inferred, &mut records)?;
        }
        Ok(records)
    }
}
