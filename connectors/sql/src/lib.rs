//! Materializations to PostgreSQL and SQLite.

mod cell;
mod database;
mod decimal;
mod definition;
mod kind;
mod layout;
mod ledger;
mod migration;
mod postgres;
mod sink;
mod sqlite;
mod table;
mod written;

use database::{Database, Result};
use derivant_catalog::{Materialization, Plan};
use derivant_lambda::Fault;
use derivant_runtime::{ShardContext, Task};
use ledger::Writer;
use std::path::PathBuf;
use std::sync::Arc;

pub fn postgres_task(plan: &Plan, spec: &Arc<Materialization>, namespace: &str, url: &str) -> anyhow::Result<Task> {
    let settings = postgres::Settings::parse(url, &spec.dir)?;
    Ok(task(plan, spec, namespace, move |writer| postgres::Postgres::connect(&settings, writer)))
}

pub fn sqlite_task(plan: &Plan, spec: &Arc<Materialization>, namespace: &str, path: PathBuf) -> Task {
    // SQLite has one writer at a time, so more shards would only queue.
    Task { shards: spec.task.shards.or(Some(1)), ..task(plan, spec, namespace, move |_| sqlite::Sqlite::open(&path)) }
}

fn task<D: Database + 'static>(
    plan: &Plan,
    spec: &Arc<Materialization>,
    namespace: &str,
    connect: impl Fn(&Writer) -> Result<D> + Send + Sync + 'static,
) -> Task {
    let (owned, name) = (spec.clone(), format!("{namespace}:{}", spec.task.name));
    derivant_materialize::task(plan, spec, move |shard: &ShardContext| {
        let writer = Writer { task: name.clone(), shard: shard.index };
        sink::Tables::open(connect(&writer)?, &owned, writer, &shard.epochs)
    })
}

/// Says what was being done.
fn explain(fault: Fault, context: String) -> Fault {
    match fault {
        Fault::Stop(error) => Fault::Stop(error.context(context)),
        Fault::Retry(error) => Fault::Retry(error.context(context)),
        record => record,
    }
}
