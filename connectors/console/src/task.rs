//! One task: what it is made of, the record that stopped it, and its dead letters.

use crate::overview::overview;
use crate::{Console, Named, Nothing, shorten};
use anyhow::{Context, Result};
use derivant_catalog::{Code, Shuffle, Using};
use derivant_live::{Flow, flows};
use derivant_materialize::binding_name;
use derivant_runtime::{Site, describe_key, read_dead_letters, scan};
use serde_json::{Value as Tree, json};
use std::ops::ControlFlow;

const LATEST_LETTERS: i64 = 100;

pub(crate) fn task(console: &Console, Named { name }: Named) -> Result<Tree> {
    let running = console.running();
    let (plan, flows) = (&running.plan, flows(&running.plan));
    let flow = flows.get(&*name).with_context(|| format!("the catalog has no task `{name}`"))?;
    let (mut parts, mut code) = (Vec::new(), Vec::new());
    let mut show = |title: String, it: &Code| {
        let file = it.path.file_name().filter(|_| !it.inline).map(|name| name.to_string_lossy().into_owned());
        code.push(json!({"title": title, "file": file, "text": it.text}));
    };
    if let Some(derivation) = plan.derivations.get(&name) {
        match &derivation.using {
            Using::Sqlite { migrations } => {
                migrations.iter().enumerate().for_each(|(index, it)| show(format!("Migration {index}"), it));
            }
            Using::Python { module, .. } | Using::TypeScript { module } => show("Module".into(), module),
        }
        for transform in &derivation.transforms {
            transform.lambda.iter().for_each(|lambda| show(format!("Lambda of {}", transform.name), lambda));
            let shuffle = match &transform.shuffle {
                Shuffle::Any => "any".into(),
                Shuffle::Key(key) => describe_key(key),
                Shuffle::Lambda(_) => "by a lambda".into(),
            };
            parts.push(
                json!({"name": transform.name, "collection": transform.source.collection.name, "shuffle": shuffle}),
            );
        }
    }
    let bindings = plan.materializations.get(&name).into_iter().flat_map(|spec| &spec.bindings);
    parts.extend(bindings.map(|it| json!({"name": binding_name(it), "collection": it.source.collection.name})));
    let bindings = plan.captures.get(&name).into_iter().flat_map(|spec| &spec.bindings);
    parts.extend(bindings.map(|it| json!({"name": it.resource, "collection": it.target.name})));

    let overview = overview(console, Nothing {})?;
    let status = overview["tasks"].as_array().into_iter().flatten().find(|task| task["name"] == name);
    let place = status.and_then(|task| stopping_place(task["error"].as_str()?));
    let record = place.map(|place| record(&console.host.site, flow, place)).transpose()?;
    Ok(json!({"parts": parts, "code": code, "record": record}))
}

/// The message is all that the log keeps of why another worker's shard stopped.
fn stopping_place(message: &str) -> Option<(&str, u32, i64)> {
    let (topic, rest) = message.lines().next()?.split_once(" stopped at ")?.1.split_once(" partition ")?;
    let (partition, rest) = rest.split_once(", offset ")?;
    Some((topic, partition.parse().ok()?, rest.split(' ').next()?.parse().ok()?))
}

fn record(site: &Site, flow: &Flow, (topic, partition, offset): (&str, u32, i64)) -> Result<Tree> {
    let mut shown = json!({"topic": topic, "partition": partition, "offset": offset});
    let mut sources = flow.reads.iter().map(|(_, source)| &source.collection).filter(|it| it.topic.name == topic);
    if sources.clone().next().is_none() {
        return Ok(Tree::Null);
    }
    if sources.any(|source| source.read_schema.redacts() || source.write_schema.redacts()) {
        shown["note"] = "It is not shown, because its schema redacts some of its values.".into();
        return Ok(shown);
    }
    shown["note"] = "It is no longer in the topic.".into();
    if site.log.bounds(topic)?.get(partition as usize).is_some_and(|at| (at.start..at.stable_end).contains(&offset)) {
        scan(&*site.log, topic, &[(partition, offset..offset + 1)], |_, records| -> Result<_> {
            match records.iter().find(|record| record.offset() == offset).map(|it| it.value().map(str::from_utf8)) {
                Some(Some(Ok(text))) => shown["text"] = shorten(text.into()).into(),
                Some(Some(Err(_))) => shown["note"] = "It is not text.".into(),
                Some(None) => shown["note"] = "It is a tombstone.".into(),
                None => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    Ok(shown)
}

/// Newest first.
pub(crate) fn dead_letters(console: &Console, Named { name }: Named) -> Result<Tree> {
    let (running, mut letters) = (console.running(), Vec::new());
    flows(&running.plan).get(&*name).with_context(|| format!("the catalog has no task `{name}`"))?;
    read_dead_letters(&console.host.site, &name, Some(LATEST_LETTERS), |mut letter| {
        letter["value"] = letter["value"].as_str().map(|text| shorten(text.into())).into();
        letter.as_object_mut().map(|letter| letter.shift_remove("valueBase64"));
        letters.push(letter);
        Ok(())
    })?;
    Ok(letters.into_iter().rev().collect())
}
