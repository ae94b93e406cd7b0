use super::{encode, schema};
use crate::avro::Reader;
use crate::registry::{Registered, SchemaType};
use crate::tests::json_of;
use derivant_doc::Doc;
use derivant_schema::{Inference, Schema, Shape};
use serde_json::{Value, json};

/// Writes `doc` by the schema for `shape`. Returns that schema, and what a reader makes of the bytes.
fn round_trip(shape: &Shape, is_inferred: bool, latest: Option<&Value>, doc: &str) -> (Value, Result<String, String>) {
    let (root, schema) = schema::build(shape, is_inferred, latest);
    let mut bytes = Vec::new();
    if let Err(misfit) = root.write(Some(Doc::parse(doc.as_bytes()).unwrap().root()), &mut bytes) {
        return (schema, Err(misfit.to_string()));
    }
    let registered = Registered { schema_type: SchemaType::Avro, text: schema.to_string(), references: Vec::new() };
    let read = json_of(|tape| Reader::new(&registered, &Shape::anything(), None).unwrap().read(&bytes, tape));
    (schema, read)
}

fn declared(schema: Value, doc: &str) -> Result<String, String> {
    round_trip(Schema::compile(schema).unwrap().shape(), false, None, doc).1
}

#[test]
fn a_number_is_written_whole_or_refused_by_name() {
    let write = |of: &str, number: &str| {
        declared(json!({"type": "object", "properties": {"n": {"type": of}}}), &format!(r#"{{"n":{number}}}"#))
    };
    assert_eq!(write("number", "0.10000000000000001").unwrap(), r#"{"n":0.1}"#);
    assert_eq!(write("integer", "9007199254740993.0").unwrap(), r#"{"n":9007199254740993}"#);
    for (of, number) in [
        ("number", "9007199254740993"),
        ("number", "1234567890123456.78"),
        ("number", "1e400"),
        ("number", "1e-400"),
        ("integer", "9223372036854775808"),
    ] {
        assert!(write(of, number).unwrap_err().starts_with("/n has more digits"), "{number}");
    }
}

#[test]
fn properties_that_are_declared_without_a_name_are_kept() {
    let schema =
        json!({"type": "object", "properties": {"a": {"type": "integer"}}, "additionalProperties": {"type": "string"}});
    assert_eq!(declared(schema, r#"{"a":1,"b c":"x"}"#).unwrap(), r#"{"a":1,"_others":{"b c":"x"}}"#);
}

#[test]
fn a_field_that_the_first_release_respelled_keeps_its_name() {
    let field = json!({"name": "unit_price", "type": ["null", "long"], "default": null});
    let latest = json!({"type": "record", "name": "Value", "namespace": "derivant", "fields": [field]});
    let shape = Schema::compile(json!({"type": "object", "properties": {"unit price": {"type": "integer"}}})).unwrap();
    let (_, read) = round_trip(shape.shape(), false, Some(&latest), r#"{"unit price":5}"#);
    assert_eq!(read.unwrap(), r#"{"unit_price":5}"#);
}

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    match random.u8(..if depth < 3 { 9 } else { 6 }) {
        0 => Value::Null,
        1 => json!(random.bool()),
        2 => json!(random.i64(-5..5)),
        3 => json!(random.i64(..)),
        4 => json!(random.choice([0.5, -1e-7, 6.02e23]).unwrap()),
        5 => json!("text"),
        6 => (0..random.usize(..3)).map(|_| random_value(random, depth + 1)).collect(),
        _ => random_object(random, depth + 1),
    }
}

fn random_object(random: &mut fastrand::Rng, depth: usize) -> Value {
    let mut object = json!({});
    for _ in 0..random.usize(..3) {
        object[random.choice(["a", "b", "a_b"]).unwrap()] = random_value(random, depth);
    }
    object
}

/// Avro cannot tell an absent property from a null one, and a whole number may come back as a double.
fn comparable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Object(object) => {
            let present = object.iter().filter(|(_, value)| !value.is_null());
            Value::Object(present.map(|(name, value)| (name.clone(), comparable(value))).collect())
        }
        Value::Number(number) if number.as_f64().is_some_and(|number| number.abs() < 10.0) => json!(number.as_f64()),
        _ => value.clone(),
    }
}

/// Avro's rules for reading with another schema, without the promotion of numbers.
fn can_read(reader: &Value, writer: &Value) -> bool {
    match (reader, writer) {
        (_, Value::Array(branches)) => branches.iter().all(|branch| can_read(reader, branch)),
        (Value::Array(branches), _) => branches.iter().any(|branch| can_read(branch, writer)),
        (Value::String(_), _) => reader == writer,
        _ if reader["type"] != writer["type"] => false,
        _ if reader["type"] == "array" => can_read(&reader["items"], &writer["items"]),
        _ if reader["type"] == "map" => can_read(&reader["values"], &writer["values"]),
        _ => {
            let written = writer["fields"].as_array().unwrap();
            let can_fill = |field: &Value| match written.iter().find(|other| other["name"] == field["name"]) {
                Some(other) => can_read(&field["type"], &other["type"]),
                None => field.get("default").is_some(),
            };
            reader["name"] == writer["name"] && reader["fields"].as_array().unwrap().iter().all(can_fill)
        }
    }
}

#[test]
fn each_inferred_schema_holds_its_documents_and_reads_all_earlier_ones() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..100 {
        let mut inference = Inference::default();
        let mut schemas: Vec<Value> = Vec::new();
        for _ in 0..12 {
            let is_restart = random.u8(..4) == 0;
            if is_restart {
                inference = Inference::default();
            }
            let doc = random_object(&mut random, 0);
            let parsed = Doc::from(&doc);
            assert!(encode::check_numbers(parsed.root()).is_ok(), "{doc}");
            inference.widen(parsed.root());
            let (schema, read) = round_trip(&inference.shape(), true, schemas.last(), &doc.to_string());
            let read = serde_json::from_str(&read.unwrap()).unwrap();
            assert_eq!(comparable(&read), comparable(&doc), "{schema}");
            for earlier in &schemas {
                assert!(can_read(&schema, earlier), "{schema} cannot read {earlier}");
            }
            assert_eq!(schema::build(&inference.shape(), true, Some(&schema)).1, schema);
            schemas.push(schema);
        }
    }
}
