//! A reader fetches a task's sources once for several shards, merges them, and sends each shard its records.
//!
//! ```text
//! sources   fetch a batch for each partition, from where `placement` says that the shards stand
//! sharing   lets the readers of several tasks fetch and parse one topic together
//! decode    here or by `decoders` if records are routed by key; otherwise by the one shard that gets the batch
//! pruning   says which properties the decoding may leave out
//! merge     order the records in hand by priority and time
//! router    give each record to its shard's next delivery
//! watermarks  follow event time, for a task that keeps it
//! ```
//!
//! A reader keeps nothing that matters. Each subscriber's progress says what that shard has been sent, so a reader can
//! be stopped at any moment and another started for any mix of subscribers.
//!
//! The shards of one task may be served by different readers, on different workers, at different times. Each passes
//! over the records that it takes to be another's. So which shard gets a record must depend on the record alone: not on
//! whether it is valid today, and not on how it was batched.

mod aside;
mod batch;
mod compaction;
mod cursor;
mod decode;
mod decoded;
mod decoders;
mod delivery;
mod fetcher;
mod key_encoding;
mod merge;
mod placement;
mod plan;
mod pruning;
mod read_ahead;
mod read_loop;
mod redaction;
mod router;
mod sharing;
mod shuffle;
mod sources;
mod subscription;
mod survey;
#[cfg(test)]
mod tests;
mod thread;
mod time_news;
mod tombstone;
mod upstream;
mod watermarks;

pub(crate) use aside::{Aside, AsideDecoder};
pub(crate) use decode::BatchDecoder;
pub(crate) use decoded::{Checked, Extent};
pub(crate) use delivery::DecodedDelivery;
pub(crate) use plan::{FeedPlan, ReadPlan};
pub(crate) use pruning::Pruning;
#[cfg(test)]
pub(crate) use read_loop::ReadLoop;
pub(crate) use sharing::Sharing;
pub use subscription::ReadStatus;
pub(crate) use subscription::{Message, Subscriber, Subscription};
pub(crate) use thread::Reader;
pub(crate) use time_news::TimeNews;
