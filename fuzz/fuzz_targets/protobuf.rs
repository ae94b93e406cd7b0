//! Message indexes and records of a recursive schema with every kind of field.
#![no_main]

use derivant_fuzz::Topic;
use std::cell::RefCell;

const SCHEMA: &str = r#"syntax = "proto3";
    import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    import "confluent/type/decimal.proto";
    message M {
        enum E { A = 0; B = 1; }
        message Inner { fixed32 f = 1; repeated float floats = 2; map<bool, E> flags = 3; }
        int32 a = 1; repeated sint64 b = 2; M m = 3; oneof o { string x = 4; Inner inner = 5; }
        map<string, M> named = 6; bytes raw = 7; optional double d = 8; uint64 u = 9; repeated E e = 10;
        google.protobuf.Timestamp at = 11; google.protobuf.Duration span = 12; google.protobuf.Value any = 13;
        google.protobuf.Int64Value wrapped = 14; confluent.type.Decimal price = 15;
    }"#;

thread_local!(static TOPIC: RefCell<Topic> = Topic::new("protobuf", SCHEMA).into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TOPIC.with_borrow_mut(|topic| topic.read_framed(bytes)));
