//! A task is a derivation, a materialization or a capture, as the runtime sees it: what it reads, where it writes,
//! and the [`Processor`] that each of its shards runs.

use crate::{Outbox, Outlet};
use derivant_catalog::{Collection, Plan, Source, TaskSettings, Writer};
use derivant_doc::Key;
use derivant_lambda::{Fault, Input, Shuffler};
use derivant_state::Store;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub const DEFAULT_SHARDS: u32 = 4;

#[derive(Clone)]
pub struct Task {
    pub kind: TaskKind,
    pub settings: TaskSettings,
    /// The count that the task must have. With `None` it keeps the count of its first start, or gets the default.
    pub shards: Option<u32>,
    pub feeds: Vec<Feed>,
    /// Created if missing. Each has the [`Outlet`] of the same index.
    pub outputs: Vec<OutputTopic>,
    /// When one of these rises the whole task starts afresh, and the output topics that it created with it.
    pub resets: Resets,
    /// What must not change without a reset, such as the key, by the words that a refusal uses for it.
    pub fixed: BTreeMap<String, String>,
    /// Reading a source a second time would corrupt sums or state, so a renamed feed is refused.
    pub counts_twice: bool,
    /// The collection that it writes, if its schema is to be inferred from what is published.
    pub infers: Option<Arc<Collection>>,
    pub work: Arc<dyn Work>,
}

impl Task {
    /// A task that reads and writes nothing yet, with the shard count and `reset` of its settings.
    pub fn new(kind: TaskKind, settings: &TaskSettings, work: Arc<dyn Work>) -> Self {
        Self {
            kind,
            settings: settings.clone(),
            shards: settings.shards,
            feeds: Vec::new(),
            outputs: Vec::new(),
            resets: Resets::from([(settings.name.clone(), settings.reset)]),
            fixed: BTreeMap::new(),
            counts_twice: false,
            infers: None,
            work,
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The name that its dead letters and messages go by.
    pub fn public_name(&self) -> &str {
        match &self.kind {
            TaskKind::Repartition { parent } => parent,
            _ => self.name(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskKind {
    Derivation,
    Materialization,
    Capture,
    /// Copies one transform's source to a topic keyed by its shuffle key.
    Repartition {
        parent: String,
    },
}

impl TaskKind {
    /// What the catalog calls this kind's feeds.
    pub fn feed_noun(&self) -> &'static str {
        match self {
            Self::Derivation | Self::Repartition { .. } => "transform",
            Self::Materialization | Self::Capture => "binding",
        }
    }
}

/// `reset` counters, by entity.
pub type Resets = BTreeMap<String, u64>;

/// The `reset` counters of a collection and of all that it is made from.
pub fn upstream_resets(plan: &Plan, collection: &Collection) -> Resets {
    let (mut resets, mut unvisited) = (Resets::new(), vec![collection]);
    while let Some(collection) = unvisited.pop() {
        if resets.insert(collection.name.clone(), collection.reset).is_some() {
            continue;
        }
        if let Some(derivation) = plan.derivations.get(&collection.name) {
            unvisited.extend(derivation.transforms.iter().map(|transform| &*transform.source.collection));
        }
        for capture in plan.captures.values().filter(|_| collection.writer == Writer::Capture) {
            if capture.bindings.iter().any(|binding| binding.target.name == collection.name) {
                resets.insert(capture.task.name.clone(), capture.task.reset);
                unvisited.extend(capture.bindings.iter().map(|binding| &*binding.target));
            }
        }
    }
    resets
}

/// A transform or a binding: one source, with its own progress.
#[derive(Clone)]
pub struct Feed {
    /// Progress is kept under this name.
    pub name: String,
    pub source: Source,
    pub routing: Routing,
    pub delay: Duration,
    /// When one of these rises this feed alone starts afresh, as it does when its `backfill` rises.
    pub resets: Resets,
    /// Its documents are reduced fully, so a topic that is compacted or has lost its start is refused.
    pub needs_history: bool,
    /// The topic that a repartition task copies the source to, which is read in its place.
    pub via: Option<String>,
}

impl Feed {
    pub fn new(name: &str, source: &Source, routing: Routing) -> Self {
        Self {
            name: name.into(),
            source: source.clone(),
            routing,
            delay: Duration::ZERO,
            resets: Resets::new(),
            needs_history: false,
            via: None,
        }
    }

    /// The topic that is read.
    pub fn topic(&self) -> &str {
        self.via.as_deref().unwrap_or(&self.source.collection.topic.name)
    }
}

pub type MakeShuffler = Arc<dyn Fn() -> Result<Box<dyn Shuffler>, Fault> + Send + Sync>;

#[derive(Clone)]
pub enum Routing {
    /// Partition `p` goes to shard `p mod N`.
    Any,
    Key(Key),
    Lambda {
        text: String,
        make: MakeShuffler,
    },
}

impl Routing {
    /// Equal for two routings only if they send every record to the same shard.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Any => "any".into(),
            Self::Key(key) => format!("key {}", describe_key(key)),
            Self::Lambda { text, .. } => format!("lambda `{}`", text.trim()),
        }
    }
}

/// A key's locations and defaults, as [`Task::fixed`] wants them.
pub fn describe_key(key: &Key) -> String {
    let parts = key.0.iter().map(|part| match &part.default {
        Some(default) => format!("{} (default {})", part.pointer, default.root()),
        None => part.pointer.to_string(),
    });
    format!("[{}]", parts.collect::<Vec<_>>().join(", "))
}

#[derive(Clone, Debug, Default)]
pub struct OutputTopic {
    pub name: String,
    /// For creating it. The default is a partition per shard.
    pub partitions: Option<u32>,
    pub config: BTreeMap<String, String>,
    /// It holds partial results, which compaction would lose.
    pub refuse_compacted: bool,
    /// The one feed that fills it. The topic is made anew when that feed starts afresh.
    pub feed: Option<usize>,
}

impl OutputTopic {
    pub fn of(collection: &Collection) -> Self {
        let mut config = BTreeMap::new();
        if collection.key.is_some() {
            config.extend([("cleanup.policy".into(), "delete".into()), ("retention.ms".into(), "-1".into())]);
        }
        config.extend(collection.topic.config.clone());
        Self {
            name: collection.topic.name.clone(),
            partitions: collection.topic.partitions,
            config,
            refuse_compacted: collection.key.is_some() && collection.read_schema.reduces(),
            feed: None,
        }
    }
}

pub struct ShardContext {
    pub index: u32,
    pub count: u32,
    /// An existing folder of the shard's own, for its store. With `None`, keep state in memory.
    pub dir: Option<PathBuf>,
    /// By output topic.
    pub outlets: Vec<Outlet>,
    /// By feed. It rises when the feed is to start afresh: `backfill` rose, or something upstream was reset.
    pub epochs: Vec<u64>,
    /// The task's `redactSalt`, or else the one kept in the log.
    pub salt: Vec<u8>,
    /// The last processor gave [`Redo`].
    pub careful: bool,
}

/// As [`Fault::Retry`], asks for the transaction to be read again at once, with [`ShardContext::careful`] set.
#[derive(Debug, thiserror::Error)]
#[error("a record failed, and its effects must be undone")]
pub struct Redo;

/// As [`Fault::Retry`], starts a feed afresh unless its epoch has risen past this one already, and restarts the task.
#[derive(Debug, thiserror::Error)]
#[error("a binding is to be rebuilt")]
pub struct Rebuild {
    pub feed: usize,
    pub epoch: u64,
}

pub trait Work: Send + Sync {
    /// Called on the shard's thread, at each takeover.
    fn open(&self, shard: &ShardContext) -> Result<Box<dyn Processor>, Fault>;
}

/// ```text
/// takeover:     (store is restored) -> (destination.recover) -> start
/// transaction:  process or pull, any number of times -> finish -> (destination.commit) -> (the log commits)
/// ```
///
/// A transaction may be empty. After any fault but [`Fault::Record`] the processor is dropped, and with it all that
/// was not committed.
pub trait Processor {
    /// State that is kept through the changelog, in the same transaction as the outbox.
    fn store(&mut self) -> Option<&mut dyn Store> {
        None
    }

    /// Where progress is kept, if not in the log alone.
    fn destination(&mut self) -> Option<&mut dyn Destination> {
        None
    }

    fn start(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Takes valid documents in order, and returns how many: at least one, and all unless it [`Processor::is_full`].
    /// [`Fault::Record`] says that the inputs before that one have taken effect, and that it has had none.
    fn process(&mut self, inputs: &[Input<'_>], outbox: &mut Outbox) -> Result<usize, Fault>;

    /// Called in place of `process` for a task with no feeds. Never waits. True if it read anything; otherwise it is
    /// called again a moment later.
    fn pull(&mut self, _outbox: &mut Outbox) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Whether it holds so much that the transaction should end. The runtime watches the outbox itself.
    fn is_full(&self) -> bool {
        false
    }

    /// Frees what memory it can. Called between transactions, when no record has come for a while.
    fn rest(&mut self) {}

    /// Ends the transaction's work.
    fn finish(&mut self, outbox: &mut Outbox) -> Result<(), Fault>;
}

/// A database or a folder that commits a shard's checkpoint together with its data.
pub trait Destination {
    /// Fences every earlier writer of this shard, and returns the checkpoint of the last commit.
    fn recover(&mut self) -> Result<Option<Vec<u8>>, Fault>;

    /// Commits what was written since the last commit, and `checkpoint`, or neither. The checkpoint is JSON text.
    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), Fault>;

    /// The documents and bytes that the last commit wrote.
    fn written(&self) -> (u64, u64) {
        (0, 0)
    }
}
