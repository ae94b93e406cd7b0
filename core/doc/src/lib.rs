//! JSON documents on a tape: parsing, pointers, keys, value order and writing.
//!
//! A [`Tape`] holds many documents in two flat buffers, so a batch is parsed once with no allocation per document.
//! A [`Value`] is a position on a tape.

mod key;
mod order;
mod parse;
mod pointer;
mod scan;
mod serde_bridge;
mod tape;
mod value;
mod write;

pub use key::{Extractor, Key, partition_of};
pub use parse::ParseError;
pub use pointer::{Pointer, PointerError, Token};
pub use scan::same_name;
pub use tape::{Doc, Id, Mark, Name, NotFinite, Open, Tape};
pub use value::{Items, Json, Kind, Properties, Value};
pub use write::write_string;

/// The deepest nesting of arrays and objects in a document. Whatever builds one must keep to it.
pub const MAX_DEPTH: usize = 128;
/// The longest document, as JSON text.
pub const MAX_BYTES: usize = 64 << 20;

#[cfg(test)]
mod tests;
