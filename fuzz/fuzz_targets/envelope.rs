//! The envelopes of repartition topics. They are private to the runtime, so its file is compiled in.
#![no_main]

#[allow(dead_code)]
#[path = "../../core/runtime/src/envelope.rs"]
mod envelope;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(records) = envelope::unpack_all(bytes) {
        let packed = envelope::pack_all(&records);
        assert_eq!(envelope::pack_all(&envelope::unpack_all(&packed).unwrap()), packed);
    }
});
