//! JSON documents on a tape: parsing, pointers, keys, value order and writing.
//!
//! A tree of boxed values costs an allocation for each string and container, which would be most of the work of a
//! stream processor. A [`Tape`] instead holds many documents in two flat buffers, so that a batch is parsed with no
//! allocation per document. A [`Value`] is a position on a tape, and a [`Doc`] is one document with a tape of its own.
//!
//! No number changes its value on a tape: one that an `i64` or an `f64` cannot hold is kept as text. See
//! [`Value::as_decimal`].

mod digits;
mod doc;
mod key;
mod key_set;
mod name_filter;
mod number;
mod order;
mod parse;
mod pointer;
mod repeats;
mod scan;
mod serde_bridge;
mod tape;
mod value;
mod write;

pub use digits::Digits;
pub use doc::Doc;
pub use key::{Extractor, Key, partition_of};
pub use key_set::KeySet;
pub use name_filter::NameFilter;
pub use parse::ParseError;
pub use pointer::{Pointer, PointerError, Token};
pub use scan::same_name;
pub use tape::{Id, Mark, Name, NotFinite, Open, Tape};
pub use value::{Items, Json, Kind, Properties, Value};
pub use write::write_string;

/// The deepest nesting of arrays and objects in a document. Whatever builds one must keep to it.
pub const MAX_DEPTH: usize = 128;
/// The longest document, as JSON text.
pub const MAX_BYTES: usize = 64 << 20;

#[cfg(test)]
mod tests;
