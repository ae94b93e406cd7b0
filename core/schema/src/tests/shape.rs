use super::schema;
use crate::{Exists, Types};
use serde_json::json;

#[test]
fn references_intersect_and_branches_unite() {
    let schema = schema(json!({
        "type": "object",
        "$ref": "#Base",
        "properties": {"id": {"maximum": 9}, "next": {"$ref": "#"}},
        "oneOf": [
            {"required": ["kind", "only"], "properties": {"kind": {"const": "a"}, "only": {"type": "string"}}},
            {"required": ["kind"], "properties": {"kind": {"const": 2}}},
        ],
        "if": {"required": ["x"]},
        "then": {"required": ["y"]},
        "definitions": {"base": {"$anchor": "Base", "required": ["id"], "properties": {"id": {"type": "integer"}}}},
    }));
    assert_eq!(schema.shape().anchor.as_deref(), Some("Base"));
    assert_eq!(
        schema.shape().to_json(),
        json!({
            "type": "object",
            "required": ["id", "kind"],
            "properties": {
                "id": {"type": "integer", "maximum": 9},
                "kind": {"type": ["integer", "string"], "enum": [2, "a"]},
                "next": {},
            },
        })
    );
}

#[test]
fn locations_know_whether_they_must_exist() {
    let schema = schema(json!({
        "type": "object",
        "required": ["a", "maybe", "pair"],
        "properties": {
            "a": {
                "type": "object", "required": ["b"], "additionalProperties": false,
                "properties": {"b": {"type": "string"}},
            },
            "maybe": {"type": ["object", "null"], "required": ["b"], "patternProperties": {"^n": {"type": "number"}}},
            "pair": {"type": "array", "minItems": 1, "maxItems": 3, "prefixItems": [{"type": "boolean"}, true]},
        },
    }));
    let locations = schema.shape().locations();
    let listed: Vec<_> = locations.iter().map(|it| format!("{} {:?}", it.pointer, it.exists)).collect();
    let expected = " Must,/a Must,/a/b Must,/maybe Must,/maybe/b May,/pair Must,/pair/0 Must,/pair/1 May";
    assert_eq!(listed.join(","), expected);
    for (pointer, types, exists) in [
        ("/a/b", Types::STRING, Exists::Must),
        ("/a/c", Types::NONE, Exists::Cannot),
        ("/a/b/c", Types::NONE, Exists::Cannot),
        ("/maybe/n1", Types::NUMBER, Exists::May),
        ("/other/deep", Types::ANY, Exists::Implicit),
        ("/pair/2", Types::ANY, Exists::Implicit),
        ("/pair/3", Types::NONE, Exists::Cannot),
    ] {
        let (shape, found) = schema.shape().locate(&pointer.parse().unwrap());
        assert_eq!((shape.types, found), (types, exists), "{pointer}");
    }
}
