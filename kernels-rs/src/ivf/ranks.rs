//! Where each of a query's items comes in its own order of them, for an index that measures its recall.

use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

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

/// `find` gives the rank of what it is to look for.
#[inline]
pub fn rank_of(item: i64, own: i64, shift: u32, find: impl FnOnce(i64) -> Option<u32>) -> u32 {
    match item {
        -1 => PADDING,
        _ if item == own => OWN,
        _ => find(item >> (shift & 63)).unwrap_or(UNRANKED),
    }
}

/// A warp for each item. Most are near the start.
pub fn rank(job: &Rank) {
    let (item, query) = (warp::index(), warp::index() / job.count.max(1));
    if query >= job.queries {
        return;
    }
    let order = job.order.offset(u64::from(query) * u64::from(job.length));
    let find = |wanted| {
        stepping(0, job.length, warp::LANES).find_map(|first| {
            let rank = first + warp::lane_id();
            let lanes = warp::ballot(rank < job.length && order.read(rank) == wanted);
            (lanes != 0).then(|| first + lanes.trailing_zeros())
        })
    };
    let rank = rank_of(job.items.read(item), job.own.read(query), job.shift, find);
    if warp::lane_id() == 0 {
        job.ranks.store(item, rank);
    }
}
