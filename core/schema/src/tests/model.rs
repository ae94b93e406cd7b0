//! Full reduction in the plainest way, on trees, for schemas with inline `properties`, `items` and conditionals.

use derivant_doc::Doc;
use serde_json::{Value as Tree, json};
use std::cmp::Ordering;

/// Conditions are all of the form `{required: [name]}` or `{type: "integer"}`.
fn branch<'a>(schema: &'a Tree, value: &Tree) -> &'a Tree {
    let Some(test) = schema.get("if") else { return schema };
    let holds = test["required"][0].as_str().map_or(value.is_number(), |name| value.get(name).is_some());
    &schema[if holds { "then" } else { "else" }]
}

fn order(strategy: &Tree, left: &Tree, right: &Tree) -> Ordering {
    let key = |value: &Tree| value.pointer(strategy["key"][0].as_str().unwrap_or("")).map(Doc::from);
    key(left).as_ref().map(Doc::root).cmp(&key(right).as_ref().map(Doc::root))
}

/// The key's value after each of `docs` in turn, and whether it is deleted. `None` for an error.
pub fn fold(schema: &Tree, docs: &[Tree]) -> Option<(Tree, bool)> {
    let (mut value, mut deleted) = (Tree::Null, true);
    for doc in docs {
        value = if deleted { doc.clone() } else { reduce(schema, Some(&value), doc)? };
        deleted = doc["_meta"]["op"] == "d" || deletes(schema, doc);
    }
    Some((value, deleted))
}

fn deletes(schema: &Tree, value: &Tree) -> bool {
    branch(schema, value)["reduce"]["delete"] == true
}

fn reduce(schema: &Tree, left: Option<&Tree>, right: &Tree) -> Option<Tree> {
    let strategy = &branch(schema, right)["reduce"];
    Some(match (strategy["strategy"].as_str().unwrap_or("lastWriteWins"), left) {
        ("merge", _) => merge(schema, strategy, left, right)?,
        ("set", _) => set(schema, left, right)?,
        ("firstWriteWins", Some(left)) => left.clone(),
        ("sum", Some(left)) => {
            let total = left.as_number()?.as_i128()? + right.as_number()?.as_i128()?;
            serde_json::Number::from_i128(total)?.into()
        }
        ("append", Some(left)) => [left.as_array()?.clone(), right.as_array()?.clone()].concat().into(),
        (name @ ("minimize" | "maximize"), Some(left)) => match order(strategy, left, right) {
            Ordering::Equal if strategy.get("key").is_some() => merge(schema, strategy, Some(left), right)?,
            Ordering::Less if name == "minimize" => left.clone(),
            Ordering::Greater if name == "maximize" => left.clone(),
            _ => right.clone(),
        },
        _ => right.clone(),
    })
}

fn merge(schema: &Tree, strategy: &Tree, left: Option<&Tree>, right: &Tree) -> Option<Tree> {
    if let Some(properties) = right.as_object() {
        let mut merged = left.and_then(Tree::as_object).cloned().unwrap_or_default();
        for (name, later) in properties {
            let schema = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            let value = reduce(schema, merged.remove(name).as_ref(), later)?;
            merged.extend((!deletes(schema, later)).then(|| (name.clone(), value)));
        }
        return Some(merged.into());
    }
    let mut merged = left.and_then(Tree::as_array).cloned().unwrap_or_default();
    for later in right.as_array()? {
        let earlier = merged.iter().position(|item| order(strategy, item, later).is_eq()).map(|at| merged.remove(at));
        let value = reduce(&schema["items"], earlier.as_ref(), later)?;
        merged.extend((!deletes(&schema["items"], later)).then_some(value));
    }
    merged.sort_by(|left, right| order(strategy, left, right));
    Some(merged.into())
}

fn set(schema: &Tree, left: Option<&Tree>, right: &Tree) -> Option<Tree> {
    let lists = |term: &Tree, name: &str| term.get(name).is_some();
    let survives = |name: &str| {
        !lists(&right["remove"], name) && right.get("intersect").is_none_or(|members| lists(members, name))
    };
    let mut members = left.and_then(|left| left.get("add")).cloned();
    members.iter_mut().filter_map(Tree::as_object_mut).for_each(|members| members.retain(|name, _| survives(name)));
    if let Some(added) = right.get("add") {
        members = Some(merge(&schema["properties"]["add"], &Tree::Null, members.as_ref(), added)?);
    }
    Some(members.map_or(json!({}), |members| json!({"add": members})))
}
