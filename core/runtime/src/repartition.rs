//! `shuffle: {repartition: true}`: an internal task copies a transform's source to a topic keyed by the shuffle key.

use crate::envelope::pack;
use crate::{Feed, Outbox, Outlet, OutputTopic, Processor, Routing, ShardContext, Task, TaskKind, Work};
use derivant_doc::{Key, partition_of};
use derivant_lambda::{Fault, Input};
use std::sync::Arc;

/// The task that repartitions a transform's source, and the topic that it fills.
pub fn repartition_names(namespace: &str, derivation: &str, transform: &str) -> (String, String) {
    let task = format!("{derivation}/{transform}/repartition");
    let topic = format!("{namespace}.{}", derivant_catalog::topic_name(&task));
    (task, topic)
}

/// Makes `parent`'s feed read from a repartition topic, and returns the task that fills it.
pub(crate) fn insert(parent: &mut Task, feed: usize, namespace: &str) -> Option<Task> {
    let original = &parent.feeds[feed];
    let Routing::Key(key) = &original.routing else { return None };
    let (name, topic) = repartition_names(namespace, parent.name(), &original.name);
    let kind = TaskKind::Repartition { parent: parent.name().into() };
    let mut task = Task::new(kind, &parent.settings, Arc::new(Copy(key.clone())));
    task.settings.name = name;
    task.resets = parent.resets.clone();
    task.feeds.push(Feed::new(&original.name, &original.source, Routing::Any));
    // It is trimmed as it is read, so nothing may expire unread.
    let config = [("retention.ms".into(), "-1".into()), ("segment.bytes".into(), "67108864".into())].into();
    task.outputs.push(OutputTopic { name: topic.clone(), config, feed: Some(0), ..OutputTopic::default() });
    parent.feeds[feed].via = Some(topic);
    Some(task)
}

struct Copy(Key);

impl Work for Copy {
    fn open(&self, shard: &ShardContext) -> Result<Box<dyn Processor>, Fault> {
        Ok(Box::new(Copier { key: self.0.clone(), outlet: shard.outlets[0].clone(), bytes: Vec::new() }))
    }
}

struct Copier {
    key: Key,
    outlet: Outlet,
    bytes: Vec<u8>,
}

impl Processor for Copier {
    fn process(&mut self, inputs: &[Input<'_>], outbox: &mut Outbox) -> Result<usize, Fault> {
        for (index, input) in inputs.iter().enumerate() {
            let refuse = |cause: &str| Fault::Record { input: index, cause: cause.into() };
            if input.record.value().is_none() && self.key.0.iter().any(|part| part.pointer.find(input.doc).is_none()) {
                return Err(refuse("the record is a tombstone, and its key lacks the shuffle key"));
            }
            self.bytes.clear();
            self.key.write(input.doc, &mut self.bytes);
            let records = outbox.records(0, partition_of(&self.bytes, self.outlet.partitions));
            let size = records.push_with(Some(&self.bytes), |out| pack(input.record, input.partition, out));
            if size > self.outlet.max_record_bytes {
                records.truncate(records.len() - 1);
                return Err(refuse("the record is too large for the repartition topic"));
            }
        }
        Ok(inputs.len())
    }

    fn finish(&mut self, _: &mut Outbox) -> Result<(), Fault> {
        Ok(())
    }
}
