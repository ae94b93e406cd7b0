//! Where a reader gets a topic's records: from a consumer of its own, or from one that it [shares](super::sharing).

use super::sharing::{Member, SharedDocuments};
use derivant_error::Result;
use derivant_log::{Consumer, Polled, Records};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(super) enum Fetcher {
    Own(Box<dyn Consumer>),
    Shared(Member),
}

/// What one poll has brought.
pub(super) struct Fetch {
    /// Never empty.
    pub records: Option<Arc<Records>>,
    /// Set if other readers get the same records.
    pub documents: Option<Arc<SharedDocuments>>,
    pub polled: Polled,
}

impl Fetcher {
    /// As [`Consumer::poll`].
    pub fn poll(&mut self, slot: usize) -> Result<Fetch> {
        match self {
            Self::Shared(member) => member.poll(slot),
            Self::Own(consumer) => {
                let mut records = Records::default();
                let polled = consumer.poll(slot, &mut records)?;
                Ok(Fetch::of(records, polled))
            }
        }
    }

    /// Whether it has had its first records from another consumer since the last call.
    pub fn take_has_changed_consumer(&mut self) -> bool {
        match self {
            Self::Shared(member) => member.take_has_first_records(),
            Self::Own(_) => false,
        }
    }

    /// How long its reader may sleep.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Shared(member) => member.patience(),
            Self::Own(_) => Duration::MAX,
        }
    }
}

impl Fetch {
    pub fn of(records: Records, polled: Polled) -> Self {
        Self { records: (!records.is_empty()).then(|| Arc::new(records)), documents: None, polled }
    }

    /// Without the records at other offsets.
    pub fn within(self, offsets: Range<i64>) -> Self {
        let Some(records) = &self.records else { return self };
        if [0, records.len() - 1].iter().all(|&index| offsets.contains(&records.get(index).offset())) {
            return self;
        }
        let mut part = Records::default();
        records.iter().filter(|record| offsets.contains(&record.offset())).for_each(|record| part.push_copy(record));
        Self::of(part, self.polled)
    }
}
