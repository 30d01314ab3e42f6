//! From lists of slots to rows, and from those to neighbours with exact distances.

use super::NeighborLists;
use crate::search::best::Best;
use crate::search::job::Search;
use crate::search::key::{NO_KEY, NOWHERE, position, score};
use crate::search::source::Slice;
use crate::simt::thread::{block_idx_x, block_share, stepping};
use crate::simt::{Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Export {
    pub lists: NeighborLists,
    /// The row of each slot, and the slot of each row.
    pub order: Global<u32>,
    pub slots: Global<u32>,
    /// The rows whose lists are wanted, or null for the first `count`.
    pub picks: Global<u32>,
    pub count: u32,
    /// Gets the first `width` rows of each.
    pub positions: Global<u32>,
    pub width: u32,
}

/// A warp for each list.
pub fn export(job: &Export) {
    let pick = warp::index();
    if pick >= job.count {
        return;
    }
    let slot = job.slots.read(if job.picks.is_null() { pick } else { job.picks.read(pick) });
    let to = job.positions.offset(u64::from(pick) * u64::from(job.width));
    for rank in stepping(warp::lane_id(), job.width, warp::LANES) {
        let entry = if slot == NOWHERE { NO_KEY } else { job.lists.list(slot).read(rank) };
        to.store(rank, if entry == NO_KEY { NOWHERE } else { job.order.read(position(entry)) });
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Finish {
    /// The rows are both its source and its queries.
    pub search: Search<Slice>,
    /// `width` other rows for each.
    pub candidates: Global<u32>,
    pub width: u32,
    /// Block `b` serves the row at `first + b` here, or that row itself if this is null. Rows in the order of
    /// their cells find each other's candidates in the cache.
    pub order: Global<u32>,
    pub first: u32,
    /// 1 to put each row first in its own list, else 0.
    pub selves: u32,
}

/// A block for each row.
pub fn finish<const BITS: bool>(job: &Finish) {
    let turn = job.first + block_idx_x();
    let (row, output) = (if job.order.is_null() { turn } else { job.order.read(turn) }, job.search.output);
    let write = |rank: u32, key: u64| {
        let (id, score) =
            if key == NO_KEY { (-1, f32::INFINITY) } else { (position(key).into(), score(key)) };
        let place = u64::from(row) * u64::from(output.k) + u64::from(rank);
        output.ids.store(place, id);
        output.distances.store(place, job.search.metric.distance(score));
    };
    let candidates = job.candidates.offset(u64::from(row) * u64::from(job.width));
    let (comparison, mut best) = (job.search.comparison_of::<BITS>(row), Best::new(job.search.heap));
    best.scan(job.width + job.selves, |best, items| {
        comparison.measure(
            items,
            |item| if item < job.width { candidates.read(item) } else { row },
            |item, key| if item < job.width { best.offer(key) } else { write(0, key) },
        );
    });
    for rank in block_share(output.k - job.selves) {
        write(job.selves + rank, best.ranked(rank));
    }
}
