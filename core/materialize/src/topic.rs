//! The `kafka` endpoint: running totals, reduced against local state and written to a compacted topic. Records, state
//! and progress commit together in the log's transaction.

use crate::field::Updates;
use crate::record::RecordForm;
use crate::shelf::Shelf;
use crate::sink::{Found, Row, Sink};
use derivant_catalog::{Collection, Format, Materialization, Plan};
use derivant_doc::{Value, partition_of};
use derivant_lambda::Fault;
use derivant_log::NewRecord;
use derivant_runtime::{Outbox, Outlet, OutputTopic, ShardContext, Task};
use derivant_schema::{Inference, Shape};
use derivant_state::{KeyedStore, Store};
use std::sync::Arc;

/// Formats other than JSON.
pub trait Encoders: Send + Sync {
    /// Called when a shard opens, and again when the inferred shape of the topic's records widens.
    fn encoder(&self, format: Format, topic: &str, shape: &Shape) -> Result<Box<dyn Encoder>, Fault>;
}

pub trait Encoder {
    /// Appends a record's value. An error is the cause of that record's fault.
    fn encode(&mut self, doc: Value<'_>, out: &mut Vec<u8>) -> Result<(), String>;
}

pub fn topic_task(plan: &Plan, materialization: &Arc<Materialization>, encoders: Arc<dyn Encoders>) -> Task {
    let outputs = materialization.bindings.iter().enumerate().map(|(index, binding)| {
        let updates = Updates::of(&materialization.endpoint, binding);
        let config: &[_] = match updates {
            Updates::Standard => &[("cleanup.policy", "compact")],
            Updates::Delta => &[("cleanup.policy", "delete"), ("retention.ms", "-1")],
            Updates::Append => &[],
        };
        OutputTopic {
            name: binding.resource.clone(),
            partitions: None,
            config: config.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            refuse_compacted: updates == Updates::Delta && binding.source.collection.read_schema.reduces(),
            feed: Some(index),
        }
    });
    let owned = materialization.clone();
    let open = move |shard: &ShardContext| Topics::open(&owned, shard, &encoders);
    Task { outputs: outputs.collect(), ..crate::task(plan, materialization, open) }
}

struct Topics {
    store: KeyedStore,
    topics: Vec<Topic>,
    encoders: Arc<dyn Encoders>,
    scratch: Vec<u8>,
}

struct Topic {
    outlet: Outlet,
    collection: Arc<Collection>,
    format: Format,
    shelf: Shelf,
    form: RecordForm,
    /// `None` writes JSON.
    encoder: Option<Box<dyn Encoder>>,
    /// Kept where an encoder needs a shape that no schema gives.
    inference: Option<Inference>,
}

impl Topics {
    fn open(spec: &Materialization, shard: &ShardContext, encoders: &Arc<dyn Encoders>) -> Result<Self, Fault> {
        let topics = spec.bindings.iter().enumerate().map(|(index, binding)| {
            let (collection, encoded) = (binding.source.collection.clone(), binding.format != Format::Json);
            let keeps = Updates::of(&spec.endpoint, binding) == Updates::Standard && collection.read_schema.reduces();
            let mut topic = Topic {
                outlet: shard.outlets[index].clone(),
                format: binding.format,
                shelf: Shelf::new(&binding.resource, shard.epochs[index], keeps),
                form: RecordForm::new(&spec.endpoint, binding),
                encoder: None,
                inference: (encoded && collection.infers).then(Inference::default),
                collection,
            };
            if encoded && topic.inference.is_none() {
                topic.make_encoder(&**encoders)?;
            }
            Ok(topic)
        });
        let topics = topics.collect::<Result<_, Fault>>()?;
        let store = KeyedStore::open(shard.dir.as_deref()).map_err(Fault::Stop)?;
        Ok(Self { store, topics, encoders: encoders.clone(), scratch: Vec::new() })
    }
}

impl Topic {
    fn make_encoder(&mut self, encoders: &dyn Encoders) -> Result<(), Fault> {
        let documents = self.collection.shape_with(self.inference.as_ref().map(Inference::shape).as_ref());
        self.encoder = Some(encoders.encoder(self.format, &self.outlet.topic, &self.form.shape(&documents))?);
        Ok(())
    }

    fn infer(&mut self, rows: &[Row<'_>], encoders: &dyn Encoders) -> Result<(), Fault> {
        let Some(inference) = &mut self.inference else { return Ok(()) };
        let widenings = rows.iter().filter(|row| !row.deleted && inference.widen(row.doc)).count();
        if widenings > 0 { self.make_encoder(encoders) } else { Ok(()) }
    }

    #[inline]
    fn encode(&mut self, row: &Row<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let record = self.form.apply(row);
        match &mut self.encoder {
            Some(encoder) => encoder.encode(record, out)?,
            None => record.write(out),
        }
        Ok(())
    }

    fn check_size(&self, size: usize) -> Result<(), String> {
        let Outlet { topic, max_record_bytes: most, .. } = &self.outlet;
        if size > *most {
            return Err(format!("the document is too large: {size} bytes, and topic `{topic}` takes at most {most}"));
        }
        Ok(())
    }
}

impl Sink for Topics {
    fn store(&mut self) -> Option<&mut dyn Store> {
        Some(&mut self.store)
    }

    fn start(&mut self) -> Result<(), Fault> {
        self.topics.iter_mut().try_for_each(|topic| topic.shelf.start(&mut self.store)).map_err(Fault::Stop)
    }

    fn load(&mut self, binding: usize, keys: &[(&[u8], Value<'_>)], found: Found<'_>) -> Result<(), Fault> {
        self.topics[binding].shelf.load(&mut self.store, keys.iter().map(|(key, _)| *key), found).map_err(Fault::Stop)
    }

    #[inline]
    fn admit(&mut self, binding: usize, row: &Row<'_>) -> Result<(), String> {
        let (topic, key) = (&mut self.topics[binding], row.key.map_or(0, <[u8]>::len));
        if row.deleted {
            return topic.check_size(key);
        }
        // An inferred shape widens to take whatever comes, so its present encoder is no judge.
        if topic.encoder.is_none() || topic.inference.is_some() {
            let record = topic.form.apply(row);
            let surely_fits = key + record.text_bound() <= topic.outlet.max_record_bytes;
            let size = if surely_fits { 0 } else { key + record.to_vec().len() };
            return topic.check_size(size);
        }
        self.scratch.clear();
        topic.encode(row, &mut self.scratch)?;
        topic.check_size(key + self.scratch.len())
    }

    fn max_bytes(&self, binding: usize) -> Option<usize> {
        // The other half is for the key, and for fields that are repeated under another name.
        Some(self.topics[binding].outlet.max_record_bytes / 2)
    }

    fn write(&mut self, rows: &[Vec<Row<'_>>], outbox: &mut Outbox) -> Result<(), Fault> {
        for (outlet, (topic, rows)) in self.topics.iter_mut().zip(rows).enumerate() {
            topic.shelf.sweep(&mut self.store).map_err(Fault::Stop)?;
            topic.infer(rows, &*self.encoders)?;
            for row in rows {
                topic.shelf.save(&mut self.store, row);
                let count = topic.outlet.partitions;
                let records =
                    outbox.records(outlet, row.key.map_or(row.partition % count, |key| partition_of(key, count)));
                if row.deleted {
                    records.push(NewRecord { key: row.key, ..NewRecord::default() });
                    continue;
                }
                let mut encoded = Ok(());
                let size = records.push_with(row.key, |bytes| encoded = topic.encode(row, bytes));
                encoded.and(topic.check_size(size)).map_err(|cause| Fault::Stop(anyhow::Error::msg(cause)))?;
            }
        }
        Ok(())
    }
}
