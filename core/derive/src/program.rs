//! Checked code, ready to run: a [`Program`] opens an [`Instance`] for each shard of its derivation.

use crate::concurrent::Concurrent;
use crate::module::ClassMemory;
use crate::time::{TimeRules, Timed};
use crate::{ChangeSyntax, Outputs};
use derivant_doc::{Doc, Value};
use derivant_error::Result;
use derivant_state::{SideStore, Store};
use derivant_task::{Divider, Input, Shuffler, Task, TaskSpec};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// By derivation.
pub type Programs = BTreeMap<String, Prepared>;

#[derive(Clone)]
pub enum Prepared {
    Lambdas(Arc<dyn Program>),
    /// Makes the task of each of a view's steps from its spec.
    View(Arc<dyn Fn(&TaskSpec) -> Task + Send + Sync>),
}

/// Transforms are known by their index in [`Derivation::transforms`].
pub trait Program: Send + Sync {
    /// Whether the transform's lambda can see what an earlier call left behind, or leave anything.
    fn is_stateful(&self, transform: usize) -> bool;

    /// The only properties of a document's root that the transform's lambda can read, if that is known.
    fn reads(&self, _transform: usize) -> Option<Vec<String>> {
        None
    }

    /// Set for a class. It counts as stateful, but its text may show that it keeps nothing.
    fn class_memory(&self) -> Option<&ClassMemory> {
        None
    }

    /// Names the form in which it stores state. Programs with the same name can carry on from each other's state.
    /// The registry keeps it, so it must stay the same from release to release.
    fn state_form(&self) -> &'static str;

    /// For a language with a store of its own: how that is divided among more shards.
    fn divider(&self) -> Option<Box<dyn Divider>> {
        None
    }

    /// For a transform that shuffles by a function: a digest of the code that the function runs, and of no other.
    /// `None` where the catalog's own text is all of that code.
    fn shuffle_fingerprint(&self, _transform: usize) -> Option<String> {
        None
    }

    /// `None` if it has neither timers nor state that expires.
    fn time_rules(&self) -> Option<&TimeRules>;

    /// How to tell what its code does with updates and deletes.
    fn change_syntax(&self) -> &'static dyn ChangeSyntax;

    /// Called on the shard's thread.
    fn open(&self, shard: &ShardSpec) -> Result<Box<dyn Instance>>;

    /// Called on a reader's thread, for a transform that shuffles by a lambda.
    fn shuffler(&self, transform: usize) -> Result<Box<dyn Shuffler>>;
}

/// Gets each `{updated, mergePatch}` that a class returns from `startCommit`.
pub type OnState = Arc<dyn Fn(Value<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub struct ShardSpec {
    pub index: u32,
    pub count: u32,
    /// An existing folder of the shard's own. With `None`, state is kept in memory.
    pub dir: Option<PathBuf>,
    /// What a class is constructed with while it has stored nothing.
    pub initial_state: Option<Doc>,
    pub on_state: Option<OnState>,
}

/// One shard's lambdas and their state. A transaction is any number of `process` calls, then `flush`, then the
/// store's `changes` and `commit`.
pub trait Instance {
    /// `None` if there is never any state.
    fn store(&mut self) -> Option<&mut dyn Store>;

    /// Called before the stores are restored. It may keep its timers and expiries in the shard's side store.
    fn use_side_store(&mut self, _side: &SideStore) -> Result<()> {
        Ok(())
    }

    /// Called once the store is restored: runs migrations, constructs the class. A commit follows.
    fn start(&mut self) -> Result<()>;

    /// Runs the lambdas on `inputs` in order, and returns how many it took. That is at least one, and all unless
    /// `outputs` or the store has filled up, or the calls are slow.
    /// After [`Error::Record`], `outputs` holds at least what the earlier inputs gave.
    fn process(&mut self, inputs: &[Input<'_>], outputs: &mut Outputs) -> Result<usize>;

    /// Ends the transaction's work, leaving all state in the store.
    fn flush(&mut self, outputs: &mut Outputs) -> Result<()>;

    /// `None` if no lambda is stateful, so that there is never anything to undo.
    fn undo(&mut self) -> Option<&mut dyn Undo>;

    /// Set if the program has [`Program::time_rules`]. Its `run` then takes the place of `process`.
    fn timed(&mut self) -> Option<&mut dyn Timed>;

    /// Set if the program has async functions. Documents then go through it, and only timers through [`Timed::run`].
    fn concurrent(&mut self) -> Option<&mut dyn Concurrent> {
        None
    }

    /// Frees what memory it can, between transactions.
    fn release_memory(&mut self) {}

    /// Tells a class that a catalog test has ended.
    fn reset(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Savepoints inside a transaction. They cost time, so a shard starts without them: at its first failing record it
/// drops the instance, and reads the transaction again with a `mark` before each `process`.
pub trait Undo {
    /// Keeps all effects so far, and forgets any earlier mark. A class does so by flushing, hence `outputs`.
    fn mark(&mut self, outputs: &mut Outputs) -> Result<()>;

    /// Takes back every effect since the last mark.
    fn revert(&mut self) -> Result<()>;

    /// Whether `revert` costs far more than the calls that it takes back, as it does for a class with large state.
    fn is_costly(&self) -> bool {
        false
    }
}
