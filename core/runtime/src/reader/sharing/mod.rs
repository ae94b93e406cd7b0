//! The readers of a worker that stand near each other in a topic fetch and parse it once between them.
//!
//! ```text
//! Sharing --> SharedTopic --> Convoy: one consumer, and a window for each partition
//!                               `--> Member: one reader's place in it
//! ```
//!
//! A **convoy** keeps each batch until all of its members have taken it. When it holds too much, those in front wait a
//! moment, and then leave the last behind, which goes on with a consumer of its own. A member moves to another convoy
//! that is a little behind its own, or that is at the topic's end as its own is. It gets the same records in any.

mod convoy;
mod documents;
mod member;
#[cfg(test)]
mod tests;
mod window;

pub(super) use documents::{Documents, SharedDocuments};
pub(super) use member::Member;

use convoy::Convoy;
use derivant_error::Result;
use derivant_log::{Signal, TopicInfo};
use derivant_task::Environment;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Of records, in all of a worker's convoys. Their documents take about twice as much again.
const MOST_BYTES: usize = 12 << 20;
/// A convoy may hold this part of that, whatever the others hold.
const OWN_PART: usize = 6;

/// The topics that a worker's readers may share.
#[derive(Clone)]
pub(crate) struct Sharing {
    topics: Arc<Mutex<Vec<Weak<SharedTopic>>>>,
    budget: Arc<Budget>,
}

struct Budget {
    most: usize,
    used: AtomicUsize,
}

/// Some partitions of a topic, and the convoys that read just those.
struct SharedTopic {
    environment: Environment,
    name: String,
    info: TopicInfo,
    partitions: Vec<u32>,
    budget: Arc<Budget>,
    /// The oldest first.
    convoys: Mutex<Vec<Weak<Mutex<Convoy>>>>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self::within(MOST_BYTES)
    }
}

impl Sharing {
    pub fn within(bytes: usize) -> Self {
        Self { topics: Arc::default(), budget: Arc::new(Budget { most: bytes, used: 0.into() }) }
    }

    /// As [`derivant_log::Log::consumer`], for the topic that has this `info`.
    pub(super) fn join(
        &self,
        environment: &Environment,
        name: &str,
        info: &TopicInfo,
        starts: &[(u32, i64)],
        wake: &Signal,
    ) -> Result<Member> {
        let (partitions, offsets): (Vec<_>, Vec<_>) = starts.iter().copied().unzip();
        Member::new(self.topic(environment, name, info, partitions), offsets, wake)
    }

    fn topic(&self, environment: &Environment, name: &str, info: &TopicInfo, partitions: Vec<u32>) -> Arc<SharedTopic> {
        let mut topics = self.topics.lock();
        topics.retain(|topic| topic.strong_count() > 0);
        let is_same = |it: &Arc<SharedTopic>| it.name == name && it.info == *info && it.partitions == partitions;
        if let Some(topic) = topics.iter().filter_map(Weak::upgrade).find(is_same) {
            return topic;
        }
        let topic = Arc::new(SharedTopic {
            environment: environment.clone(),
            name: name.into(),
            info: info.clone(),
            partitions,
            budget: self.budget.clone(),
            convoys: Mutex::default(),
        });
        topics.push(Arc::downgrade(&topic));
        topic
    }
}

impl SharedTopic {
    fn convoys(&self) -> Vec<Arc<Mutex<Convoy>>> {
        let mut convoys = self.convoys.lock();
        convoys.retain(|convoy| convoy.strong_count() > 0);
        convoys.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Budget {
    fn own_bytes(&self) -> usize {
        self.most / OWN_PART
    }

    /// For a convoy that holds so much.
    fn is_spent(&self, bytes: usize) -> bool {
        bytes > self.own_bytes() && self.used.load(Relaxed) > self.most
    }
}
