//! One memory budget for the page caches of all shards, divided by the sizes of their files.

use crate::database::Database;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BUDGET_KIB: u64 = 128 << 10;
/// A small file counts as this large, so that it has room to grow before it next asks.
const LEAST_WEIGHT_KIB: u64 = 4 << 10;

static TOTAL_WEIGHT: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Share {
    weight: u64,
}

impl Share {
    pub fn renew(&mut self, database: &Database) -> rusqlite::Result<()> {
        if !database.is_file() {
            return Ok(());
        }
        let weight = (database.size() >> 10).max(LEAST_WEIGHT_KIB);
        let change = weight.wrapping_sub(std::mem::replace(&mut self.weight, weight));
        let total = TOTAL_WEIGHT.fetch_add(change, Relaxed).wrapping_add(change);
        database.execute_batch(&format!("PRAGMA cache_size = -{}", (BUDGET_KIB * weight / total).max(64)))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TOTAL_WEIGHT.fetch_sub(self.weight, Relaxed);
    }
}
