use super::random_value;
use crate::Inference;
use derivant_doc::Doc;
use fastrand::Rng;
use serde_json::{Value as Tree, json};

fn infer(docs: &[Tree]) -> Inference {
    let mut inference = Inference::default();
    docs.iter().for_each(|doc| _ = inference.widen(Doc::from(doc).root()));
    inference
}

#[track_caller]
fn assert_accepts(inference: &mut Inference, docs: &[Tree]) {
    let json = inference.to_json();
    let oracle = jsonschema::options().should_validate_formats(true).build(&json).unwrap();
    for doc in docs {
        assert!(oracle.is_valid(doc), "{doc} against {json}");
        assert!(!inference.widen(Doc::from(doc).root()), "{doc} widens {json} again");
    }
    assert_eq!(Inference::from_json(&json).unwrap().to_json(), json);
}

#[test]
fn bounds_and_formats_follow_the_values() {
    let cases = [
        (json!([0]), json!({"type": "integer", "minimum": 0, "maximum": 0})),
        (json!([0.3]), json!({"type": "number", "minimum": 0, "maximum": 1})),
        (json!([10, 42.0]), json!({"type": "integer", "minimum": 10, "maximum": 100})),
        (json!([-5, null]), json!({"type": ["integer", "null"], "minimum": -10, "maximum": -1})),
        (json!([""]), json!({"type": "string", "maxLength": 0})),
        (json!(["éééé"]), json!({"type": "string", "minLength": 2, "maxLength": 4})),
        (json!(["02134"]), json!({"type": "string", "minLength": 4, "maxLength": 8})),
        (json!(["2024-02-29"]), json!({"type": "string", "format": "date", "minLength": 8, "maxLength": 16})),
        (json!(["2024-02-29", "2023-02-29", "2024-01-01"]), json!({"type": "string", "minLength": 8, "maxLength": 16})),
        (json!([[], [true]]), json!({"type": "array", "items": {"type": "boolean"}, "maxItems": 1})),
        (
            json!([{"a": true, "b": true}, {"c": null, "a": true}]),
            json!({
                "type": "object", "required": ["a"], "additionalProperties": false,
                "properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}, "c": {"type": "null"}},
            }),
        ),
        (json!([]), json!(false)),
    ];
    for (docs, expected) in cases {
        assert_eq!(infer(docs.as_array().unwrap()).to_json(), expected);
    }
}

#[test]
fn it_accepts_all_that_it_has_seen_or_merged() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..300 {
        let docs: Vec<Tree> = (0..rng.usize(1..8)).map(|_| random_value(&mut rng, 3)).collect();
        assert_accepts(&mut infer(&docs), &docs);
        let (early, late) = docs.split_at(rng.usize(..docs.len()));
        let (mut merged, late) = (infer(early), infer(late));
        let before = merged.to_json();
        assert_eq!(merged.merge(&late), before != merged.to_json());
        assert!(!merged.merge(&late));
        assert_accepts(&mut merged, &docs);
    }
}

#[test]
fn excess_locations_are_folded_deepest_and_last_first() {
    let wide = |count: usize| (0..count).map(|at| (format!("p{at:04}"), true)).collect::<Tree>();
    let docs = [json!({"a": wide(600), "b": wide(600), "z": 1}), json!({"b": {"new": "text"}, "y": {"deep": 1}})];
    let mut inference = infer(&docs);
    assert_accepts(&mut inference, &docs);
    let shape = inference.shape();
    assert_eq!(shape.locations().len(), 1 + 1000);
    let (a, b) = (&shape.properties["a"].shape, &shape.properties["b"].shape);
    assert!(a.is_closed() && shape.is_closed() && shape.properties.contains_key("z"));
    assert_eq!(b.properties.keys().last().unwrap(), "p0395");
    assert_eq!(b.additional_properties.as_ref().unwrap().types.to_string(), "boolean or string");

    let docs = [wide(3000)];
    assert_accepts(&mut infer(&docs), &docs);
}

#[test]
fn depth_is_limited() {
    let docs = [json!(1), json!("x")].map(|inner| (0..100).fold(inner, |inner, _| json!({"a": inner})));
    let mut inference = infer(&docs[..1]);
    assert_accepts(&mut inference, &docs);
    assert_eq!(inference.shape().locations().len(), 1 + 12);
}
