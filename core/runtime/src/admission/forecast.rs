//! What starting some tasks would do, put in words from the same changes that admission would carry out.

use super::diff::{Change, FeedStart};
use super::record::TaskRecord;
use super::survey::Survey;
use super::{Deletion, examine, mark_deleted, refuse_changes, split};
use crate::stored::registry::Registry;
use derivant_error::Result;
use derivant_task::{Environment, Feed, TaskKind, TaskSpec};
use serde::Serialize;

/// From the gravest to the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Refuse,
    Delete,
    /// Results are made anew, and take the place of the old ones.
    Rebuild,
    /// A source is read again, on top of the results that are there.
    Reread,
    /// A task gets more shards, and keeps its state.
    Split,
    Create,
    /// A source is read from its start for the first time.
    Read,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Effect {
    pub action: Action,
    /// As the catalog names it.
    pub task: String,
    /// The rest of a sentence that begins with the task's name.
    pub detail: String,
    /// For a refusal: the way forward.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

pub struct Forecast {
    /// The gravest come first. If one is a refusal, the others would follow only once it is mended.
    pub effects: Vec<Effect>,
    /// The error that starting the tasks would give, if any is refused.
    pub verdict: Result<()>,
}

/// It changes nothing, and asks no destination outside the log.
pub fn foresee(environment: &Environment, specs: &[TaskSpec], deletions: &[Deletion]) -> Result<Forecast> {
    loop {
        let (forecast, registry) = foresee_once(environment, specs, deletions)?;
        if forecast.verdict.is_ok() || !registry.is_outdated(environment)? {
            return Ok(forecast);
        }
    }
}

/// With the registry that it went by.
fn foresee_once(environment: &Environment, specs: &[TaskSpec], deletions: &[Deletion]) -> Result<(Forecast, Registry)> {
    let mut registry = Registry::read(environment)?;
    let before = TaskRecord::all(&registry)?;
    mark_deleted(&mut registry, deletions)?;
    let mut effects = Vec::new();
    for (task, record) in TaskRecord::all(&registry)? {
        if record.is_deleted && !before[&task].is_deleted {
            let detail = "is deleted: what it wrote stays, and other tasks may take over its topics".into();
            effects.push(Effect { action: Action::Delete, task, detail, hint: None });
        }
    }

    let (mut changes, survey) = examine(environment, &registry, specs)?;
    split::judge_state(environment, &mut changes)?;
    for change in &changes {
        let task = change.spec.public_name();
        // The tasks that serve one view or derivation are refused, or rebuilt, together.
        let family: Vec<_> = changes.iter().filter(|other| other.spec.public_name() == task).collect();
        let mut told = Told { task, effects: &mut effects };
        if family.iter().any(|member| !member.refusals.is_empty()) {
            told.refusals(change);
        } else {
            told.topics(change, &survey);
            told.task(change, family.iter().any(|member| !member.spec.is_internal() && starts_over(member)));
        }
    }
    effects.sort_by_key(|effect| effect.action);
    Ok((Forecast { effects, verdict: refuse_changes(&changes) }, registry))
}

/// A materialization's topics are rebuilt one binding at a time.
fn starts_over(change: &Change) -> bool {
    change.is_reset || (change.rebuilds() && change.spec.kind != TaskKind::Materialization)
}

/// Adds the effects on one task of the catalog, each once.
struct Told<'a> {
    task: &'a str,
    effects: &'a mut Vec<Effect>,
}

impl Told<'_> {
    fn add(&mut self, action: Action, detail: String) {
        self.add_with_hint(action, detail, None);
    }

    fn add_with_hint(&mut self, action: Action, detail: String, hint: Option<String>) {
        let effect = Effect { action, task: self.task.into(), detail, hint };
        if !self.effects.contains(&effect) {
            self.effects.push(effect);
        }
    }

    fn refusals(&mut self, change: &Change) {
        for refusal in &change.refusals {
            self.add_with_hint(Action::Refuse, format!("cannot start: {}", refusal.cause), Some(refusal.hint.clone()));
        }
    }

    fn topics(&mut self, change: &Change, survey: &Survey) {
        for topic in &change.emptied {
            self.add(Action::Delete, format!("deletes topic `{topic}`"));
        }
        for topic in change.spec.outputs.iter().map(|output| &output.name).chain([&change.changelog]) {
            if !survey.topics.contains_key(topic) || change.emptied.contains(topic) {
                self.add(Action::Create, format!("creates topic `{topic}`"));
            }
        }
    }

    fn task(&mut self, change: &Change, is_started_over: bool) {
        let spec = change.spec;
        let is_materialization = spec.kind == TaskKind::Materialization;
        if is_started_over && !is_materialization {
            self.add(Action::Rebuild, "is reset: its output and state are dropped, and it starts again".into());
        }
        let (old, new) = (change.before.shards, change.after.shards);
        if !is_started_over && change.splits() {
            self.add(Action::Split, format!("goes from {old} to {new} shards, and keeps its progress and state"));
        }
        for input in spec.capture_inputs.iter().filter(|_| !is_started_over) {
            match change.before.capture_backfills.get(&input.name) {
                None => self.add(Action::Read, format!("captures `{}` from the start", input.name)),
                Some(&known) if input.backfill > known => {
                    self.add(Action::Reread, format!("captures `{}` again, on top of its earlier output", input.name));
                }
                Some(_) => {}
            }
        }
        if is_materialization || !is_started_over {
            // What a view's steps and a repartition task read is no news to their user.
            let is_told = |feed: &Feed| !feed.carries_rows && !matches!(spec.kind, TaskKind::Repartition { .. });
            change.feeds().filter(|(feed, _)| is_told(feed)).for_each(|(feed, start)| self.feed(spec, feed, start));
        }
    }

    fn feed(&mut self, spec: &TaskSpec, feed: &Feed, start: FeedStart) {
        let source = &feed.source.collection;
        let label = spec.feed_label(feed);
        let purpose = if spec.view_step.is_some() { String::new() } else { format!(", for {label}") };
        match start {
            FeedStart::Resumed => {}
            FeedStart::First => {
                if spec.kind == TaskKind::Materialization && spec.outputs.is_empty() {
                    self.add(Action::Create, format!("creates `{}` in its destination", feed.name));
                }
                if !source.topic.start_latest {
                    self.add(Action::Read, format!("reads `{}` from the start{purpose}", source.name));
                }
            }
            FeedStart::Again if spec.kind == TaskKind::Materialization => {
                self.add(Action::Rebuild, format!("rebuilds `{}` from the start of `{}`", feed.name, source.name));
            }
            FeedStart::Again => {
                self.add(
                    Action::Reread,
                    format!("reads `{}` again{purpose}, on top of its earlier output", source.name),
                );
            }
        }
    }
}
