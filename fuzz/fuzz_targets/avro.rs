//! Records of a recursive schema with every kind of type.
#![no_main]

use derivant_fuzz::Topic;
use std::cell::RefCell;

const SCHEMA: &str = r#"{"type": "record", "name": "R", "fields": [{"name": "v", "type": [
    "null", "boolean", "float", "double", "string", "R",
    {"type": "int", "logicalType": "date"},
    {"type": "long", "logicalType": "timestamp-micros"},
    {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4},
    {"type": "array", "items": "R"},
    {"type": "map", "values": "R"},
    {"type": "enum", "name": "E", "symbols": ["A", "B"]},
    {"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"},
    {"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"},
    {"type": "record", "name": "S", "fields": [
        {"name": "time", "type": {"type": "long", "logicalType": "time-micros"}},
        {"name": "money", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "bytes", "type": "bytes"},
        {"name": "nulls", "type": {"type": "array", "items": "null"}}]}]}]}"#;

thread_local!(static TOPIC: RefCell<Topic> = Topic::new("avro", SCHEMA).into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TOPIC.with_borrow_mut(|topic| topic.read_framed(bytes)));
