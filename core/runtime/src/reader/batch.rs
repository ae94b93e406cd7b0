//! Records that were fetched together from one partition, and not yet decoded.

use super::sharing::SharedDocuments;
use derivant_error::Result;
use derivant_log::Records;
use derivant_task::envelope::{self, Carried, Carriers};
use std::ops::Range;
use std::sync::Arc;

pub(super) struct Batch {
    pub feed: usize,
    /// In the topic that is read.
    pub partition: u32,
    /// With the offsets and timestamps that they have in the source.
    pub records: Arc<Records>,
    /// Set if other readers have the same records.
    pub documents: Option<Arc<SharedDocuments>>,
    /// For a repartitioned feed: the records that carried them here.
    pub carriers: Option<Carriers>,
}

impl Batch {
    pub fn new(feed: usize, partition: u32, fetched: Arc<Records>, is_repartitioned: bool) -> Result<Self> {
        if !is_repartitioned {
            return Ok(Self { feed, partition, records: fetched, documents: None, carriers: None });
        }
        let (records, carriers) = envelope::unwrap(Arc::unwrap_or_clone(fetched))?;
        Ok(Self { feed, partition, records: Arc::new(records), documents: None, carriers: Some(carriers) })
    }

    /// A copy of some of the records of a feed that is not repartitioned.
    pub fn part(&self, indexes: Range<usize>) -> Self {
        let mut records = Records::default();
        indexes.for_each(|index| records.push_copy(self.records.get(index)));
        Self { feed: self.feed, partition: self.partition, records: Arc::new(records), documents: None, carriers: None }
    }

    /// In the topic that is read.
    #[inline]
    pub fn offset(&self, index: usize) -> i64 {
        self.carriers.as_ref().map_or(&*self.records, Carriers::records).get(index).offset()
    }

    #[inline]
    pub fn source_partition(&self, index: usize) -> u32 {
        self.carriers.as_ref().map_or(self.partition, |carriers| carriers.source_partition(index))
    }

    /// What a repartition task has done to the record already.
    #[inline]
    pub fn carried(&self, index: usize) -> Carried<'_> {
        self.carriers.as_ref().map_or(Carried::AsWritten, |carriers| carriers.carried(index, &self.records))
    }
}
