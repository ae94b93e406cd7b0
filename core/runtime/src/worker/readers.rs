//! Which of a task's shards share a reader.
//!
//! Under a keyed shuffle every shard needs every partition, so shards that share a reader fetch and decode each record
//! once. But a shared reader goes at the pace of its slowest shard, so one that is far behind gets a reader of its own
//! until it has caught up.

use crate::admission::Admitted;
use crate::reader::{Reader, Sharing, Subscriber};
use derivant_error::Result;
use derivant_task::Environment;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Shards that start together are given this long to share one reader from the first.
const GATHERING: Duration = Duration::from_millis(250);
/// Shards this few records apart share a reader.
const NEAR: i64 = 100_000;

pub(super) struct Readers {
    environment: Environment,
    admitted: Arc<Admitted>,
    sharing: Sharing,
    running: Vec<Reader>,
    /// Subscribers that have no reader yet.
    newcomers: Vec<Subscriber>,
    gather_until: Option<Instant>,
}

impl Readers {
    pub fn new(environment: &Environment, admitted: &Arc<Admitted>, sharing: &Sharing) -> Self {
        Self {
            environment: environment.clone(),
            admitted: admitted.clone(),
            sharing: sharing.clone(),
            running: Vec::new(),
            newcomers: Vec::new(),
            gather_until: None,
        }
    }

    /// It gets its records after the next [`Readers::regroup`].
    pub fn subscribe(&mut self, subscriber: Subscriber) {
        self.newcomers.push(subscriber);
        self.gather_until.get_or_insert_with(|| Instant::now() + GATHERING);
    }

    /// When the newcomers have waited long enough for the others. `None` if there are none.
    pub fn gather_until(&self) -> Option<Instant> {
        self.gather_until
    }

    /// Whether one reader has nearly caught up with another.
    pub fn have_met(&self) -> bool {
        let mut distances: Vec<_> = self.running.iter().map(Reader::distance).collect();
        distances.sort_unstable();
        distances.windows(2).any(|pair| pair[1] - pair[0] <= NEAR / 2)
    }

    /// Stops the readers, and gives each group of subscribers that are near each other a new one.
    pub fn regroup(&mut self) -> Result<()> {
        self.gather_until = None;
        // A shard's later subscription replaces its earlier one.
        let mut by_shard = BTreeMap::new();
        for subscriber in self.running.drain(..).flat_map(Reader::stop).chain(self.newcomers.drain(..)) {
            by_shard.insert(subscriber.shard, subscriber);
        }

        let mut subscribers: Vec<_> = by_shard.into_values().collect();
        subscribers.sort_by_key(Subscriber::distance);
        while let Some(hindmost) = subscribers.first().map(Subscriber::distance) {
            let near = subscribers.partition_point(|subscriber| subscriber.distance() - hindmost <= NEAR);
            let group = subscribers.drain(..near).collect();
            self.running.push(Reader::start(&self.environment, &self.admitted.reading, group, self.sharing.clone())?);
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        for reader in self.running.drain(..) {
            reader.stop();
        }
    }
}
