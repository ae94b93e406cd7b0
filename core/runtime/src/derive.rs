//! A derivation as a task: lambda, validate, reduce, publish.

use crate::{
    Feed, Outbox, OutputTopic, Placement, Processor, Publisher, Redo, Routing, ShardContext, Task, TaskKind, Work,
};
use crate::{describe_key, repartition, upstream_resets};
use anyhow::anyhow;
use derivant_catalog::{Collection, Derivation, Diagnostics, Plan, Shuffle, Transform};
use derivant_doc::Value;
use derivant_lambda::{Fault, Input, Instance, Outputs, Program, ShardSpec};
use derivant_schema::Combiner;
use derivant_state::Store;
use std::sync::Arc;

const COMBINER_BYTES: usize = 4 << 20;

/// The transform, if any, whose state would be split at random among several shards.
fn unshuffled_state<'a>(derivation: &'a Derivation, program: &dyn Program) -> Option<&'a Transform> {
    let is_unshuffled = |transform: &Transform| matches!(transform.shuffle, Shuffle::Any) && !transform.read_only;
    let mut transforms = derivation.transforms.iter().enumerate();
    transforms
        .find(|(index, transform)| is_unshuffled(transform) && program.is_stateful(*index))
        .map(|(_, transform)| transform)
}

/// Says how to scale a derivation that has to run as one shard.
pub fn warn_of_unshuffled_state(derivation: &Derivation, program: &dyn Program, diagnostics: &mut Diagnostics) {
    if let Some(transform) = unshuffled_state(derivation, program).filter(|_| derivation.task.shards != Some(1)) {
        diagnostics.warn(
            &transform.span,
            format!("`{}` runs as one shard, because transform `{}` is stateful under `shuffle: any`", derivation.task.name, transform.name),
            "to scale it, use `shuffle: {key: [...]}` with the key that its state is kept by; or say `shards: {count: 1}`",
        );
    }
}

/// The derivation's task, followed by those that repartition its sources. `spec` gives its shards' previewed state.
pub fn derivation_tasks(
    plan: &Plan,
    derivation: &Derivation,
    program: Arc<dyn Program>,
    namespace: &str,
    spec: ShardSpec,
) -> Vec<Task> {
    let collection = &derivation.collection;
    let work = Derive { collection: collection.clone(), program: program.clone(), spec };
    let mut task = Task::new(TaskKind::Derivation, &derivation.task, Arc::new(work));
    task.shards = unshuffled_state(derivation, &*program).map_or(task.shards, |_| Some(1));
    task.outputs.push(OutputTopic::of(collection));
    task.resets.extend(upstream_resets(plan, collection));
    task.fixed.insert("key".into(), collection.key.as_ref().map_or("absent".into(), describe_key));
    task.fixed.insert("topic".into(), format!("`{}`", collection.topic.name));
    task.counts_twice = collection.read_schema.counts_twice()
        || collection.write_schema.counts_twice()
        || (0..derivation.transforms.len()).any(|transform| program.is_stateful(transform));
    task.infers = collection.infers.then(|| collection.clone());
    for (index, transform) in derivation.transforms.iter().enumerate() {
        let program = program.clone();
        let routing = match &transform.shuffle {
            Shuffle::Any => Routing::Any,
            Shuffle::Key(key) => Routing::Key(key.clone()),
            Shuffle::Lambda(code) => {
                Routing::Lambda { text: code.text.clone(), make: Arc::new(move || program.shuffler(index)) }
            }
        };
        task.feeds.push(Feed { delay: transform.read_delay, ..Feed::new(&transform.name, &transform.source, routing) });
    }
    let repartitioned = derivation.transforms.iter().enumerate().filter(|(_, transform)| transform.repartition);
    let copiers: Vec<_> =
        repartitioned.filter_map(|(index, _)| repartition::insert(&mut task, index, namespace)).collect();
    [task].into_iter().chain(copiers).collect()
}

struct Derive {
    collection: Arc<Collection>,
    program: Arc<dyn Program>,
    spec: ShardSpec,
}

impl Work for Derive {
    fn open(&self, shard: &ShardContext) -> Result<Box<dyn Processor>, Fault> {
        let spec = ShardSpec { index: shard.index, count: shard.count, dir: shard.dir.clone(), ..self.spec.clone() };
        let mut combiner = Combiner::new(self.collection.write_schema.clone());
        combiner.set_max_bytes(shard.outlets[0].max_record_bytes / 2);
        let publisher = Publisher::new(&self.collection, &shard.outlets, 0, &shard.salt);
        Ok(Box::new(Deriver {
            instance: self.program.open(&spec)?,
            outputs: Outputs::default(),
            results: Results {
                collection: self.collection.clone(),
                publisher,
                combiner,
                key: Vec::new(),
                shard: shard.index,
            },
            careful: shard.careful,
            stride: usize::MAX,
        }))
    }
}

struct Deriver {
    instance: Box<dyn Instance>,
    outputs: Outputs,
    results: Results,
    /// Marks a savepoint before each call.
    careful: bool,
    /// Inputs per call. It shrinks at a failure and doubles after it, so that the work thrown away stays in proportion.
    stride: usize,
}

impl Deriver {
    /// Runs the lambdas and checks what they gave. Returns how many inputs are good, and why the next one is not.
    fn attempt(&mut self, inputs: &[Input<'_>]) -> Result<(usize, Option<String>), Fault> {
        self.outputs.clear();
        let (good, cause) = match self.instance.process(inputs, &mut self.outputs) {
            Ok(taken) => (taken, None),
            Err(Fault::Record { input, cause }) => (input, Some(cause)),
            Err(fault) => return Err(fault),
        };
        for (input, doc) in self.outputs.iter().take_while(|(input, _)| *input < good) {
            if let Err(cause) = self.results.publisher.check(doc, inputs[input].record.key()) {
                return Ok((input, Some(format!("in the lambda's output, {cause}"))));
            }
        }
        Ok((good, cause))
    }

    /// Publishes what a class gave in `flush`, which no one record caused.
    fn publish_flushed(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        let placement = Placement { key: None, partition: self.results.shard };
        for (_, doc) in self.outputs.iter() {
            self.results
                .publisher
                .check(doc, None)
                .map_err(|cause| Fault::Stop(anyhow!("in the output of `flush`, {cause}")))?;
            self.results.add(doc, placement, outbox)?;
        }
        Ok(())
    }
}

/// A failure outside `process` is no one record's.
fn blameless(fault: Fault) -> Fault {
    match fault {
        Fault::Record { cause, .. } => Fault::Stop(anyhow::Error::msg(cause)),
        fault => fault,
    }
}

impl Processor for Deriver {
    fn store(&mut self) -> Option<&mut dyn Store> {
        self.instance.store()
    }

    fn start(&mut self) -> Result<(), Fault> {
        self.instance.start()
    }

    fn process(&mut self, inputs: &[Input<'_>], outbox: &mut Outbox) -> Result<usize, Fault> {
        loop {
            if let Some(undo) = self.instance.undo().filter(|_| self.careful) {
                self.outputs.clear();
                undo.mark(&mut self.outputs).map_err(blameless)?;
                self.publish_flushed(outbox)?;
            }
            let (good, cause) = self.attempt(&inputs[..inputs.len().min(self.stride)])?;
            self.stride = if cause.is_some() { good.max(1) } else { self.stride.saturating_mul(2) };
            if let Some(undo) = self.instance.undo().filter(|_| cause.is_some()) {
                if !self.careful {
                    return Err(Fault::Retry(Redo.into()));
                }
                undo.revert().map_err(blameless)?;
                if good > 0 {
                    continue;
                }
            }
            for (input, doc) in self.outputs.iter().take_while(|(input, _)| *input < good) {
                self.results.add(
                    doc,
                    Placement { key: inputs[input].record.key(), partition: inputs[input].partition },
                    outbox,
                )?;
            }
            return cause.map_or(Ok(good), |cause| Err(Fault::Record { input: good, cause }));
        }
    }

    fn is_full(&self) -> bool {
        self.results.combiner.size() > COMBINER_BYTES
    }

    fn rest(&mut self) {
        self.outputs = Outputs::default();
        self.results.combiner.shrink();
        self.instance.rest();
    }

    fn finish(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        self.outputs.clear();
        self.instance.flush(&mut self.outputs).map_err(blameless)?;
        self.publish_flushed(outbox)?;
        self.results.drain(outbox)
    }
}

/// Valid outputs on their way to the outbox: at once if the collection has no key, and otherwise by the combiner.
struct Results {
    collection: Arc<Collection>,
    publisher: Publisher,
    combiner: Combiner,
    key: Vec<u8>,
    shard: u32,
}

impl Results {
    #[inline]
    fn add(&mut self, doc: Value<'_>, unkeyed: Placement<'_>, outbox: &mut Outbox) -> Result<(), Fault> {
        let Some(key) = &self.collection.key else {
            return self
                .publisher
                .write(doc, unkeyed, outbox)
                .map_err(|cause| Fault::Stop(anyhow!("once redacted, {cause}")));
        };
        self.key.clear();
        key.write(doc, &mut self.key);
        self.combiner.add(&self.key, doc);
        Ok(())
    }

    fn drain(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        self.combiner.drain(|key, doc, combined| {
            let checked = if combined { self.publisher.check(doc, None) } else { Ok(()) };
            checked
                .and_then(|()| self.publisher.write(doc, Placement { key: Some(key), partition: 0 }, outbox))
                .map_err(|cause| {
                    Fault::Stop(anyhow!("in the reduced document for key `{}`, {cause}", String::from_utf8_lossy(key)))
                })
        })
    }
}
