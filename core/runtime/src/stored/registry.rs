//! The namespace's few shared facts, in one compacted topic: which topics Derivant made, how each task was set up,
//! and the salt.
//!
//! All writers use one transactional id. A writer that fences the others, reads to the end and then commits has
//! therefore changed exactly what it read.

use derivant_error::{Backoff, Context, Error, Result, bail, refuse_newer_format};
use derivant_log::{NewRecord, NewTopic, Producer, Records, scan};
use derivant_task::Environment;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

const TOPIC: &str = "registry";
/// The first byte of every value.
const VERSION: u8 = 1;
pub(crate) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Seven days. A store that has been away for less than half of this has missed no tombstone.
pub(crate) const TOMBSTONE_RETENTION_MS: i64 = 604_800_000;

pub struct Registry {
    topic: String,
    entries: BTreeMap<String, Vec<u8>>,
    /// The entries as they were read or last saved.
    saved: BTreeMap<String, Vec<u8>>,
    unsaved: Records,
    writer: Option<Box<dyn Producer>>,
}

/// Ends the first try of an update, which holds no lock, once it turns out to change something.
const UNLOCKED: Error = Error::Fenced;

impl Registry {
    /// A view to read from. It creates and commits nothing.
    pub fn read(environment: &Environment) -> Result<Self> {
        Self::read_topic(environment, TOPIC)
    }

    pub(crate) fn topic_name(environment: &Environment) -> String {
        environment.internal(TOPIC)
    }

    /// As [`Registry::read`], for another internal topic that is kept in the same way.
    pub fn read_topic(environment: &Environment, name: &str) -> Result<Self> {
        Self::load(environment, environment.internal(name), false)
    }

    /// Runs `change`, perhaps several times, until what it put is saved with no other change in between.
    pub fn update<T>(environment: &Environment, change: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        Self::update_topic(environment, TOPIC, change)
    }

    pub fn update_topic<T>(
        environment: &Environment,
        name: &str,
        mut change: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut locked = false;
        let mut backoff = Backoff::default();
        loop {
            let outcome = (if locked {
                Self::load_locked(environment, environment.internal(name))
            } else {
                Self::read_topic(environment, name)
            })
            .and_then(|registry| registry.try_change(environment, &mut change));
            match outcome {
                Err(Error::Fenced) if !locked => locked = true,
                Err(error) if error.is_transient() && backoff.tries() < 8 => {
                    environment.clock.sleep(backoff.next_wait())
                }
                outcome => return outcome,
            }
        }
    }

    fn try_change<T>(mut self, environment: &Environment, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match change(&mut self) {
            Ok(outcome) => self.save().map(|()| outcome),
            Err(error @ Error::Permanent(_)) if self.is_outdated(environment)? => Err(error.into_transient()),
            Err(error) => Err(error),
        }
    }

    /// Whether another writer has changed it since it was read. A refusal may then be wrong, since it held old entries
    /// against topics that are newer than they.
    pub(crate) fn is_outdated(&self, environment: &Environment) -> Result<bool> {
        Ok(Self::load(environment, self.topic.clone(), true)?.saved != self.saved)
    }

    fn load_locked(environment: &Environment, topic: String) -> Result<Self> {
        environment.log.create(&NewTopic { name: topic.clone(), partitions: 1, config: compacted() })?;
        if let Some(limit) = environment.log.policy(&topic)?.retention_limit() {
            bail!(
                "topic `{topic}` has `{limit}`, so Kafka would delete records that are still needed\n  hint: give the \
                 topic `cleanup.policy=compact`"
            );
        }
        let writer = environment.log.producer(&topic, TRANSACTION_TIMEOUT)?;
        Ok(Self { writer: Some(writer), ..Self::load(environment, topic, true)? })
    }

    fn load(environment: &Environment, topic: String, wait: bool) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for (name, value) in read_compacted(environment, &topic, wait)? {
            let (&version, json) = value.split_first().with_context(|| format!("topic `{topic}` is damaged"))?;
            refuse_newer_format(format_args!("topic `{topic}`"), version, VERSION)?;
            entries.insert(name, json.to_vec());
        }
        Ok(Self { topic, saved: entries.clone(), entries, unsaved: Records::default(), writer: None })
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let entry = self.entries.get(name).map(|json| serde_json::from_slice(json)).transpose();
        entry.with_context(|| format!("entry `{name}` of topic `{}` is damaged", self.topic))
    }

    pub fn names(&self, prefix: &str) -> impl Iterator<Item = &str> {
        self.entries.keys().filter(move |name| name.starts_with(prefix)).map(String::as_str)
    }

    pub fn put<T: Serialize>(&mut self, name: &str, value: &T) -> Result<()> {
        let json = serde_json::to_vec(value)?;
        if self.entries.get(name) != Some(&json) {
            self.unsaved.push_with(Some(name.as_bytes()), |bytes| bytes.extend([VERSION].iter().chain(&json)));
            self.entries.insert(name.into(), json);
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        if self.entries.remove(name).is_some() {
            self.unsaved.push(NewRecord { key: Some(name.as_bytes()), ..NewRecord::default() });
        }
    }

    /// Call it before doing anything outside the registry that depends on what was read.
    pub(crate) fn require_lock(&self) -> Result<()> {
        self.writer.as_ref().map(drop).ok_or(UNLOCKED)
    }

    /// Commits what was put so far. The update may go on.
    pub(crate) fn save(&mut self) -> Result<()> {
        self.save_with("", &Records::default())
    }

    /// As [`Registry::save`], with records for another one-partition topic in the same transaction.
    pub(crate) fn save_with(&mut self, topic: &str, records: &Records) -> Result<()> {
        if self.unsaved.is_empty() && records.is_empty() {
            return Ok(());
        }
        let writer = self.writer.as_mut().ok_or(UNLOCKED)?;
        for (topic, records) in [(&*self.topic, &self.unsaved), (topic, records)] {
            if !records.is_empty() {
                writer.send(topic, 0, records)?;
            }
        }
        if !writer.commit()?.reusable {
            self.writer = None;
        }
        self.unsaved.clear();
        self.saved.clone_from(&self.entries);
        Ok(())
    }

    pub(crate) fn salt(&mut self) -> Result<Vec<u8>> {
        let salt = self.get("salt")?.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
        self.put("salt", &salt)?;
        Ok(salt.into_bytes())
    }
}

/// The registry for one who looks often. It is read again only once its topic has grown.
#[derive(Default)]
pub(crate) struct RegistryCache(Option<(i64, Registry)>);

impl RegistryCache {
    pub fn refresh(&mut self, environment: &Environment) -> Result<&Registry> {
        let topic = Registry::topic_name(environment);
        let bounds =
            match self.0.as_ref().is_some_and(|(end, _)| *end > 0) || environment.log.describe(&topic)?.is_some() {
                true => environment.log.bounds(&topic),
                false => Ok(Vec::new()),
            };
        let known = self.0.take();
        let end = bounds?.first().map_or(0, |bounds| bounds.stable_end);
        let current = match known.filter(|(known_end, _)| *known_end == end) {
            Some(known) => known,
            None => (end, Registry::read(environment)?),
        };
        Ok(&self.0.insert(current).1)
    }
}

/// The settings of an internal topic whose last value for each key is all that matters.
pub(crate) fn compacted() -> BTreeMap<String, String> {
    let settings = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", &TOMBSTONE_RETENTION_MS.to_string()),
        // The open segment is never compacted, and a restore reads all of it.
        ("segment.bytes", "67108864"),
        ("min.cleanable.dirty.ratio", "0.3"),
    ];
    settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// The live entries of a one-partition topic, if it exists, in the order in which they were last written.
/// With `wait`, open transactions are waited for.
pub(crate) fn read_compacted(environment: &Environment, topic: &str, wait: bool) -> Result<Vec<(String, Vec<u8>)>> {
    if environment.log.describe(topic)?.is_none() {
        return Ok(Vec::new());
    }
    let bounds = environment.log.bounds(topic)?.first().copied().unwrap_or_default();
    let end = if wait { bounds.end } else { bounds.stable_end };
    let mut entries = BTreeMap::new();
    scan(&*environment.log, topic, &[(0, bounds.start..end)], |_, records| {
        // What lies past the end may be a part of a later transaction.
        for record in records.iter().filter(|record| record.offset() < end) {
            let name = String::from_utf8_lossy(record.key().unwrap_or_default()).into_owned();
            match record.value() {
                Some(value) => entries.insert(name, (record.offset(), value.to_vec())),
                None => entries.remove(&name),
            };
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_by_key(|(_, (offset, _))| *offset);
    Ok(entries.into_iter().map(|(name, (_, value))| (name, value)).collect())
}
