//! Which rows may be returned.

use super::id_set::IdSet;
use crate::simt::{Global, thread, warp};

/// The id of a row that has been removed.
pub const REMOVED: i64 = -1;

/// The rows that are not removed, and whose ids are in a set.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Wanted {
    /// Null if every row is wanted.
    pub ids: Global<i64>,
    pub set: IdSet,
}

impl Wanted {
    pub fn has(&self, row: u32) -> bool {
        self.ids.is_null() || {
            let id = self.ids.read(row);
            id != REMOVED && self.set.allows(id)
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Choose {
    pub wanted: Wanted,
    pub count: u32,
    /// A bit for each row.
    pub bits: Global<u32>,
}

/// A thread for each row.
pub fn choose(job: &Choose) {
    let (row, exists) = (thread::index() as u32, thread::index() < job.count.into());
    let bits = warp::ballot(exists && job.wanted.has(row));
    if exists && warp::lane_id() == 0 {
        job.bits.store(row / warp::LANES, bits);
    }
}
