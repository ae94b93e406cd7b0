//! A split's entries in the registry. One worker makes the attempt, and others that have the same catalog wait for it.
//!
//! The registry's lock cannot be held for that long, since any other update takes it away.

use super::{Inlet, Split};
use crate::admission::diff::Change;
use crate::admission::record::{AttemptRecord, Lineage, TaskRecord};
use crate::admission::topic_record::TopicRecord;
use crate::admission::topics::{Topics, Wanted};
use crate::admission::{apply, examine, refuse_changes};
use crate::stored::registry::{Registry, compacted};
use derivant_error::{Result, bail, ensure, transient};
use derivant_log::StampLimits;
use derivant_task::{Environment, Outlet, OutputTopic, TaskSpec};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// An attempt that writes nothing for this long is taken over. That is safe even if its worker lives.
const PATIENCE: Duration = Duration::from_secs(10);
/// It doubles each time that the worker did live. On slow brokers, workers would otherwise take a split from one another
/// for ever.
const MOST_DOUBLINGS: u32 = 5;
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// By internal topic, and then by partition: where the records of the old shards end.
pub(super) type Ends = BTreeMap<String, Vec<i64>>;

pub(super) struct Attempt<'a> {
    pub environment: &'a Environment,
    id: String,
    has_begun: AtomicBool,
    /// It is known to have been in the registry. One that lost the race to get there was not taken over.
    was_recorded: AtomicBool,
}

impl<'a> Attempt<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        let id = uuid::Uuid::new_v4().simple().to_string();
        Self { environment, id, has_begun: AtomicBool::new(false), was_recorded: AtomicBool::new(false) }
    }

    /// Whether it may ever have been in the registry.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    /// Gives nothing if another worker has done the splits, or has just begun them.
    pub fn begin<'s>(&self, specs: &'s [TaskSpec], topics: &mut Topics) -> Result<Vec<Split<'s>>> {
        let silent = self.wait_for_others(specs)?;
        Registry::update(self.environment, |registry| {
            let (changes, _) = examine(self.environment, registry, specs)?;
            refuse_changes(&changes)?;
            let splitting: Vec<_> = changes.iter().filter(|change| change.splits()).collect();
            let mut makers = splitting.iter().filter_map(|change| change.before.attempt.as_ref()?.id.as_ref());
            if splitting.is_empty() || makers.any(|id| *id != self.id && !silent.contains(id)) {
                return Ok(Vec::new());
            }
            registry.require_lock()?;
            self.has_begun.store(true, Ordering::Relaxed);
            let generations = splitting.iter().map(|change| self.record(registry, topics, change));
            let generations: Vec<_> = generations.collect::<Result<_>>()?;
            registry.save()?;
            self.was_recorded.store(true, Ordering::Relaxed);
            topics.delete_marked(registry)?;

            let mut splits = Vec::new();
            for (change, generation) in splitting.into_iter().zip(generations) {
                splits.push(self.plan(registry, topics, change, generation)?);
            }
            open_changelogs(registry, topics, &splits)?;
            apply::prepare(registry, topics, &changes)?;
            Ok(splits)
        })
    }

    /// Returns the ids of the attempts that have gone silent.
    fn wait_for_others(&self, specs: &[TaskSpec]) -> Result<BTreeSet<String>> {
        let Environment { log, clock, .. } = self.environment;
        let mut last_seen = None;
        let mut heard_at = clock.instant();
        loop {
            let registry = Registry::read(self.environment)?;
            let mut ids = BTreeSet::new();
            let mut changelogs = Vec::new();
            let mut patience = PATIENCE;
            for spec in specs {
                let record = TaskRecord::read(&registry, spec.name())?.unwrap_or_default();
                let Some(AttemptRecord { id: Some(id), generation, interruptions, .. }) = record.attempt else {
                    continue;
                };
                patience = patience.max(PATIENCE * (1u32 << interruptions.min(MOST_DOUBLINGS)));
                ids.insert(id);
                changelogs.push(self.environment.changelog(spec.name(), generation));
            }
            if ids.is_empty() {
                return Ok(ids);
            }
            if last_seen.is_none() {
                tracing::info!("waiting for the worker that has begun to add shards");
            }
            let details = log.inspect_all(&changelogs.iter().map(String::as_str).collect::<Vec<_>>())?;
            let ends: Vec<_> = details.iter().flatten().flat_map(|it| &it.bounds).map(|bounds| bounds.end).collect();
            let seen = Some((ids.clone(), ends));
            if seen != last_seen {
                (last_seen, heard_at) = (seen, clock.instant());
            } else if clock.instant() - heard_at > patience {
                return Ok(ids);
            }
            clock.sleep(LOOK_INTERVAL);
        }
    }

    /// Makes this the task's attempt, and returns the generation of the changelog that it fills.
    fn record(&self, registry: &mut Registry, topics: &Topics, change: &Change) -> Result<u64> {
        let task = change.spec.name();
        let mut record = TaskRecord::read(registry, task)?.unwrap_or_default();
        let generation = record.last_generation() + 1;
        let attempt = record.attempt.get_or_insert_default();
        if attempt.id.as_ref() != Some(&self.id) {
            if attempt.generation > record.generation {
                delete_changelog(registry, topics, task, attempt.generation)?;
            }
            (attempt.id, attempt.generation) = (Some(self.id.clone()), generation);
        }
        let generation = attempt.generation;
        record.write(registry, task)?;
        Ok(generation)
    }

    fn plan<'s>(
        &self,
        registry: &Registry,
        topics: &Topics,
        change: &Change<'s>,
        generation: u64,
    ) -> Result<Split<'s>> {
        let (spec, log) = (change.spec, &self.environment.log);
        let (from, to) = (change.before.shards, change.after.shards);
        let changelog = self.environment.changelog(spec.name(), generation);
        let mut inlets = Vec::new();
        for (index, feed) in spec.feeds.iter().enumerate().filter(|(_, feed)| feed.is_internal()) {
            let Some(topic) = topics.current(registry, feed.topic())?.filter(|it| it.partitions % to != 0) else {
                continue;
            };
            let policy = log.policy(feed.topic())?;
            let outlet = Outlet {
                topic: feed.topic().into(),
                topic_id: topic.id,
                partitions: topic.partitions * (to / from),
                max_record_bytes: policy.max_record_bytes,
                stamps: StampLimits::of(&policy),
            };
            let epoch = change.before.feeds.get(&feed.name).unwrap_or(&change.after.feeds[&feed.name]).epoch();
            inlets.push(Inlet { feed: index, epoch, old_partitions: topic.partitions, outlet });
        }
        let old_changelog = change.old_changelog.clone();
        Ok(Split { spec, from, to, old_changelog, generation, changelog, inlets, reset_hint: change.reset_hint() })
    }

    /// The task's record, and apart from it the attempt's. It fails if another attempt, or a reset, has come since.
    fn current(&self, registry: &Registry, split: &Split) -> Result<(TaskRecord, AttemptRecord)> {
        let mut record = TaskRecord::read(registry, split.spec.name())?.unwrap_or_default();
        match record.attempt.take().filter(|attempt| attempt.id.as_ref() == Some(&self.id)) {
            Some(attempt) => Ok((record, attempt)),
            None => Err(transient!("another worker has taken over the change of `{}`", split.spec.public_name())),
        }
    }

    pub fn ensure_current(&self, split: &Split) -> Result<()> {
        self.current(&Registry::read(self.environment)?, split).map(drop)
    }

    /// Call it once the old shards are sealed. Attempts add to these topics, so the first one's answer is kept.
    pub fn fix_ends(&self, splits: &[Split]) -> Result<Ends> {
        if splits.iter().all(|split| split.inlets.is_empty()) {
            return Ok(Ends::new());
        }
        Registry::update(self.environment, |registry| {
            let mut all = Ends::new();
            for split in splits {
                let (record, mut attempt) = self.current(registry, split)?;
                for Inlet { outlet, .. } in &split.inlets {
                    let bounds = self.environment.log.bounds(&outlet.topic)?;
                    let ends = attempt.ends.entry(format!("{} {}", outlet.topic, outlet.topic_id));
                    let ends = ends.or_insert_with(|| bounds.iter().map(|bounds| bounds.end).collect());
                    all.insert(outlet.topic.clone(), ends.clone());
                }
                TaskRecord { attempt: Some(attempt), ..record }.write(registry, split.spec.name())?;
            }
            Ok(all)
        })
    }

    /// Switches all of the tasks to their new changelogs at once.
    pub fn finish(&self, splits: &[Split], topics: &Topics) -> Result<()> {
        Registry::update(self.environment, |registry| {
            for split in splits {
                let task = split.spec.name();
                // The reply to an earlier try may have been lost.
                if TaskRecord::read(registry, task)?.is_some_and(|record| record.generation == split.generation) {
                    continue;
                }
                let (mut record, _) = self.current(registry, split)?;
                delete_changelog(registry, topics, task, record.generation)?;
                record.topics.remove(&split.old_changelog);
                record.topics.insert(split.changelog.clone());
                let first = Lineage { generation: record.generation, counts: Vec::new() };
                record.lineage.get_or_insert(first).counts.push(split.from);
                (record.generation, record.shards) = (split.generation, split.to);
                record.write(registry, task)?;
                for Inlet { outlet, .. } in &split.inlets {
                    let topic = TopicRecord::read(registry, &outlet.topic)?.filter(|topic| topic.id == outlet.topic_id);
                    let topic = topic.ok_or_else(|| transient!("topic `{}` has been made anew", outlet.topic))?;
                    TopicRecord { partitions: outlet.partitions, ..topic }.write(registry, &outlet.topic)?;
                }
            }
            Ok(())
        })
    }

    /// Deletes what it has copied, and lets the next attempt begin at once. One that took over from it gets more time.
    pub fn give_up(&self, specs: &[TaskSpec], topics: &mut Topics) -> Result<()> {
        Registry::update(self.environment, |registry| {
            for task in specs.iter().map(TaskSpec::name) {
                let mut record = TaskRecord::read(registry, task)?.unwrap_or_default();
                let Some(attempt) = record.attempt.as_mut().filter(|it| it.id.is_some()) else { continue };
                if attempt.id.as_ref() == Some(&self.id) {
                    attempt.id = None;
                    delete_changelog(registry, topics, task, attempt.generation)?;
                } else if self.was_recorded.load(Ordering::Relaxed) {
                    attempt.interruptions += 1;
                }
                record.write(registry, task)?;
            }
            topics.delete_marked(registry)
        })
    }
}

/// Opens the old changelogs, and creates and claims the new ones.
fn open_changelogs(registry: &mut Registry, topics: &mut Topics, splits: &[Split]) -> Result<()> {
    let mut wanted = Vec::new();
    for split in splits {
        for (name, default_partitions) in [(&split.old_changelog, split.from), (&split.changelog, split.to)] {
            let topic = OutputTopic { name: name.clone(), config: compacted(), ..OutputTopic::default() };
            wanted.push(Wanted { topic, default_partitions });
        }
    }
    topics.open_all(registry, &wanted.iter().collect::<Vec<_>>())?;
    for Split { spec, to, changelog, .. } in splits {
        let bounds = topics.environment.log.bounds(changelog)?;
        ensure!(
            bounds.len() == *to as usize && bounds.iter().all(|bounds| bounds.end == 0),
            "topic `{changelog}` must be empty and have {to} partitions, to be the changelog of `{}`",
            spec.name()
        );
    }
    let claims: Vec<_> = splits.iter().map(|split| (&*split.changelog, split.spec.name())).collect();
    if let Some((_, refusal)) = topics.claim(registry, &claims)? {
        bail!("{refusal}");
    }
    Ok(())
}

/// One that the user made stays.
fn delete_changelog(registry: &mut Registry, topics: &Topics, task: &str, generation: u64) -> Result<()> {
    let name = topics.environment.changelog(task, generation);
    if topics.current(registry, &name)?.is_some_and(|topic| topic.created) {
        topics.mark_for_deletion(registry, &name)?;
    }
    Ok(())
}
