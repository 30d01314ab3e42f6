//! Taking each row out of the results of an exact search for it.

use crate::simt::Global;
use crate::simt::thread::{self, stepping};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Others {
    /// `k + 1` results for each of `count` rows, which are numbered from `first`.
    pub found: Global<i64>,
    pub first: u32,
    pub count: u32,
    pub k: u32,
    /// `k` places for each.
    pub others: Global<u32>,
}

/// The result at this place, were the row itself not among them.
#[inline]
pub fn other(row: u32, place: u32, found: impl Fn(u32) -> i64) -> u32 {
    let has_passed = stepping(0, place + 1, 1).any(|earlier| found(earlier) == row.into());
    found(place + u32::from(has_passed)) as u32
}

/// A thread for each place.
pub fn others(job: &Others) {
    let (item, k) = (thread::index(), u64::from(job.k.max(1)));
    if item / k < job.count.into() {
        let found = job.found.offset(item / k * (k + 1));
        job.others
            .store(item, other(job.first + (item / k) as u32, (item % k) as u32, |rank| found.read(rank)));
    }
}
