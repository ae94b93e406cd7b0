//! `derivant status`

use crate::session::Session;
use derivant_catalog::{Plan, Source};
use derivant_runtime::{Outline, read_statuses, repartition_names};

pub fn run(session: &Session) -> anyhow::Result<()> {
    let outlines = outlines(&session.plan()?, &session.settings.namespace);
    crate::terminal::print_rows(&read_statuses(&session.site_to_read()?, &outlines)?)
}

/// What each task reads, found without preparing its code or resolving its secrets.
pub fn outlines(plan: &Plan, namespace: &str) -> Vec<Outline> {
    let feed = |name: &str, source: &Source| (name.to_owned(), source.collection.topic.name.clone());
    let mut outlines: Vec<Outline> = plan.captures.keys().map(|name| (name.clone(), Vec::new())).collect();
    for (name, derivation) in &plan.derivations {
        let mut feeds = Vec::new();
        for transform in &derivation.transforms {
            if transform.repartition {
                let (task, topic) = repartition_names(namespace, name, &transform.name);
                outlines.push((task, vec![feed(&transform.name, &transform.source)]));
                feeds.push((transform.name.clone(), topic));
            } else {
                feeds.push(feed(&transform.name, &transform.source));
            }
        }
        outlines.push((name.clone(), feeds));
    }
    for (name, materialization) in &plan.materializations {
        let feeds = materialization.bindings.iter().map(|it| feed(&derivant_materialize::binding_name(it), &it.source));
        outlines.push((name.clone(), feeds.collect()));
    }
    outlines
}
