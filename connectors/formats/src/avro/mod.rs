//! Avro's binary encoding, read straight onto a tape and written straight from one.

mod read;
mod schema;
mod write;

pub use read::Reader;
pub use write::AvroWriter;
