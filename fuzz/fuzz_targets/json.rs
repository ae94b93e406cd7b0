//! The tape's parser and writer must agree with serde_json.
#![no_main]

use derivant_doc::Doc;
use serde_json::Value;

/// The tape writes `1.0` as it likes, and keeps integers that serde_json rounds.
fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_same(a, b)))
        }
        _ => left == right,
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match (Doc::parse(bytes), serde_json::from_slice::<Value>(bytes)) {
        (Ok(doc), Ok(expected)) => {
            derivant_fuzz::assert_sound(doc.root());
            assert!(is_same(&serde_json::from_slice(&doc.root().to_vec()).unwrap(), &expected), "{expected}");
        }
        (Ok(doc), Err(error)) => {
            derivant_fuzz::assert_sound(doc.root());
            // The tape takes one more level, integers of any width, and half of a surrogate pair.
            let lenient = ["recursion limit", "out of range", "surrogate", "end of hex escape"];
            assert!(lenient.iter().any(|cause| error.to_string().contains(cause)), "{error}");
        }
        (Err(error), Ok(_)) => panic!("{error}"),
        (Err(_), Err(_)) => {}
    }
});
