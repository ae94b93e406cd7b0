//! Local state and its changelog: the `Store` trait, and keyed state on RocksDB.

mod store;

pub use store::{Change, Store};
