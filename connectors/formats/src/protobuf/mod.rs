//! Protobuf's binary encoding, read straight onto a tape.

mod read;
mod schema;

pub use read::Reader;
