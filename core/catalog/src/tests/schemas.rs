//! Bundling, the `flow://` schemas, keys and projections.

use super::*;
use crate::{Location, Projection};
use derivant_schema::{Inference, Types};

fn fields(projections: &[Projection]) -> Vec<&str> {
    projections.iter().map(|projection| projection.field.as_str()).collect()
}

#[test]
fn references_reach_files_fragments_anchors_ids_and_themselves() {
    let plan = sound(load_files(&[
        (
            "flow.yaml",
            "collections:
  by-pointer: {schema: 'lib/shapes.yaml#/$defs/tree'}
  by-anchor: {schema: 'lib/shapes.yaml#Tree'}
  inline:
    schema:
      $ref: lib/shapes.yaml#Tree
      required: [size]
      properties:
        $ref: {$ref: '#/$defs/a b~1c'}
      $defs:
        a b/c: {const: {$ref: nowhere.yaml}}",
        ),
        (
            "lib/shapes.yaml",
            "$id: https://example.com/shapes
$defs:
  unused: {type: nonsense}
  label: {$id: label, type: string}
  tree:
    $anchor: Tree
    type: object
    properties:
      label: {$ref: label}
      size: {$ref: ../size.json}
      children: {type: array, items: {$ref: '#/$defs/tree'}}",
        ),
        ("size.json", r#"{"type": "integer"}"#),
    ]));
    for collection in plan.collections.values() {
        assert!(accepts(collection, r#"{"size": 1, "children": [{"label": "a", "children": []}]}"#));
        assert!(!accepts(collection, r#"{"size": 1, "children": [{"children": [{"label": 1}]}]}"#));
        assert!(!accepts(collection, r#"{"size": "1"}"#));
        assert!(!collection.read_schema.json().to_string().contains("file:"));
    }
    let inline = &plan.collections["inline"];
    assert!(accepts(inline, r#"{"size": 1, "$ref": {"$ref": "nowhere.yaml"}}"#));
    assert!(!accepts(inline, r#"{"size": 1, "$ref": 2}"#) && !accepts(inline, "{}"));
}

#[test]
fn many_collections_on_one_file_each_take_only_their_part() {
    let each = |line: fn(usize) -> String| (0..500).map(line).collect::<String>();
    let schemas = each(|n| format!("  s{n}: {{type: object, properties: {{id: {{$ref: '#/$defs/id'}}}}}}\n"));
    let collections = each(|n| {
        format!(
            "  c/{n}:\n    key: [/id]\n    schema: all.yaml#/$defs/s{n}
    derive:
      using: {{sqlite: {{}}}}
      transforms: [{{name: t, source: c/{}, shuffle: {{key: [/id]}}, lambda: SELECT $id;}}]\n",
            (n + 1) % 500
        )
    });
    let files = [
        ("flow.yaml", format!("collections:\n{collections}")),
        ("all.yaml", format!("$defs:\n  id: {{type: string}}\n{schemas}")),
    ];
    let plan = sound(load_files(&files));
    assert_eq!(plan.derivations.len(), 500);
    assert!(plan.collections.values().all(|collection| collection.read_schema.json().to_string().len() < 200));
}

#[test]
fn a_read_schema_joins_the_write_schema_and_what_is_inferred() {
    for (base, is_strict) in [("write-schema", true), ("relaxed-write-schema", false)] {
        let plan = plan(&format!(
            "collections:
  people:
    key: [/id]
    writeSchema:
      type: object
      required: [id]
      properties: {{id: {{$ref: '#/$defs/id'}}, score: {{type: number}}}}
      $defs: {{id: {{type: string}}}}
    readSchema:
      allOf: [$ref: 'flow://{base}', $ref: 'flow://inferred-schema']
      $defs:
        flow://inferred-schema: {{$id: 'flow://inferred-schema', required: [stale]}}
        flow://write-schema: {{$id: 'flow://write-schema', required: [stale]}}"
        ));
        let people = &plan.collections["people"];
        assert!(people.infers && accepts(people, r#"{"id": "a", "anything": 1}"#));
        assert_eq!(accepts(people, r#"{"id": 1}"#), !is_strict);

        let mut inference = Inference::default();
        inference.widen(doc(r#"{"id": "a", "score": 1, "home": {"city": "Oslo"}}"#).root());
        let projections = people.projections_with(Some(&inference.shape()));
        let find = |field: &str| projections.iter().find(|projection| projection.field == field).unwrap();
        assert_eq!((find("home/city").shape.types, find("home/city").must_exist), (Types::STRING, false));
        assert_eq!(find("score").shape.types, if is_strict { Types::NUMBER } else { Types::INTEGER });
        assert_eq!(people.projections.iter().find(|it| it.field == "id").unwrap().shape.types, Types::STRING);
    }
}

#[test]
fn a_pulled_write_schema_may_be_the_inferred_one() {
    let plan = plan("collections: {c: {key: [/id], schema: {$ref: 'flow://inferred-schema'}}}");
    assert!(plan.collections["c"].infers && accepts(&plan.collections["c"], r#"{"id": 1}"#));
}

#[test]
fn split_schemas_must_agree_on_the_key_and_redact_on_write() {
    let loaded = load_files(&[(
        "flow.yaml",
        "collections:
  c:
    key: [/id]
    writeSchema: {type: object, properties: {id: {type: string}}}
    readSchema: {type: object, properties: {id: {type: integer}, pin: {redact: {strategy: block}}}}",
    )]);
    assert_eq!(
        messages(&loaded),
        [
            "`/pin` is redacted only in the read schema, which hides nothing",
            "key `/id` is string in the write schema, but integer in the read schema"
        ]
    );
}

#[test]
fn with_no_schema_any_location_can_be_a_key_or_a_projection() {
    let plan = plan("collections: {events: , keyed: {key: [/a/b], projections: {city: /home/city}}}");
    assert!(plan.collections["events"].key.is_none() && plan.collections["events"].infers);
    let expected = ["_meta/flow_truncated", "a/b", "city", "flow_document", "flow_published_at"];
    assert_eq!(fields(&plan.collections["keyed"].projections), expected);
}

#[test]
fn projections_are_automatic_and_can_be_added_or_renamed() {
    let plan = plan(
        "collections:
  c:
    key: [/id]
    schema:
      type: object
      required: [id]
      properties:
        id: {type: [integer, 'null'], default: 7}
        a: {type: object, properties: {b: {type: string}}, additionalProperties: {type: string}}
        pair: {type: array, items: [{type: string}], additionalItems: {type: integer}}
    projections: {a_b: /a/b, whole: '', at: /_meta/uuid/date-time}",
    );
    let collection = &plan.collections["c"];
    let expected = ["_meta/flow_truncated", "a", "a/b", "a_b", "at", "id", "pair", "pair/0", "whole"];
    assert_eq!(fields(&collection.projections), expected);
    assert_eq!(collection.projections[4].location, Location::PublishedAt);
    let mut key = Vec::new();
    collection.key.as_ref().unwrap().write(doc("{}").root(), &mut key);
    assert_eq!(key, b"7");
}

#[test]
fn a_delete_condition_that_pins_required_draws_no_warning() {
    plan(
        "collections:
  c:
    key: [/id]
    schema:
      type: object
      properties: {id: {type: string}}
      if: {required: [_meta], properties: {_meta: {required: [op], properties: {op: {const: d}}}}}
      then: {reduce: {strategy: merge, delete: true}}
      else: {reduce: {strategy: merge}}",
    );
}
