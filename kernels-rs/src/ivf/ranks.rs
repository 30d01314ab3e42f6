//! Where each of a query's items comes in its own order of them, for an index that measures its recall.

use crate::simt::Global;
use crate::simt::thread::{self, stepping};

/// In place of a rank: the item is not in the order, is the query's own place, or is padding.
pub const UNRANKED: u32 = i32::MAX as u32;
pub const OWN: u32 = UNRANKED + 1;
pub const PADDING: u32 = UNRANKED + 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rank {
    /// For each query, `length` in order, `count` items and one own place.
    pub order: Global<i64>,
    pub items: Global<i64>,
    pub own: Global<i64>,
    pub ranks: Global<u32>,
    pub queries: u32,
    pub length: u32,
    pub count: u32,
    /// An item is shifted down by this before it is looked for: 32 for the list of a place.
    pub shift: u32,
}

/// Most items are near the start.
#[inline]
pub fn rank_of(item: i64, own: i64, shift: u32, length: u32, order: impl Fn(u32) -> i64) -> u32 {
    match item {
        -1 => PADDING,
        _ if item == own => OWN,
        _ => stepping(0, length, 1).find(|&rank| order(rank) == item >> (shift & 63)).unwrap_or(UNRANKED),
    }
}

/// A thread for each item.
pub fn rank(job: &Rank) {
    let (item, query) = (thread::index(), thread::index() / u64::from(job.count.max(1)));
    if query < job.queries.into() {
        let order = job.order.offset(query * u64::from(job.length));
        job.ranks.store(
            item,
            rank_of(job.items.read(item), job.own.read(query), job.shift, job.length, |rank| {
                order.read(rank)
            }),
        );
    }
}
