//! Keys: taking them from documents, and their form as a record's key. Keys with equal bytes are one key.

use crate::write::write_list;
use crate::{Doc, Pointer, Value};
use std::cmp::Ordering;
use std::sync::LazyLock;

/// A location, and the schema's `default` that stands in when a document lacks it.
#[derive(Clone, Debug, PartialEq)]
pub struct Extractor {
    pub pointer: Pointer,
    pub default: Option<Doc>,
}

impl Extractor {
    #[inline]
    pub fn find<'a>(&'a self, doc: Value<'a>) -> Option<Value<'a>> {
        self.pointer.find(doc).or_else(|| self.default.as_ref().map(Doc::root))
    }

    #[inline]
    pub fn find_or_null<'a>(&'a self, doc: Value<'a>) -> Value<'a> {
        static NULL: LazyLock<Doc> = LazyLock::new(|| Doc::from(&serde_json::Value::Null));
        self.find(doc).unwrap_or_else(|| NULL.root())
    }
}

/// One or more locations.
#[derive(Clone, Debug, PartialEq)]
pub struct Key(pub Vec<Extractor>);

impl Key {
    pub fn parts<'a>(&'a self, doc: Value<'a>) -> impl ExactSizeIterator<Item = Value<'a>> {
        self.0.iter().map(move |extractor| extractor.find_or_null(doc))
    }

    /// Appends the record key of `doc`.
    #[inline]
    pub fn write(&self, doc: Value<'_>, out: &mut Vec<u8>) {
        Self::write_parts(self.parts(doc), out);
    }

    /// A single string as UTF-8, any other single value as canonical JSON, and several as such an array.
    #[inline]
    pub fn write_parts<'a>(mut parts: impl ExactSizeIterator<Item = Value<'a>>, out: &mut Vec<u8>) {
        if parts.len() != 1 {
            write_list(out, *b"[]", parts, |out, part| part.write_canonical(out));
        } else if let Some(part) = parts.next() {
            match part.as_str() {
                Some(text) => out.extend_from_slice(text.as_bytes()),
                None => part.write_canonical(out),
            }
        }
    }

    /// A number that never falls as [`Key::compare`]'s order rises, and is the same for equal keys.
    pub fn rank(&self, doc: Value<'_>) -> u64 {
        let Some(first) = self.parts(doc).next() else { return 0 };
        let within_kind = match (first.as_str(), first.as_f64()) {
            (Some(text), _) => u64::from_be_bytes(std::array::from_fn(|at| *text.as_bytes().get(at).unwrap_or(&0))),
            (_, Some(number)) if number < 0.0 => !number.to_bits(),
            (_, Some(number)) => number.to_bits() | 1 << 63,
            _ => 0,
        };
        (first.kind() as u64) << 61 | within_kind >> 3
    }

    /// Key order, which is the value order part by part.
    pub fn compare(&self, left: Value<'_>, right: Value<'_>) -> Ordering {
        self.parts(left).cmp(self.parts(right))
    }
}

/// The partition or shard of a record key, as Kafka's Java producer chooses it.
#[inline]
pub fn partition_of(key: &[u8], count: u32) -> u32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % count
}
