//! Admission stands between a catalog and its running tasks. It refuses changes that would corrupt a task or destroy
//! what cannot be rebuilt, and carries out the rest.
//!
//! ```text
//! diff      the catalog against the registry: what starts afresh, and what may not change      pure
//! survey    the topics that the diff touches: owners, settings and history                    reads the log
//! verdict   the diff against the survey: which topics to empty, or why not                    pure
//! prepare   creates and claims topics                                                         destroys nothing
//! split     gives more shards to the tasks whose counts have risen, and starts again           destroys nothing
//! apply     deletes what is rebuilt, and records the new set-up                               after tasks have stopped
//! ```
//!
//! A refusal comes before `apply`, so it stops no task and deletes nothing. `forecast` stops after the verdict, and
//! puts it in words.

mod admitted;
mod apply;
mod dead_letters;
mod diff;
mod forecast;
mod history;
mod outside_writers;
mod owners;
mod ownership;
mod record;
mod refusal;
mod renames;
mod settings;
mod split;
mod survey;
mod time;
mod topic_record;
mod topics;
mod verdict;

pub(crate) use admitted::Admitted;
pub(crate) use dead_letters::claim_dead_letters;
pub use forecast::{Action, Effect, Forecast, foresee};
pub use outside_writers::open_for_ingest;
pub(crate) use owners::TOPIC as OWNERS_TOPIC;
#[cfg(test)]
pub(crate) use record::AttemptRecord;
pub(crate) use record::{Lineage, TaskRecord};

use crate::stored::registry::Registry;
use derivant_error::{Result, permanent};
use derivant_task::{Environment, Task, TaskSpec};
use diff::Change;
use survey::Survey;
use topics::Topics;

/// Starts all of the tasks' changes or none. `stop_replaced` is called once nothing can be refused any more.
pub(crate) fn admit(environment: &Environment, tasks: &[Task], stop_replaced: impl FnOnce()) -> Result<Vec<Admitted>> {
    let specs = specs_to_run(environment, tasks)?;
    let mut topics = Topics::new(environment);
    let mut warnings = Vec::new();
    let mut uncalled = Some(stop_replaced);
    let mut stop_replaced = || uncalled.take().into_iter().for_each(|stop| stop());
    let admitted = loop {
        let admitted = Registry::update(environment, |registry| {
            // A crash may have cut an earlier reset short.
            topics.delete_marked(registry)?;
            let (changes, _) = examine(environment, registry, &specs)?;
            refuse_changes(&changes)?;
            if changes.iter().any(Change::splits) {
                return Ok(None);
            }
            warnings = changes.iter().filter_map(time::combined_history_warning).collect();
            apply::prepare(registry, &mut topics, &changes)?;
            stop_replaced();
            apply::apply(environment, registry, &mut topics, tasks, changes).map(Some)
        })?;
        match admitted {
            Some(admitted) => break admitted,
            None => split::carry_out(environment, &specs, &mut topics, &mut stop_replaced)?,
        }
    };
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(admitted)
}

/// The tasks' specs as admission takes them on this machine.
pub fn specs_to_run(environment: &Environment, tasks: &[Task]) -> Result<Vec<TaskSpec>> {
    let specs: Vec<_> = tasks.iter().map(|task| task.spec.clone().on_this_machine()).collect();
    for collection in specs.iter().flat_map(TaskSpec::sources) {
        // It fails if the format lacks a setting, such as a schema registry.
        environment.formats.decoder(collection)?;
    }
    Ok(specs)
}

/// What starting these tasks would change, with every reason why they cannot start. It only reads.
fn examine<'a>(
    environment: &Environment,
    registry: &Registry,
    specs: &'a [TaskSpec],
) -> Result<(Vec<Change<'a>>, Survey)> {
    let records = TaskRecord::all(registry)?;
    let mut changes = diff::diff(environment, &records, specs);
    let survey = Survey::take(environment, registry, &changes)?;
    verdict::judge(&mut changes, &records, &survey, &environment.topic_prefix);
    Ok((changes, survey))
}

fn refuse_changes(changes: &[Change]) -> Result<()> {
    refusal::ensure_none(changes.iter().map(|change| (change.spec, &change.refusals[..])))
}

/// A task that the catalog has deleted in so many words.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub task: String,
    /// The publication that deleted it. `None` for a catalog file that says `delete: true`.
    pub publication: Option<u64>,
}

/// Lets other tasks take over these tasks' topics, and keeps new code from carrying on under their names.
pub fn record_deletions(environment: &Environment, deletions: &[Deletion]) -> Result<()> {
    if deletions.is_empty() {
        return Ok(());
    }
    Registry::update(environment, |registry| mark_deleted(registry, deletions))
}

fn mark_deleted(registry: &mut Registry, deletions: &[Deletion]) -> Result<()> {
    for deletion in deletions {
        if let Some(mut record) = TaskRecord::read(registry, &deletion.task)? {
            record.mark_deleted(deletion.publication);
            record.write(registry, &deletion.task)?;
        }
    }
    Ok(())
}

/// Starts a feed afresh because its destination asks to be rebuilt, unless another shard has done so since `epoch`.
pub(crate) fn rebuild(environment: &Environment, spec: &TaskSpec, feed: usize, epoch: u64) -> Result<()> {
    let feed = &spec.feeds[feed];
    Registry::update(environment, |registry| {
        let mut record = TaskRecord::read(registry, spec.name())?.unwrap_or_default();
        let Some(stored) = record.feeds.get_mut(&feed.name).filter(|stored| stored.epoch() == epoch) else {
            return Ok(());
        };
        let source = survey::topic_facts(environment, registry, feed.topic())?;
        if let Some(refusal) = history::lost_start(feed, stored, source.as_ref()) {
            let label = spec.feed_label(feed);
            return Err(permanent!(
                "{label} is incompatible with its table, which was left as it is, because {refusal}"
            ));
        }
        stored.rebuilds += 1;
        record.write(registry, spec.name())
    })
}

/// For a shard that is about to read a feed's first record into a table that is being rebuilt.
pub(crate) fn ensure_whole_source(environment: &Environment, spec: &TaskSpec, feed: usize) -> Result<()> {
    let feed = &spec.feeds[feed];
    let registry = Registry::read(environment)?;
    let record = TaskRecord::read(&registry, spec.name())?.unwrap_or_default();
    let source = survey::topic_facts(environment, &registry, feed.topic())?;
    match record.feeds.get(&feed.name).and_then(|stored| history::lost_start(feed, stored, source.as_ref())) {
        Some(refusal) => Err(permanent!("{} keeps its old table, because {refusal}", spec.feed_label(feed))),
        None => Ok(()),
    }
}
