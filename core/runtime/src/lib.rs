//! Readers, shards and their transaction loop.
