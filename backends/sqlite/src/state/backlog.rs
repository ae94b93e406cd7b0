//! Rows waiting to be restored. Writing them in about the order of their keys visits each page once, where the log's
//! order would search the whole table for each.

use super::codec;
use derivant_state::Change;
use rusqlite::types::ValueRef;
use std::ops::Range;

const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Backlog {
    bytes: Vec<u8>,
    rows: Vec<Row>,
}

struct Row {
    rank: u64,
    key: Range<u32>,
    /// A value follows its key, and is never empty, so a delete ends where its key does.
    end: u32,
}

impl Backlog {
    /// `columns` is the part of the key that holds its columns. True once it is time to drain.
    #[inline]
    pub fn push(&mut self, change: Change<'_>, mut columns: &[u8]) -> bool {
        let rank = match codec::read(&mut columns) {
            Some(ValueRef::Integer(number)) => number as u64 ^ (1 << 63),
            Some(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => {
                u64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
            }
            _ => 0,
        };
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(change.key);
        let key = start..self.bytes.len() as u32;
        self.bytes.extend_from_slice(change.value.unwrap_or_default());
        self.rows.push(Row { rank, key, end: self.bytes.len() as u32 });
        self.bytes.len() > MAX_BYTES
    }

    /// The changes of one key keep their order.
    pub fn sorted(&mut self) -> impl Iterator<Item = Change<'_>> {
        self.rows.sort_unstable_by_key(|row| (row.rank, row.key.start));
        self.rows.iter().map(|Row { key, end, .. }| Change {
            key: &self.bytes[key.start as usize..key.end as usize],
            value: (key.end < *end).then(|| &self.bytes[key.end as usize..*end as usize]),
        })
    }
}
