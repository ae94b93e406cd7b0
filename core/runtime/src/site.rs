//! Where tasks run: a log, a namespace on it, and the names of what Derivant keeps there.

use crate::registry::Registry;
use crate::{Formats, Outlet, OutputTopic, admission};
use anyhow::Result;
use derivant_catalog::{Collection, topic_name};
use derivant_log::Log;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// What `readDelay` is measured against.
pub trait Clock: Send + Sync {
    /// Milliseconds since 1970.
    fn now(&self) -> i64;

    /// How long to sleep before looking again whether `time` has come.
    fn pause_until(&self, time: i64) -> Duration {
        Duration::from_millis(time.saturating_sub(self.now()).max(0) as u64)
    }

    /// If so, a transaction ends only when it is full or its input has run out, however long that takes.
    fn is_virtual(&self) -> bool {
        false
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }
}

#[derive(Clone)]
pub struct Site {
    pub log: Arc<dyn Log>,
    pub namespace: String,
    pub formats: Arc<dyn Formats>,
    pub clock: Arc<dyn Clock>,
}

impl Site {
    /// For a writer that is no task, such as `ingest`: the collection's topic, created if it is missing, and the salt
    /// to redact with.
    pub fn outlet(&self, collection: &Collection) -> Result<(Outlet, Vec<u8>)> {
        admission::open_for_writing(self, &OutputTopic::of(collection))
    }

    /// The salt kept in the log, which is made at first need.
    pub fn salt(&self) -> Result<Vec<u8>> {
        Registry::update(self, |registry| registry.salt())
    }

    /// The name of an internal topic, a group or a transactional id.
    pub fn internal(&self, name: &str) -> String {
        format!("{}.{}", self.namespace, topic_name(name))
    }

    pub(crate) fn changelog(&self, task: &str, generation: u64) -> String {
        match generation {
            0 => format!("{}.changelog", self.internal(task)),
            _ => format!("{}.changelog-{generation}", self.internal(task)),
        }
    }
}
