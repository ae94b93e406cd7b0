//! How a topic's bytes become documents. The formats themselves live outside the core.

use derivant_catalog::{Collection, Writer};
use derivant_doc::{Id, Tape};
use derivant_error::{Error, Result};
use derivant_log::{Log, Record, Records};

pub enum Undecoded {
    /// The record is at fault, and gets `onError`. The cause must not quote its values.
    Bad(String),
    /// The schema registry does not know the record's schema. The record gets `onError`, but another worker may have
    /// had another answer.
    UnknownSchema(String),
    /// Something else is, such as a schema registry that is down. The record is tried again later.
    Unavailable(Error),
}

/// Where a record lies in its source topic, for a format that needs more than the record's value.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub log: &'a dyn Log,
    pub topic: &'a str,
    pub partition: u32,
    /// The batch that it was fetched in. Where a batch begins and ends must not change what is decoded.
    pub records: &'a Records,
    pub index: usize,
}

impl<'a> Place<'a> {
    #[inline]
    pub fn record(&self) -> Record<'a> {
        self.records.get(self.index)
    }
}

/// After an error, the runtime takes back whatever was appended to the tape.
pub trait Decoder {
    /// Appends the document that a record's value holds. `None` if the format skips this record.
    fn value(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded>;

    /// As [`Decoder::value`], for a record of a topic. A format that needs the record's key or headers overrides it.
    #[inline]
    fn record(&mut self, bytes: &[u8], _place: &Place<'_>, tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        self.value(bytes, tape)
    }

    /// From now on it may leave all other properties out of a document's root. It must still refuse the same records.
    /// False if the format cannot, or if it must see every record of a partition.
    fn keep_only(&mut self, _names: &[String]) -> bool {
        false
    }

    /// Whether this tombstone only repeats a delete that another record has told of.
    fn skips_tombstone(&mut self, _place: &Place<'_>) -> Result<bool, Undecoded> {
        Ok(false)
    }

    /// Appends what a tombstone's key holds, if it is encoded in this format: a scalar, an array of the key's parts,
    /// or an object with the key's fields. With `None` the bytes are read as plain serializers write keys.
    fn key(&mut self, _bytes: &[u8], _tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        Ok(None)
    }
}

pub trait Formats: Send + Sync {
    /// Called on the thread that will decode. An error says which setting the collection's format lacks.
    fn decoder(&self, collection: &Collection) -> Result<Box<dyn Decoder>>;
}

/// Whether a collection's documents are redacted as they are decoded. What Derivant writes is redacted already.
pub fn redacts_on_read(collection: &Collection) -> bool {
    collection.writer == Writer::Others && collection.write_schema.redacts()
}
