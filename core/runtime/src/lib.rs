//! Readers, shards and their transaction loop.
//!
//! ```text
//! reader: fetch -> decode -> merge by time -> route by key
//! shard:  validate -> lambda -> validate -> reduce -> commit (output + state + progress)
//! ```
//!
//! A [`Worker`] runs [`Task`]s on a [`Site`]. `run`, `preview` and `test` differ only in the site's log and clock.

mod admission;
mod changelog;
mod checkpoint;
mod dead_letters;
mod derive;
mod envelope;
mod format;
mod inferred;
mod lease;
mod observe;
mod outbox;
mod publisher;
mod reader;
mod registry;
mod repartition;
mod retry;
mod scan;
mod settle;
mod shard;
mod site;
mod status;
mod stores;
mod supervisor;
mod tail;
mod task;
mod worker;

pub use admission::{Backfill, check_changes, foresee_backfills};
pub use checkpoint::{Checkpoint, Progress};
pub use dead_letters::{DeadLetter, dead_letter_topic, read_dead_letters};
pub use derive::{derivation_tasks, warn_of_unshuffled_state};
pub use format::{Decoder, Formats, Undecoded};
pub use inferred::inferred_schemas;
pub use observe::{Committed, Observer, Phase, ShardStatus};
pub use outbox::{Outbox, Outlet};
pub use publisher::{Placement, Publisher};
pub use registry::Registry;
pub use repartition::repartition_names;
pub use retry::{is_passing, persevere};
pub use scan::scan;
pub use settle::Settled;
pub use site::{Clock, Site, SystemClock};
pub use status::{Outline, State, TaskStatus, read_statuses};
pub use tail::{Tail, TailOptions};
pub use task::*;
pub use worker::{TaskSnapshot, Worker, WorkerOptions};

use crossbeam_channel::{Receiver, TryRecvError};
use std::thread::JoinHandle;

fn spawn<T: Send + 'static>(name: &str, run: impl FnOnce() -> T + Send + 'static) -> std::io::Result<JoinHandle<T>> {
    // Lambdas, schemas and documents all recurse, each to its own limit.
    std::thread::Builder::new().name(name.into()).stack_size(16 << 20).spawn(run)
}

/// Threads are told to stop by dropping the sender of a channel that carries nothing.
fn is_closed(channel: &Receiver<()>) -> bool {
    channel.try_recv() == Err(TryRecvError::Disconnected)
}
