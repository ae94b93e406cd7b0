//! A derivation as a task: its spec, completed by what only its code can tell, and the work of its shards.

use crate::changes::UnchangedColumns;
use crate::division::DerivationDivider;
use crate::forecast::Forecast;
use crate::module::ClassMemory;
use crate::operator::Deriver;
use crate::repartition::Repartitioner;
use crate::{Prepared, Program, Programs, ShardSpec};
use derivant_catalog::{Derivation, Diagnostics, Plan, Shuffle, Transform, Window};
use derivant_task::{Routing, Task, TaskGraph, TaskSpec, Work};
use std::sync::Arc;

/// The tasks of the derivations that have programs, each followed by the internal tasks that serve it.
pub fn derivation_tasks(plan: &Plan, graph: &TaskGraph, programs: &Programs) -> Vec<Task> {
    let mut tasks = Vec::new();
    for spec in graph.iter() {
        let name = spec.public_name();
        let (Some(derivation), Some(program)) = (plan.derivations.get(name), programs.get(name)) else { continue };
        tasks.extend(match program {
            Prepared::View(step_task) => Some(step_task(spec)),
            Prepared::Lambdas(_) if spec.is_internal() => repartition_task(spec, derivation),
            Prepared::Lambdas(program) => {
                Some(derivation_task(spec, derivation, program.clone(), ShardSpec::default()))
            }
        });
    }
    tasks
}

/// `template` gives each shard's class the state that a preview asks for.
pub fn derivation_task(
    spec: &TaskSpec,
    derivation: &Derivation,
    program: Arc<dyn Program>,
    template: ShardSpec,
) -> Task {
    let mut spec = spec.clone();
    if unshuffled_state(derivation, &*program).is_some() {
        spec.shards = Some(1);
    }
    if (0..spec.feeds.len()).any(|transform| keeps_state(&*program, transform)) {
        spec.state_form = Some(program.state_form());
    }
    if let Some(rules) = program.time_rules() {
        rules.apply_to(&mut spec);
    }
    for (transform, feed) in spec.feeds.iter_mut().enumerate() {
        match &mut feed.routing {
            Routing::Lambda { fingerprint, .. } => *fingerprint = program.shuffle_fingerprint(transform),
            Routing::Any | Routing::Key(_) => feed.reads = program.reads(transform),
        }
    }

    let has_sessions = matches!(derivation.window, Some(Window::Session { .. }));
    let language = program.clone();
    spec.dividers = Some(Arc::new(move |family| {
        Box::new(DerivationDivider { family, has_sessions, of_language: language.divider() })
    }));

    let planned = derivation.clone();
    let lambdas = program.clone();
    let unchanged = UnchangedColumns::new(derivation, &*program);
    let forecast = Forecast::default();
    let work = Work::operator(move |shard| {
        let dir = shard.dir.clone();
        let instance = lambdas.open(&ShardSpec { index: shard.index, count: shard.count, dir, ..template.clone() })?;
        Deriver::new(&planned, instance, unchanged.clone(), forecast.clone(), shard)
    });
    Task { spec, work, shufflers: Some(Arc::new(move |transform| program.shuffler(transform))) }
}

fn repartition_task(spec: &TaskSpec, parent: &Derivation) -> Option<Task> {
    let transform = parent.transforms.iter().find(|transform| transform.name == spec.feeds[0].name)?;
    let Shuffle::Key(key) = transform.shuffle.clone() else { return None };
    let source = transform.source.collection.clone();
    Some(Task::new(spec, Work::operator(move |shard| Ok(Repartitioner::new(&key, &source, shard)))))
}

fn keeps_state(program: &dyn Program, transform: usize) -> bool {
    program.is_stateful(transform) && program.class_memory() != Some(&ClassMemory::None)
}

/// The transform, if any, whose state would be split at random among several shards.
fn unshuffled_state<'a>(derivation: &'a Derivation, program: &dyn Program) -> Option<&'a Transform> {
    let is_unshuffled = |transform: &Transform| matches!(transform.shuffle, Shuffle::Any) && !transform.read_only;
    let mut transforms = derivation.transforms.iter().enumerate();
    transforms
        .find(|(index, transform)| is_unshuffled(transform) && keeps_state(program, *index))
        .map(|(_, transform)| transform)
}

/// Says how to scale a derivation that has to run as one shard.
pub fn warn_of_unshuffled_state(derivation: &Derivation, program: &dyn Program, diagnostics: &mut Diagnostics) {
    let Some(transform) = unshuffled_state(derivation, program).filter(|_| derivation.task.shards != Some(1)) else {
        return;
    };
    let (task, name) = (&derivation.task.name, &transform.name);
    let mut message =
        format!("`{task}` runs as one shard, because transform `{name}` is stateful under `shuffle: any`");
    let mut hint =
        "to scale it, use `shuffle: {key: [...]}` with the key that its state is kept by; or say `shards: {count: 1}`"
            .to_owned();
    if let Some(ClassMemory::Possible(reason)) = program.class_memory() {
        message += &format!(": its class {reason}");
        hint += ". If no document depends on an earlier one, give the transform `lambda: {readOnly: true}`";
    }
    diagnostics.warn(&transform.span, message, hint);
}
