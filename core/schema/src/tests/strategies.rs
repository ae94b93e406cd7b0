use super::{combine, reduce_fully, schema};
use crate::Schema;
use serde_json::{Value as Tree, json};
use std::sync::Arc;

/// The strategy sits behind a conditional, so that any type of value may reach it.
fn with(strategy: Tree, mut rest: Tree) -> Arc<Schema> {
    rest["reduce"] = strategy;
    schema(json!({"type": "object", "reduce": {"strategy": "merge"}, "properties": {"v": {"if": true, "then": rest}}}))
}

fn wrap(values: Tree) -> Vec<Tree> {
    values.as_array().unwrap().iter().map(|value| json!({"v": value})).collect()
}

/// Each row has values to reduce into a document that has none, and the result or `{"error": part of the message}`.
#[track_caller]
fn table(schema: &Schema, rows: Tree) {
    for row in rows.as_array().unwrap() {
        let result = reduce_fully(schema, &[vec![json!({})], wrap(row[0].clone())].concat());
        match (result, row[1]["error"].as_str()) {
            (Err(message), Some(part)) => assert!(message.contains(part), "{row}: {message}"),
            (result, _) => assert_eq!(result, Ok((json!({"v": row[1]}), false)), "{row}"),
        }
    }
}

fn named(strategy: &str) -> Arc<Schema> {
    with(json!({"strategy": strategy}), json!({}))
}

fn summed() -> Tree {
    json!({"type": "number", "reduce": {"strategy": "sum"}})
}

#[test]
fn first_and_last_write_wins() {
    table(&named("firstWriteWins"), json!([[[1, 2], 1], [[null, 2], null]]));
    let last = with(json!({"strategy": "lastWriteWins"}), json!({"properties": {"n": summed()}}));
    table(&last, json!([[[1, null], null], [[{"n": 1, "m": 1}, {"n": 2}], {"n": 2}]]));
    let strict = with(json!({"strategy": "lastWriteWins", "associative": false}), json!({}));
    assert_eq!(combine(&strict, &wrap(json!([1, 1, 2]))), wrap(json!([1, 2])));
    assert!(!Schema::any_object().reduces() && last.reduces());
}

#[test]
fn append() {
    let rows = json!([
        [[[1], [], [2, 1]], [1, 2, 1]],
        [[[1], 2], {"error": "/v is a number, but `append` needs an array"}],
    ]);
    table(&named("append"), rows);
    assert_eq!(reduce_fully(&named("append"), &wrap(json!([null, [1]]))).unwrap().0, json!({"v": null}));
    assert!(named("append").counts_twice() && !named("maximize").counts_twice());
}

#[test]
fn sum() {
    let rows = json!([
        [[1, 2, -5], -2],
        [[1, 0.5], 1.5],
        [[i64::MAX, i64::MAX, 1], u64::MAX],
        [[u64::MAX, i64::MIN], i64::MAX],
        [[u64::MAX, 1], {"error": "/v overflows"}],
        [[i64::MIN, -1], {"error": "/v overflows"}],
        [[1e308, 1e308], {"error": "/v overflows"}],
        [["0.10", 0.2], "0.3"],
        [["1.50", "-1.5"], "0"],
        [["60", "40"], "100"],
        [[u64::MAX, "1"], "18446744073709551616"],
        [[1, "1e999999999"], {"error": "cannot read as a number"}],
        [[1, "NaN"], {"error": "cannot read as a number"}],
        [[1, null], {"error": "/v is null, but `sum` needs a number"}],
    ]);
    table(&named("sum"), rows);
}

#[test]
fn minimize_and_maximize() {
    table(&named("minimize"), json!([[[2, 1, 3], 1], [[2, null, 1], null], [[1, 1.0], 1.0], [["a", true], true]]));
    table(&named("maximize"), json!([[[2, null], 2], [["b", "ab", 9], "b"], [[[1], [1, 0]], [1, 0]]]));
    let keyed = with(json!({"strategy": "maximize", "key": ["/k"]}), json!({"properties": {"n": summed()}}));
    let rows = json!([
        [[{"k": 2, "n": 1}, {"k": 1, "n": 5}], {"k": 2, "n": 1}],
        [[{"k": 2, "n": 1, "a": 0}, {"k": 2, "n": 5}], {"k": 2, "n": 6, "a": 0}],
        [[{"k": null}, {"n": 5}], {"k": null}],
    ]);
    table(&keyed, rows);
    let pairs = with(json!({"strategy": "minimize", "key": ["/0"]}), json!({"items": [true, summed()]}));
    table(&pairs, json!([[[["a", 1], ["b", 7], ["a", 2]], ["a", 3]]]));
}

#[test]
fn merge() {
    let plain = with(json!({"strategy": "merge"}), json!({"items": summed(), "additionalProperties": summed()}));
    let rows = json!([
        [[{"a": 1, "b": 1}, {"c": 1, "a": 2}], {"a": 3, "b": 1, "c": 1}],
        [[[1, 1], [2], [0, 0, 5]], [3, 1, 5]],
        [[[1], {"a": 1}], {"a": 1}],
        [[{"a": 1}, null], {"error": "/v is null, but `merge` needs an object or an array"}],
        [[[1], [1, true]], {"error": "/v/1 is a boolean"}],
    ]);
    table(&plain, rows);
    assert_eq!(combine(&plain, &wrap(json!([null, {"a": 1}]))).len(), 2);

    let item = json!({
        "type": "object", "properties": {"n": summed()},
        "if": {"required": ["gone"]},
        "then": {"reduce": {"strategy": "merge", "delete": true}},
        "else": {"reduce": {"strategy": "merge"}},
    });
    let keyed = with(json!({"strategy": "merge", "key": ["/k"]}), json!({"items": item, "additionalProperties": item}));
    let rows = json!([
        [[[{"k": 1, "n": 1}, {"k": 3}], [{"k": 1, "n": 2}, {"k": 2}]], [{"k": 1, "n": 3}, {"k": 2}, {"k": 3}]],
        [[[{"k": 1}, {"k": 2}], [{"k": 1, "gone": 1}, {"k": 9, "gone": 1}]], [{"k": 2}]],
        [[{"a": {}, "b": {}}, {"a": {"gone": 1}}], {"b": {}}],
    ]);
    table(&keyed, rows);
}

#[test]
fn set() {
    let add = json!({"add": {"additionalProperties": summed()}});
    let set = with(json!({"strategy": "set"}), json!({"properties": add}));
    let rows = json!([
        [[{"add": {"a": 1, "b": 1}}, {"add": {"a": 2, "b": 2}, "remove": {"b": 0}}], {"add": {"a": 3, "b": 2}}],
        [[{"add": {"a": 1, "b": 1}}, {"add": {"c": 1}, "intersect": {"b": 0}}], {"add": {"b": 1, "c": 1}}],
        [[{"add": [1, 3]}, {"add": [2, 3], "remove": [1]}], {"add": [2, 3]}],
        [[{"add": [1]}, {"add": {}}], {"error": "/v is not a `set`"}],
        [[{"remove": [], "intersect": []}], {"error": "/v is not a `set`"}],
        [[{"other": []}], {"error": "/v is not a `set`"}],
    ]);
    table(&set, rows);

    for (left, right, kept) in [
        (json!({"remove": [1, 2]}), json!({"remove": [2, 3]}), json!({"remove": [1, 2, 3]})),
        (json!({"remove": [1, 2]}), json!({"intersect": [2, 3]}), json!({"intersect": [3]})),
        (json!({"intersect": [1, 2]}), json!({"remove": [2, 3]}), json!({"intersect": [1]})),
        (json!({"intersect": [1, 2]}), json!({"intersect": [2, 3]}), json!({"intersect": [2]})),
        (json!({"remove": [1]}), json!({"add": [1]}), json!({"add": [1], "remove": [1]})),
    ] {
        assert_eq!(combine(&set, &wrap(json!([{"add": [0]}, left, right]))), wrap(json!([{"add": [0]}, kept])));
    }
    assert_eq!(combine(&set, &wrap(json!([{"add": [2]}, {"add": [1]}]))), wrap(json!([{"add": [1, 2]}])));
}

#[test]
fn json_schema_merge() {
    let closed = |name: &str| {
        let properties = json!({name: {"type": "string"}});
        json!({"type": "object", "required": [name], "properties": properties, "additionalProperties": false})
    };
    let generation = |id: &str, name: &str| json!({"type": name, "x-collection-generation-id": id});
    let mut limited = closed("b");
    limited["x-complexity-limit"] = 1.into();
    let text = json!({"type": "string"});
    let rows = json!([
        [[{"type": "integer", "minimum": 1}, {"type": "number", "minimum": 3}], {"type": "number", "minimum": 1}],
        [
            [closed("a"), closed("b")],
            {"type": "object", "properties": {"a": text, "b": text}, "additionalProperties": false},
        ],
        [
            [closed("a"), limited],
            {"type": "object", "properties": {"a": text}, "additionalProperties": text, "x-complexity-limit": 1},
        ],
        [[generation("02", "string"), generation("01", "null")], generation("02", "string")],
        [[generation("02", "string"), generation("03", "null")], generation("03", "null")],
        [[{}, {"x-complexity-limit": 0}], {"error": "between 1 and 100000"}],
        [[{}, {"typo": 1}], {"error": "/v needs two valid schemas"}],
    ]);
    table(&named("jsonSchemaMerge"), rows);
}

#[test]
fn two_strategies_at_one_location_are_an_error() {
    let both = with(json!({"strategy": "sum"}), json!({"allOf": [{"reduce": {"strategy": "maximize"}}]}));
    table(&both, json!([[[1], {"error": "/v has two different `reduce` annotations, `sum` and `maximize`"}]]));
}

#[test]
fn annotations_reach_patterns_dependents_and_unevaluated_properties() {
    let rest = json!({
        "allOf": [{"properties": {"plain": true}}],
        "patternProperties": {"^max": {"reduce": {"strategy": "maximize"}}},
        "unevaluatedProperties": summed(),
    });
    let rows =
        json!([[[{"plain": 5, "max": 5, "n": 5}, {"plain": 1, "max": 1, "n": 1}], {"plain": 1, "max": 5, "n": 6}]]);
    table(&with(json!({"strategy": "merge"}), rest), rows);
    let rest = json!({"dependentSchemas": {"add": {"properties": {"n": summed()}}}});
    let rows = json!([[[{"n": 5}, {"n": 1}, {"n": 2, "add": 0}], {"n": 3, "add": 0}]]);
    table(&with(json!({"strategy": "merge"}), rest), rows);
}

#[test]
fn a_delete_ends_the_value() {
    let (schema, meta) = (named("sum"), json!({"op": "d"}));
    let (one, delete) = (json!({"v": 1}), json!({"_meta": meta}));
    let reduce = |docs: &[&Tree]| reduce_fully(&schema, &docs.iter().copied().cloned().collect::<Vec<_>>()).unwrap();
    assert_eq!(reduce(&[&delete]), (delete.clone(), true));
    assert_eq!(reduce(&[&one, &one, &delete]), (json!({"v": 2, "_meta": meta}), true));
    assert_eq!(reduce(&[&one, &delete, &one]), (one.clone(), false));
    let unsummable = json!({"v": null, "_meta": meta});
    assert_eq!(reduce(&[&one, &unsummable]), (unsummable.clone(), true));
    let docs = [one.clone(), delete.clone(), delete, one];
    assert_eq!(combine(&schema, &docs), docs);
}
