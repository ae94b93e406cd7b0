use super::Reader;
use crate::registry::{Registered, SchemaType};
use crate::tests::{json_of, mutate};
use derivant_schema::{Schema, Shape};
use serde_json::{Value, json};

fn registered(schema: &Value) -> Registered {
    Registered { schema_type: SchemaType::Avro, text: schema.to_string(), references: Vec::new() }
}

fn reader(schema: &Value, declared: &Shape) -> derivant_error::Result<Reader> {
    Reader::new(&registered(schema), declared, None)
}

fn reader_of_fields(schema: &Value, wanted: &[&str]) -> Reader {
    let wanted: Vec<_> = wanted.iter().map(|name| name.to_string()).collect();
    Reader::new(&registered(schema), &Shape::anything(), Some(&wanted)).unwrap()
}

fn read_declared(schema: &Value, declared: Value, bytes: &[u8]) -> Result<String, String> {
    let declared = Schema::compile(declared).unwrap();
    json_of(|tape| reader(schema, declared.shape()).unwrap().read(bytes, tape))
}

fn read(schema: &Value, bytes: &[u8]) -> Result<String, String> {
    read_declared(schema, json!({}), bytes)
}

fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter().map(|(name, of)| json!({"name": name, "type": of}));
    json!({"type": "record", "name": name, "fields": fields.collect::<Vec<_>>()})
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn long(value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    protox::prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, &mut bytes);
    bytes
}

#[test]
fn decimals_are_numbers_only_where_none_can_be_rounded() {
    assert_eq!(read(&decimal(9, 2), b"\x04\x04\xe2").unwrap(), "12.5");
    assert_eq!(read(&decimal(20, 3), b"\x02\xfb").unwrap(), r#""-0.005""#);
    let two_to_the_128 = [&[34, 1][..], &[0; 16]].concat();
    assert_eq!(read(&decimal(40, 0), &two_to_the_128).unwrap(), "340282366920938463463374607431768211456");
    let big = json!({"type": "bytes", "logicalType": "big-decimal"});
    assert_eq!(read(&big, b"\x08\x04\x04\xe2\x04").unwrap(), r#""12.50""#);
}

#[test]
fn the_collections_schema_chooses_the_form_of_logical_types() {
    let read = |schema: &Value, of: &str, bytes: &[u8]| read_declared(schema, json!({"type": of}), bytes).unwrap();
    assert_eq!(read(&decimal(9, 2), "string", b"\x04\x04\xe2"), r#""12.50""#);
    assert_eq!(read(&decimal(38, 2), "number", b"\x04\x04\xe2"), "12.5");
    let cents = [&[16][..], &123_456_789_012_345_678_i64.to_be_bytes()].concat();
    assert_eq!(read(&decimal(38, 2), "number", &cents), "1234567890123456.78");
    let millis = json!({"type": "long", "logicalType": "timestamp-millis"});
    assert_eq!(read(&millis, "integer", b"\x01"), "-1");
    assert_eq!(read(&millis, "string", b"\x01"), r#""1969-12-31T23:59:59.999Z""#);
}

#[test]
fn each_use_of_a_named_type_takes_its_own_form() {
    let schema = record("R", json!({"a": record("Price", json!({"n": decimal(9, 2)})), "b": "Price"}));
    let declared = json!({"properties": {"b": {"properties": {"n": {"type": "string"}}}}});
    let read = read_declared(&schema, declared, b"\x04\x04\xe2\x04\x04\xe2");
    assert_eq!(read.unwrap(), r#"{"a":{"n":12.5},"b":{"n":"12.50"}}"#);
}

#[test]
fn kafka_connects_names_give_dates_times_and_decimals() {
    let time = |name: &str| json!({"type": "long", "connect.name": format!("io.debezium.time.{name}")});
    for (name, count, expected) in [
        ("Date", 19753, "2024-01-31"),
        ("Date", -735_160, "-0043-03-15"),
        ("Date", 3_663_382, "+12000-01-01"),
        ("Date", -2_147_472_691, "-infinity"),
        ("Time", 34_200_500, "09:30:00.5"),
        ("MicroTime", 86_400_000_000, "24:00:00"),
        ("MicroTime", -3_020_399_000_000, "-838:59:59"),
        ("NanoTime", 10, "00:00:00.00000001"),
        ("Timestamp", 1_706_693_400_123, "2024-01-31T09:30:00.123"),
        ("MicroTimestamp", 1_706_693_400_000_001, "2024-01-31T09:30:00.000001"),
        ("MicroTimestamp", 9_223_372_036_825_200_000, "infinity"),
        ("NanoTimestamp", -1, "1969-12-31T23:59:59.999999999"),
    ] {
        assert_eq!(read(&time(name), &long(count)).unwrap(), format!("\"{expected}\""));
    }
    let with_offset = read_declared(&time("Timestamp"), json!({"type": "string", "format": "date-time"}), b"\0");
    assert_eq!(with_offset.unwrap(), r#""1970-01-01T00:00:00Z""#);

    let mut row = record("Row", json!({"ratio": "float"}));
    row["connect.name"] = "Row".into();
    assert_eq!(read(&row, &f32::NEG_INFINITY.to_le_bytes()).unwrap(), r#"{"ratio":"-Infinity"}"#);

    let fixed_scale = json!({
        "type": "bytes",
        "connect.name": "org.apache.kafka.connect.data.Decimal",
        "connect.parameters": {"scale": "2", "connect.decimal.precision": "9"},
    });
    assert_eq!(read(&fixed_scale, b"\x04\x04\xe2").unwrap(), "12.5");
    let any_scale = record("io.debezium.data.VariableScaleDecimal", json!({"scale": "int", "value": "bytes"}));
    assert_eq!(read(&any_scale, b"\x06\x04\x04\xe2").unwrap(), r#""1.250""#);
}

#[test]
fn branches_that_look_alike_are_named() {
    let cents = |name: &str| record(name, json!({"cents": "long"}));
    let records =
        json!(["null", cents("bank.Deposit"), cents("bank.Withdrawal"), record("Own", json!({"_type": "int"}))]);
    assert_eq!(read(&records, b"\x00").unwrap(), "null");
    assert_eq!(read(&records, b"\x02\x0a").unwrap(), r#"{"_type":"bank.Deposit","cents":5}"#);
    assert_eq!(read(&records, b"\x04\x0a").unwrap(), r#"{"_type":"bank.Withdrawal","cents":5}"#);
    assert_eq!(read(&records, b"\x06\x0a").unwrap(), r#"{"__type":"Own","_type":5}"#);

    let texts = json!(["string", "bytes"]);
    assert_eq!(read(&texts, b"\x00\x08AQ==").unwrap(), r#""AQ==""#);
    assert_eq!(read(&texts, b"\x02\x02\x01").unwrap(), r#"{"_type":"bytes","value":"AQ=="}"#);
    assert_eq!(read_declared(&texts, json!({"type": "string"}), b"\x02\x02\x01").unwrap(), r#""AQ==""#);
}

#[test]
fn branches_that_differ_as_json_are_left_bare() {
    let symbols = |name: &str, symbol: &str| json!({"type": "enum", "name": name, "symbols": [symbol]});
    let union =
        json!(["null", record("R", json!({"n": "int"})), "long", "double", symbols("A", "X"), symbols("B", "Y")]);
    assert_eq!(read(&union, b"\x02\x0a").unwrap(), r#"{"n":5}"#);
    assert_eq!(read(&union, b"\x04\x0a").unwrap(), "5");
    assert_eq!(read(&union, b"\x0a\x00").unwrap(), r#""Y""#);
}

#[test]
fn a_value_that_json_cannot_hold_is_named() {
    let schema = record("R", json!({"lines": {"type": "array", "items": record("L", json!({"ratio": "double"}))}}));
    let bytes = [&[2][..], &f64::NAN.to_le_bytes(), &[0]].concat();
    assert_eq!(read(&schema, &bytes).unwrap_err(), "at /lines/*/ratio, it has NaN or infinity, which JSON cannot hold");
}

#[test]
fn hostile_lengths_and_nesting_are_refused() {
    let refusal = |schema: Value, bytes: &[u8]| read(&schema, bytes).unwrap_err();
    let huge = long(i64::MAX);
    assert_eq!(refusal(json!("string"), &huge), "it ends too soon");
    assert_eq!(refusal(json!("string"), b"\x01a"), "it ends too soon");
    assert_eq!(refusal(json!({"type": "array", "items": "null"}), &huge), "it expands to too large a document");
    assert_eq!(refusal(json!("long"), b"\x02\x02"), "bytes are left over after its value");
    let list = record("L", json!({"next": ["null", "L"]}));
    assert_eq!(read(&list, b"\x02\x00").unwrap(), r#"{"next":{"next":null}}"#);
    assert_eq!(refusal(list, &[2; 100_000]), "it is nested more than 128 deep");
}

#[test]
fn a_value_outside_its_types_choices_is_refused_by_its_kind() {
    let refusal = |schema: Value| read(&schema, b"\x04").unwrap_err();
    assert_eq!(refusal(json!("boolean")), "a boolean is neither 0 nor 1");
    assert_eq!(refusal(json!(["null", "long"])), "it has a branch of a union that the schema lacks");
    let one_symbol = json!({"type": "enum", "name": "E", "symbols": ["A"]});
    assert_eq!(refusal(one_symbol), "it has a symbol of an enum that the schema lacks");
}

#[test]
fn unwanted_fields_are_left_out_and_still_checked() {
    let fields = json!({"a": "long", "b": ["null", "string"], "c": "string", "d": ["null", "R"], "e": "boolean"});
    let schema = record("R", fields);
    let bytes = b"\x02\x02\x04\xc3\xa9\x02x\x02\x04\x00\x02y\x00\x00\x01";
    let mut pruning = reader_of_fields(&schema, &["c", "d"]);
    let expected = r#"{"c":"x","d":{"a":2,"b":null,"c":"y","d":null,"e":false}}"#;
    assert_eq!(json_of(|tape| pruning.read(bytes, tape)).unwrap(), expected);

    let (mut whole, mut pruning) = (reader(&schema, &Shape::anything()).unwrap(), reader_of_fields(&schema, &["c"]));
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..5000 {
        let damaged = mutate(bytes, &mut random);
        let field = |reader: &mut Reader| {
            json_of(|tape| reader.read(&damaged, tape)).map(|json| json.parse::<Value>().unwrap()["c"].take())
        };
        assert_eq!(field(&mut pruning), field(&mut whole));
    }
}

#[test]
fn unwanted_fields_count_toward_the_limit_on_size() {
    let nulls = json!({"type": "array", "items": "null"});
    let schema = record("R", json!({"a": nulls, "b": nulls}));
    let half = [long(40_000), long(0)].concat();
    let refusal = json_of(|tape| reader_of_fields(&schema, &["b"]).read(&half.repeat(2), tape)).unwrap_err();
    assert_eq!(refusal, "at /b, it expands to too large a document");
}

#[test]
fn damaged_records_and_schemas_give_valid_json_or_an_error() {
    let fields = json!({
        "a": {"type": "map", "values": {"type": "array", "items": ["null", "R", "string", record("S", json!({}))]}},
        "b": decimal(20, 2),
        "c": {"type": "int", "logicalType": "date"},
        "d": {"type": "long", "logicalType": "time-micros"},
        "e": {"type": "enum", "name": "E", "symbols": ["X", "Y"]},
        "f": "float",
    });
    let schema = record("R", fields);
    let bytes = b"\x02\x02k\x04\x00\x04\x02s\x00\x00\x04\x04\xe2\x02\x02\x02\xcd\xcc\xcc\x3d";
    let expected = r#"{"a":{"k":[null,"s"]},"b":"12.50","c":"1970-01-02","d":"00:00:00.000001","e":"Y","f":0.1}"#;
    assert_eq!(read(&schema, bytes).unwrap(), expected);

    let mut sound = reader(&schema, &Shape::anything()).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let mut decoded = 0;
    for _ in 0..5000 {
        decoded += usize::from(json_of(|tape| sound.read(&mutate(bytes, &mut random), tape)).is_ok());
        if let Ok(schema) = serde_json::from_slice(&mutate(schema.to_string().as_bytes(), &mut random))
            && let Ok(mut damaged) = reader(&schema, &Shape::anything())
        {
            decoded += usize::from(json_of(|tape| damaged.read(bytes, tape)).is_ok());
        }
    }
    assert!(decoded > 200, "{decoded}");
}
