//! The documents of a batch that several tasks read. The first to need them decodes them for all.

use crate::reader::decode::Contents;
use derivant_catalog::Collection;
use derivant_doc::Tape;
use derivant_error::Result;
use parking_lot::Mutex;
use std::sync::Arc;

pub(in crate::reader) struct Documents {
    pub tape: Arc<Tape>,
    /// By record.
    pub contents: Vec<Contents>,
}

/// Two collections, or two versions of one, may read the same topic in different ways. So each has its own documents.
#[derive(Default)]
pub(in crate::reader) struct SharedDocuments(Mutex<Vec<(Arc<Collection>, Arc<Documents>)>>);

impl SharedDocuments {
    pub fn of(
        &self,
        collection: &Arc<Collection>,
        decode: impl FnOnce() -> Result<Documents>,
    ) -> Result<Arc<Documents>> {
        let mut all = self.0.lock();
        if let Some((_, documents)) = all.iter().find(|(other, _)| Arc::ptr_eq(other, collection)) {
            return Ok(documents.clone());
        }
        let documents = Arc::new(decode()?);
        all.push((collection.clone(), documents.clone()));
        Ok(documents)
    }
}
