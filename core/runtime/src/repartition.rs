//! `shuffle: {repartition: true}`: an internal task copies a transform's source to a topic keyed by the shuffle key.
//!
//! Each copy is an envelope around the whole original: a version byte, then the partition, offset, timestamp and
//! header count as variable-length integers, then key, value and headers, each after its length plus one (0 is null).

use crate::{Feed, Outbox, Outlet, OutputTopic, Processor, Routing, ShardContext, Task, TaskKind, Work};
use anyhow::{Context, Result};
use derivant_doc::{Key, partition_of};
use derivant_lambda::{Fault, Input};
use derivant_log::{NewRecord, Record, Records};
use integer_encoding::VarInt;
use std::sync::Arc;

const VERSION: u8 = 1;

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

fn pack(record: Record<'_>, partition: u32, out: &mut Vec<u8>) {
    let number = |number: u64, out: &mut Vec<u8>| {
        let mut bytes = [0; 10];
        let length = number.encode_var(&mut bytes);
        out.extend_from_slice(&bytes[..length]);
    };
    out.push(VERSION);
    let numbers =
        [partition.into(), record.offset() as u64, record.timestamp() as u64, record.headers().count() as u64];
    numbers.into_iter().for_each(|value| number(value, out));
    let headers = record.headers().flat_map(|(name, value)| [Some(name), value]);
    for part in [record.key(), record.value()].into_iter().chain(headers) {
        number(part.map_or(0, |part| part.len() as u64 + 1), out);
        out.extend_from_slice(part.unwrap_or_default());
    }
}

struct Envelope<'a>(&'a [u8]);

impl<'a> Envelope<'a> {
    fn number(&mut self) -> Option<u64> {
        let (number, length) = u64::decode_var(self.0)?;
        self.0 = &self.0[length..];
        Some(number)
    }

    fn part(&mut self) -> Option<Option<&'a [u8]>> {
        match self.number()?.checked_sub(1) {
            None => Some(None),
            Some(length) => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    /// Appends the record, and returns its partition.
    fn unpack(&mut self, into: &mut Records) -> Option<u32> {
        self.0 = self.0.strip_prefix(&[VERSION])?;
        let (partition, offset, timestamp, headers) = (self.number()?, self.number()?, self.number()?, self.number()?);
        into.push(NewRecord {
            offset: offset as i64,
            timestamp: timestamp as i64,
            key: self.part()?,
            value: self.part()?,
        });
        for _ in 0..headers {
            into.push_header(self.part()??, self.part()?);
        }
        partition.try_into().ok()
    }
}

/// The originals, and the source partition of each.
pub(crate) fn unwrap(carriers: &Records) -> Result<(Records, Vec<u32>)> {
    let mut originals = Records::default();
    originals.reserve(carriers.len(), carriers.size());
    let partitions = carriers.iter().map(|carrier| {
        Envelope(carrier.value().unwrap_or_default()).unpack(&mut originals).with_context(|| {
            format!(
                "the record at offset {} of a repartition topic is not Derivant's, or is from a newer version",
                carrier.offset()
            )
        })
    });
    let partitions = partitions.collect::<Result<_>>()?;
    Ok((originals, partitions))
}

/// Envelopes one after another, for keeping records outside the log.
pub(crate) fn pack_all(records: &Records) -> Vec<u8> {
    let mut out = Vec::new();
    records.iter().for_each(|record| pack(record, 0, &mut out));
    out
}

pub(crate) fn unpack_all(packed: &[u8]) -> Result<Records> {
    let (mut envelopes, mut records) = (Envelope(packed), Records::default());
    while !envelopes.0.is_empty() {
        envelopes.unpack(&mut records).context("the dead letters in the destination's checkpoint are damaged")?;
    }
    Ok(records)
}
