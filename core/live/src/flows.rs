//! What each task reads and writes, and so which tasks a change of the catalog reaches.

use crate::{Kind, Specs};
use derivant_catalog::{Collection, Plan, Source, TaskSettings};
use derivant_materialize::binding_name;
use derivant_runtime::{describe_key, upstream_resets};
use std::collections::{BTreeMap, BTreeSet};

pub struct Flow<'a> {
    /// [`Kind::Collection`] for a derivation.
    pub kind: Kind,
    pub task: &'a TaskSettings,
    /// With the name of the transform or binding.
    pub reads: Vec<(String, &'a Source)>,
    pub writes: Vec<&'a Collection>,
}

/// By task.
pub fn flows(plan: &Plan) -> BTreeMap<&str, Flow<'_>> {
    let captures = plan.captures.values().map(|capture| {
        let writes = capture.bindings.iter().map(|binding| &*binding.target).collect();
        Flow { kind: Kind::Capture, task: &capture.task, reads: Vec::new(), writes }
    });
    let derivations = plan.derivations.values().map(|derivation| {
        let reads = derivation.transforms.iter().map(|transform| (transform.name.clone(), &transform.source)).collect();
        Flow { kind: Kind::Collection, task: &derivation.task, reads, writes: vec![&*derivation.collection] }
    });
    let materializations = plan.materializations.values().map(|spec| {
        let reads = spec.bindings.iter().map(|binding| (binding_name(binding), &binding.source)).collect();
        Flow { kind: Kind::Materialization, task: &spec.task, reads, writes: Vec::new() }
    });
    captures.chain(derivations).chain(materializations).map(|flow| (flow.task.name.as_str(), flow)).collect()
}

/// The tasks that start or restart. One whose source merely has a new lambda is not among them.
pub fn changed_tasks(before: (&Specs, &Plan), after: (&Specs, &Plan)) -> BTreeSet<String> {
    let footprint = |(specs, plan): (&Specs, &Plan), flow: &Flow| {
        let collections = flow.reads.iter().map(|(_, source)| &*source.collection).chain(flow.writes.iter().copied());
        let collections: Vec<_> = collections.map(|it| (describe(it), upstream_resets(plan, it))).collect();
        (specs.digest(flow.kind, &flow.task.name).map(String::from), collections)
    };
    let old = flows(before.1);
    let is_changed =
        |name, flow: &Flow| old.get(name).is_none_or(|old| footprint(before, old) != footprint(after, flow));
    flows(after.1).into_iter().filter(|(name, flow)| is_changed(*name, flow)).map(|(name, _)| name.into()).collect()
}

/// All that a collection's readers and writers depend on.
fn describe(collection: &Collection) -> String {
    let explicit = collection.projections.iter().filter(|projection| projection.explicit);
    let explicit: Vec<_> = explicit.map(|it| (&it.field, &it.location, it.partition)).collect();
    let (write, read) = (collection.write_schema.json(), collection.read_schema.json());
    let settings = (&collection.topic, collection.writer, collection.key.as_ref().map(describe_key), collection.infers);
    format!("{settings:?} {explicit:?} {write} {read}")
}
