//! A task as plain data, made from the catalog with no code run and no secret read.

mod facts;
mod from_plan;
mod view;

pub use facts::Facts;
pub(crate) use from_plan::specs;
pub use from_plan::upstream_resets;
pub use view::{QUERY, step_name};

use crate::{Dividers, Timing};
use derivant_catalog::{Collection, Source, TaskSettings, Writer};
use derivant_doc::Key;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub const DEFAULT_SHARDS: u32 = 4;

/// `reset` counters, by the name of the collection or task that has each.
pub type Resets = BTreeMap<String, u64>;

#[derive(Clone)]
pub struct TaskSpec {
    pub kind: TaskKind,
    pub settings: TaskSettings,
    /// The count that the task must have. With `None` it keeps the count of its first start, or gets the default.
    pub shards: Option<u32>,
    pub feeds: Vec<Feed>,
    /// A derivation's may become `Ordered` when its code is prepared, since only that tells whether it has timers.
    pub timing: Timing,
    /// It has windows or timers. Otherwise only a `readDelay` can make it `Ordered`, and that may go by the wall clock.
    pub needs_watermark: bool,
    /// Created if missing. Each has the [`crate::Outlet`] of the same index.
    pub outputs: Vec<OutputTopic>,
    /// When one of these rises the whole task starts afresh, and the output topics that it created with it.
    pub resets: Resets,
    /// What must not change without a reset, such as the key.
    pub fixed: Facts,
    /// Its results add up, as sums do, so reading a source a second time would count it twice.
    pub accumulates: bool,
    /// Set for a derivation whose lambdas keep state: the form in which they store it. Only its code can tell, so it
    /// is `None` until the code has been prepared.
    pub state_form: Option<&'static str>,
    /// How its state is divided among more shards. A derivation's or a view's is `None` until it has been prepared.
    pub dividers: Option<Dividers>,
    /// The collection that it writes, if its schema is to be inferred from what is published.
    pub infers: Option<Arc<Collection>>,
    /// The other tasks that its results reach.
    pub downstream: Vec<String>,
    /// A capture's bindings.
    pub capture_inputs: Vec<CaptureInput>,
    /// It writes what it is sent, as an HTTP capture does, and so can never write anything again.
    pub is_served: bool,
    /// Of a derivation's code.
    pub code_digest: Option<String>,
    /// For each task of a view: the step of its plan that this one runs.
    pub view_step: Option<usize>,
}

#[derive(Clone)]
pub struct CaptureInput {
    pub name: String,
    pub backfill: u64,
    pub count_again: bool,
}

impl TaskSpec {
    /// A task that reads and writes nothing yet, with the shard count and `reset` of its settings.
    pub fn new(kind: TaskKind, settings: &TaskSettings) -> Self {
        Self {
            kind,
            settings: settings.clone(),
            shards: settings.shards,
            feeds: Vec::new(),
            timing: Timing::AsTheyCome,
            needs_watermark: false,
            outputs: Vec::new(),
            resets: Resets::from([(settings.name.clone(), settings.reset)]),
            fixed: BTreeMap::new(),
            accumulates: false,
            state_form: None,
            dividers: None,
            infers: None,
            downstream: Vec::new(),
            capture_inputs: Vec::new(),
            is_served: false,
            code_digest: None,
            view_step: None,
        }
    }

    /// Adds what only the machine that runs it can tell.
    pub fn on_this_machine(mut self) -> Self {
        // A view cannot ask for the machine's time zone.
        let feeds = self.feeds.iter_mut().filter(|_| self.view_step.is_none());
        for feed in feeds.filter(|feed| matches!(feed.routing, Routing::Lambda { .. })) {
            feed.routing_inputs.insert("worker's time zone".into(), facts::local_time_zone());
        }
        self
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The name that its dead letters and messages go by: that of the task in the catalog.
    pub fn public_name(&self) -> &str {
        match &self.kind {
            TaskKind::Repartition { parent } | TaskKind::ViewStep { parent } => parent,
            _ => self.name(),
        }
    }

    /// The collections that it reads, once for each feed.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Collection>> {
        self.feeds.iter().map(|feed| &feed.source.collection)
    }

    /// The collections that it writes.
    pub fn targets(&self) -> impl Iterator<Item = &Arc<Collection>> {
        self.outputs.iter().filter_map(|output| output.collection.as_ref())
    }

    /// Whether Derivant added it, as opposed to the catalog naming it.
    pub fn is_internal(&self) -> bool {
        matches!(self.kind, TaskKind::Repartition { .. } | TaskKind::ViewStep { .. })
    }

    /// Whether reading a record a second time would corrupt its sums or its state.
    pub fn counts_twice(&self) -> bool {
        self.accumulates || self.state_form.is_some()
    }

    /// Whether its results depend on the watermark.
    pub fn goes_by_time(&self) -> bool {
        self.timing != Timing::AsTheyCome
    }

    /// How messages name one of its feeds, as in "transform `fromOrders`".
    pub fn feed_label(&self, feed: &Feed) -> String {
        match self.view_step {
            Some(_) => format!("source `{}`", feed.source.collection.name),
            None => format!("{} `{}`", self.kind.feed_noun(), feed.name),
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
    /// A step of a view other than the last, which is the view's own task.
    ViewStep {
        parent: String,
    },
}

impl TaskKind {
    /// What the catalog calls this kind's feeds.
    pub fn feed_noun(&self) -> &'static str {
        match self {
            Self::Derivation | Self::Repartition { .. } | Self::ViewStep { .. } => "transform",
            Self::Materialization | Self::Capture => "binding",
        }
    }
}

/// A transform or a binding: one source, with its own progress.
#[derive(Clone)]
pub struct Feed {
    /// Progress is kept under this name.
    pub name: String,
    pub source: Source,
    pub routing: Routing,
    /// What else decides which shard gets a record. It may change only while the shards are level.
    pub routing_inputs: Facts,
    /// What must not change unless the feed starts afresh.
    pub fixed: Facts,
    pub delay: Duration,
    /// When one of these rises this feed alone starts afresh, as it does when its `backfill` rises.
    pub resets: Resets,
    /// Its documents are partial results, so a topic that is compacted or has lost its start is refused.
    pub needs_history: bool,
    /// The topic that a repartition task copies the source to, which is read in its place.
    pub via: Option<String>,
    /// It reads a view's earlier step, whose records hold rows in the view's own format. Its documents are empty.
    pub carries_rows: bool,
    /// A document may replace what an earlier one with this key has left in the task's results.
    pub replaces_by: Option<Key>,
    /// The only properties of a document's root that the task's work and its shuffle lambda read, if that is known.
    pub reads: Option<Vec<String>>,
}

impl Feed {
    pub fn new(name: &str, source: &Source, routing: Routing) -> Self {
        Self {
            name: name.into(),
            source: source.clone(),
            routing,
            routing_inputs: Facts::new(),
            fixed: Facts::new(),
            delay: Duration::ZERO,
            resets: Resets::new(),
            needs_history: false,
            via: None,
            carries_rows: false,
            replaces_by: None,
            reads: None,
        }
    }

    /// Whether Derivant fills the topic that is read for this feed alone, and trims it as it is read.
    pub fn is_internal(&self) -> bool {
        self.via.is_some() || self.carries_rows
    }

    /// The source, if its readers infer its schema. A derivation infers its own collection's.
    pub fn inferred_source(&self) -> Option<&Collection> {
        let source = &*self.source.collection;
        (source.infers && source.writer != Writer::Derivation).then_some(source)
    }

    /// The topic that is read.
    pub fn topic(&self) -> &str {
        self.via.as_deref().unwrap_or(&self.source.collection.topic.name)
    }
}

/// How a feed's records are shared among the shards.
#[derive(Clone)]
pub enum Routing {
    /// Partition `p` goes to shard `p mod N`.
    Any,
    Key(Key),
    Lambda {
        /// SQL, or the name of a function in the module.
        text: String,
        /// For a function, once its module has been prepared: changes whenever the code that it runs does.
        fingerprint: Option<String>,
    },
}

impl Routing {
    /// As the catalog has it. The registry stores this text, so it must stay the same from release to release.
    pub fn describe(&self) -> String {
        match self {
            Self::Any => "any".into(),
            Self::Key(key) => format!("key {}", describe_key(key)),
            Self::Lambda { text, .. } => format!("lambda `{}`", text.trim()),
        }
    }
}

/// A key's locations and defaults. The registry stores this text too.
pub fn describe_key(key: &Key) -> String {
    let parts = key.0.iter().map(|part| match &part.default {
        Some(default) => format!("{} (default {})", part.pointer, default.root()),
        None => part.pointer.to_string(),
    });
    format!("[{}]", parts.collect::<Vec<_>>().join(", "))
}

#[derive(Clone, Default)]
pub struct OutputTopic {
    pub name: String,
    /// The collection that it holds, unless it is internal or a materialization's.
    pub collection: Option<Arc<Collection>>,
    /// For creating it. The default is a partition per shard.
    pub partitions: Option<u32>,
    pub config: BTreeMap<String, String>,
    /// It holds partial results, which compaction would lose.
    pub refuse_compacted: bool,
    /// The one feed that fills it. The topic is made anew when that feed starts afresh.
    pub feed: Option<usize>,
    /// Each record replaces its key's last, so the topic can be filled again without being emptied.
    pub overwrites: bool,
}

impl OutputTopic {
    pub fn of(collection: &Arc<Collection>) -> Self {
        // Only a derived stream of events follows the broker's retention. A key's value may be old and still current,
        // and what is captured or ingested has no other copy.
        let may_expire = collection.key.is_none() && collection.writer == Writer::Derivation;
        let mut config = if may_expire { BTreeMap::new() } else { keep_for_ever() };
        config.extend(collection.topic.config.clone());
        Self {
            name: collection.topic.name.clone(),
            collection: Some(collection.clone()),
            partitions: collection.topic.partitions,
            config,
            refuse_compacted: collection.key.is_some() && collection.read_schema.reduces(),
            feed: None,
            overwrites: false,
        }
    }
}

/// The settings of a topic in which nothing expires, whatever the broker's defaults are.
pub fn keep_for_ever() -> BTreeMap<String, String> {
    let settings = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
    settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}
