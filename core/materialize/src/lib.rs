//! Materializations: field selection, full reduction, the `Sink` trait and the `kafka` endpoint.

mod appended;
mod check;
mod current;
mod exclusion;
mod field;
mod mask;
mod processor;
mod reason;
mod record;
mod runs;
mod selection;
mod shelf;
mod sink;
mod task;
mod topic;
mod totals;

pub use check::check;
pub use field::{Field, Known, OPERATION, Updates, group_key};
pub use mask::Mask;
pub use record::RecordForm;
pub use selection::{Outcome, Selection, Verdict};
pub use sink::{Found, Row, Sink, Stored};
pub use task::{binding_name, task};
pub use topic::{Encoder, Encoders, topic_task};
pub use totals::Totals;

#[cfg(test)]
mod tests;
