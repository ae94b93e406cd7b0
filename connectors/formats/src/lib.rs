//! Topic formats and users' files, read as documents.

mod avro;
mod debezium;
mod decoders;
pub mod files;
mod logical;
mod protobuf;
mod registry;
mod spool;
#[cfg(test)]
mod tests;
mod wire;

pub use avro::AvroWriter;
pub use decoders::Decoders;
pub use registry::RegistrySettings;
pub use spool::Spool;
