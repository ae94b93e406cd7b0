//! A materialization as a task of the runtime.

use crate::field::{Updates, group_key};
use crate::processor::Materializer;
use crate::sink::Sink;
use derivant_catalog::{Binding, Materialization, Plan};
use derivant_lambda::Fault;
use derivant_runtime::{Feed, Processor, Routing, ShardContext, Task, TaskKind, Work, upstream_resets};
use std::sync::Arc;

struct Sinks<F> {
    materialization: Arc<Materialization>,
    open: F,
}

impl<S: Sink + 'static, F: Fn(&ShardContext) -> Result<S, Fault> + Send + Sync> Work for Sinks<F> {
    fn open(&self, shard: &ShardContext) -> Result<Box<dyn Processor>, Fault> {
        Ok(Box::new(Materializer::new(&self.materialization, (self.open)(shard)?, shard)))
    }
}

/// A task with a feed for each binding, whose shards write to the sinks that `open` gives.
pub fn task<S: Sink + 'static>(
    plan: &Plan,
    materialization: &Arc<Materialization>,
    open: impl Fn(&ShardContext) -> Result<S, Fault> + Send + Sync + 'static,
) -> Task {
    let feeds = materialization.bindings.iter().map(|binding| {
        let collection = &binding.source.collection;
        let standard = Updates::of(&materialization.endpoint, binding) == Updates::Standard;
        // Routing cannot change under a task, and a delta binding's `groupBy` can.
        let key = if standard { group_key(binding) } else { collection.key.clone() };
        Feed {
            resets: upstream_resets(plan, collection),
            needs_history: standard && collection.read_schema.reduces(),
            ..Feed::new(&binding_name(binding), &binding.source, key.map_or(Routing::Any, Routing::Key))
        }
    });
    let work = Arc::new(Sinks { materialization: materialization.clone(), open });
    Task { feeds: feeds.collect(), ..Task::new(TaskKind::Materialization, &materialization.task, work) }
}

/// A binding goes by its topic, table or file.
pub fn binding_name(binding: &Binding) -> String {
    match &binding.namespace {
        Some(namespace) => format!("{namespace}.{}", binding.resource),
        None => binding.resource.clone(),
    }
}
