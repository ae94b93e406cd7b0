use super::{schema, verdict};
use crate::{Schema, relax};
use serde_json::{Value as Tree, json};

fn errors(json: Tree) -> Vec<String> {
    let errors = Schema::compile(json).unwrap_err();
    errors.iter().map(|error| format!("{}: {error}; {}", error.pointer, error.hint.as_deref().unwrap())).collect()
}

#[track_caller]
fn refuses(json: Tree, start: &str) {
    let errors = errors(json);
    assert!(errors.len() == 1 && errors[0].starts_with(start), "{errors:#?}");
}

fn merged(property: Tree) -> Tree {
    json!({"type": "object", "reduce": {"strategy": "merge"}, "properties": {"a": property}})
}

#[test]
fn misspellings_are_all_reported_with_a_guess() {
    let json = json!({
        "requried": ["a"],
        "properties": {
            "a": {"type": "int"},
            "b": {"format": "date_time"},
            "c": {"reduce": {"strategy": "maximise"}},
            "d": {"$ref": "#/$defs/adress"},
            "e": "string",
        },
        "$defs": {"address": {"x-mine": 1, "required": true}},
    });
    assert_eq!(
        errors(json),
        [
            "/requried: `requried` is not a schema keyword; did you mean `required`?",
            "/properties/a/type: `int` is not a type; did you mean `integer`?",
            "/properties/b/format: `date_time` is not a known format; did you mean `date-time`?",
            "/properties/c/reduce/strategy: `maximise` is not a `reduce` strategy; did you mean `maximize`?",
            "/properties/d/$ref: `#/$defs/adress` refers to nothing; did you mean `address`?",
            "/properties/e: a schema must be an object, true or false; for example, `{type: string}`",
            "/$defs/address/required: `required` takes a list of property names, beside `properties`; \
                for example, `required: [id]`",
        ]
    );
}

#[test]
fn options_and_patterns_are_checked() {
    refuses(json!({"reduce": {"strategy": "sum", "key": []}}), "/reduce: `sum` cannot take these options");
    refuses(json!({"reduce": {"strategy": "merge", "associative": false}}), "/reduce: `merge` cannot take");
    refuses(json!({"reduce": {"strategy": "merge", "key": ["id"]}}), "/reduce: `merge` cannot take");
    refuses(json!({"reduce": "sum"}), "/reduce: `reduce` needs a `strategy`; for example, `reduce: {strategy: sum}`");
    refuses(json!({"redact": {"strategy": "block", "salt": 1}}), "/redact: `block` cannot take");
    refuses(json!({"pattern": "(?=a)"}), "/pattern: `(?=a)` is not a supported");
    refuses(json!({"patternProperties": {"(": true}}), "/patternProperties/(: `(` is not a supported");
}

#[test]
fn unsound_annotations_are_refused() {
    let (sum, set) = (json!({"strategy": "sum"}), json!({"strategy": "set"}));
    let orphan =
        json!({"properties": {"a": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer", "reduce": sum}}});
    refuses(orphan, "/$defs/n/reduce: /a has `sum`, but its parent has no `reduce`; give the document");
    let cases = [
        (json!({"type": "string", "reduce": sum}), "/reduce: /a may be string, but `sum` needs numbers"),
        (json!({"type": ["integer", "null"], "reduce": sum}), "/reduce: /a may be integer or null, but `sum`"),
        (json!({"reduce": sum}), "/reduce: /a may be of any type"),
        (json!({"type": "object", "nullable": true, "reduce": {"strategy": "merge"}}), "/reduce: /a may be null or"),
        (json!({"type": "array", "reduce": set}), "/reduce: /a may be array, but `set`"),
        (json!({"type": "object", "reduce": set, "properties": {"b": {}}}), "/reduce: /a is a `set`, but has"),
        (json!({"type": "integer", "redact": {"strategy": "sha256"}}), "/redact: /a cannot be a string"),
        (
            json!({"type": "integer", "default": "0"}),
            "/default: this `default` does not fit its own schema; `default` is",
        ),
    ];
    for (property, start) in cases {
        refuses(merged(property), &format!("/properties/a{start}"));
    }
    let required = |property| json!({"type": "object", "required": ["a"], "properties": {"a": property}});
    refuses(required(json!({"type": "string", "const": 1})), "/properties/a: /a is required, but can hold no value");
    refuses(required(json!({"redact": {"strategy": "block"}})), "/properties/a/redact: /a is required, but `block`");
    let meta = json!({"properties": {"_meta": {"redact": {"strategy": "block"}}}});
    refuses(meta, "/properties/_meta/redact: /_meta cannot be redacted");

    schema(merged(json!({"type": ["integer", "null"], "if": {"type": "integer"}, "then": {"reduce": sum}})));
    schema(merged(json!({"type": "string", "format": "uint64", "reduce": sum})));
}

#[test]
fn a_conditional_reduction_without_required_is_warned_of() {
    let warnings = |test: Tree, required: &[&str]| {
        let then = json!({"reduce": {"strategy": "merge", "delete": true}});
        let schema = schema(json!({"type": "object", "required": required, "if": test, "then": then}));
        schema.warnings().iter().map(|warning| format!("{}: {warning}", warning.pointer)).collect::<Vec<_>>()
    };
    let op = json!({"op": {"const": "d"}});
    assert_eq!(
        warnings(json!({"required": ["_meta"], "properties": {"_meta": {"properties": op}}}), &[]),
        ["/if: this `if` chooses a reduction, and also matches a value that lacks `_meta/op`"]
    );
    assert_eq!(warnings(json!({"properties": op}), &[]).len(), 1);
    assert!(warnings(json!({"properties": op}), &["op"]).is_empty());
    assert!(warnings(json!({"properties": op, "required": ["op"]}), &[]).is_empty());
}

#[test]
fn cycles_depth_and_expansion_are_limited() {
    refuses(json!({"$ref": "#"}), ": this reference goes round in a circle");
    refuses(
        json!({"properties": {"a": {"not": {"$ref": "#/properties/a"}}}}),
        "/properties/a/not: this reference goes",
    );

    let chain = |length: usize, link: &dyn Fn(Tree) -> Tree| {
        let next = |at: usize| json!({"$ref": format!("#/$defs/{}", at + 1)});
        let mut definitions: Tree = (0..length).map(|at| (at.to_string(), link(next(at)))).collect();
        definitions[length.to_string()] = json!({"type": "integer"});
        json!({"$ref": "#/$defs/0", "$defs": definitions})
    };
    refuses(
        chain(40, &|next| json!({"properties": {"a": next, "b": next}})),
        ": the schema has more than 100000 parts",
    );
    refuses(chain(14, &|next| json!({"allOf": [next, next, next]})), ": the schema has more than 100000 parts");
    assert!(errors(chain(5000, &|next| next))[0].contains("nested more than"));
    assert!(errors(chain(5000, &|next| json!({"items": next})))[0].contains("nested more than"));

    let nested = |depth, name: &str, inner: Tree| (0..depth).fold(inner, |inner, _| json!({name: inner}));
    assert!(errors(nested(101, "items", json!({})))[0].contains("nested more than"));
    let deepest = schema(nested(99, "additionalProperties", json!({"multipleOf": 2})));
    assert!(verdict(&deepest, &nested(99, "a", json!(1))).ends_with("wants a multiple of 2"));
}

#[test]
fn a_recursive_diamond_takes_a_deep_document() {
    let again = json!({"properties": {"a": {"$ref": "#"}}});
    let schema = schema(json!({"type": "object", "reduce": {"strategy": "merge"}, "allOf": [again, again]}));
    let nested = |inner| (0..127).fold(inner, |inner, _| json!({"a": inner}));
    assert_eq!(verdict(&schema, &nested(json!({}))), "");
    assert!(verdict(&schema, &nested(json!(1))).ends_with("is 1, but the schema wants an object"));
    let merged = super::combine(&schema, &[nested(json!({"x": 1})), nested(json!({"y": 2}))]);
    assert_eq!(merged, [nested(json!({"x": 1, "y": 2}))]);
}

#[test]
fn recursive_branches_refuse_a_deep_document() {
    let branch = |least: u32| json!({"type": "object", "minProperties": least, "properties": {"a": {"$ref": "#"}}});
    for keyword in ["anyOf", "oneOf"] {
        let doc = (0..100).fold(json!(1), |inner, _| json!({"a": inner}));
        let message = verdict(&schema(json!({keyword: [branch(0), branch(1)]})), &doc);
        assert!(message.ends_with(&format!("wants a match for one of its `{keyword}` branches")), "{message}");
    }
}

#[test]
fn a_relaxed_schema_keeps_its_reductions_and_its_own_files() {
    let write = json!({
        "type": "object", "required": ["a"], "reduce": {"strategy": "merge"},
        "properties": {"a": {"$ref": "file:///n.yaml"}, "type": {"enum": [1], "maximum": 5}},
        "$defs": {"n": {"$id": "file:///n.yaml", "type": "integer", "reduce": {"strategy": "sum"}}},
    });
    let (mut strict, mut relaxed) = (write.clone(), relax(&write));
    (strict["$id"], relaxed["$id"]) = ("flow://write-schema".into(), "flow://relaxed-write-schema".into());
    let read = |url: &str| schema(json!({"$ref": url, "$defs": {"strict": strict, "relaxed": relaxed}}));
    let (strict, relaxed) = (read("flow://write-schema"), read("flow://relaxed-write-schema"));
    assert_eq!(verdict(&relaxed, &json!({"a": 1.5, "type": 2})), "");
    assert_eq!(verdict(&relaxed, &json!({"type": 6})), "/type is 6, but the schema wants at most 5");
    assert_eq!(verdict(&strict, &json!({"a": 1.5})), "/a is 1.5, but the schema wants an integer");
    assert!(relaxed.counts_twice());
}
