//! A stable counting sort: each item's rank among those of its group, whatever the timing.
//!
//! The items are cut into chunks. A warp counts through each chunk in order; then each group's counts are
//! summed across the chunks. A few items are ranked in one launch instead, each against all the others.

use super::key::NOWHERE;
use crate::simt::thread::{self, block_dim_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Grouping {
    /// Each item's group, or `NOWHERE`.
    pub groups: Global<u32>,
    pub items: u32,
    pub group_count: u32,
    /// A chunk has `1 << chunk_shift` items.
    pub chunk_shift: u32,
    pub chunks: u32,
    /// By group and chunk: zero, then its items, then the group's items in earlier chunks.
    pub table: Global<u32>,
    /// Each item's rank within its chunk.
    pub ranks: Global<u32>,
    /// The size of each group.
    pub sizes: Global<u32>,
}

impl Grouping {
    fn cell(&self, group: u32, chunk: u32) -> u64 {
        u64::from(group) * u64::from(self.chunks) + u64::from(chunk)
    }

    /// An item's group and its rank there, once they have been counted.
    pub fn place(&self, item: u32) -> Option<(u32, u32)> {
        let group = self.groups.read(item);
        (group != NOWHERE).then(|| {
            (group, self.table.read(self.cell(group, item >> self.chunk_shift)) + self.ranks.read(item))
        })
    }
}

/// A warp for each chunk.
pub fn count(job: &Grouping) {
    let chunk = warp::index();
    if chunk >= job.chunks {
        return;
    }
    let first = chunk << job.chunk_shift;
    let length = (job.items - first).min(1 << job.chunk_shift);
    let group_at = |offset: u32| if offset < length { job.groups.read(first + offset) } else { NOWHERE };
    let mut next = group_at(warp::lane_id());
    for start in stepping(0, length, warp::LANES) {
        let (group, offset) = (next, start + warp::lane_id());
        next = group_at(offset + warp::LANES);
        let peers = warp::match_any(group);
        let (rank, mut earlier) = (warp::count_below(peers), 0);
        if rank == 0 && group != NOWHERE {
            earlier = job.table.atomic(job.cell(group, chunk), Atomic::Add, peers.count_ones());
        }
        let earlier = warp::shuffle(earlier, peers.trailing_zeros());
        if group != NOWHERE {
            job.ranks.store(first + offset, earlier + rank);
        }
    }
}

/// A warp for each group.
pub fn sum(job: &Grouping) {
    let group = warp::index();
    if group >= job.group_count {
        return;
    }
    let cells = job.table.offset(job.cell(group, 0));
    let mut total = 0;
    for start in stepping(0, job.chunks, 4 * warp::LANES) {
        let chunks = [0, 1, 2, 3].map(|index| start + 4 * warp::lane_id() + index);
        let counts = chunks.map(|chunk| if chunk < job.chunks { cells.load(chunk) } else { 0 });
        let own: u32 = counts.iter().sum();
        let through = warp::inclusive_sum(own);
        let mut before = total + through - own;
        for index in 0..4 {
            if chunks[index] < job.chunks {
                cells.store(chunks[index], before);
            }
            before += counts[index];
        }
        total += warp::shuffle(through, warp::LANES - 1);
    }
    if warp::lane_id() == 0 {
        job.sizes.store(group, total);
    }
}

/// Does the work of `count` and `sum` for a single chunk. A warp for each item, and then for each group.
pub fn few(job: &Grouping) {
    const LOADS: u32 = 8;
    let (index, is_item) = (warp::index(), warp::index() < job.items);
    let (group, end) = if is_item { (job.groups.read(index), index) } else { (index - job.items, job.items) };
    if group >= job.group_count {
        return;
    }
    let mut members = 0;
    for first in stepping(warp::lane_id(), end, LOADS * warp::LANES) {
        for turn in 0..LOADS {
            let item = first + turn * warp::LANES;
            members += u32::from(group == if item < end { job.groups.read(item) } else { NOWHERE });
        }
    }
    let members = warp::sum(members);
    if warp::lane_id() == 0 && is_item {
        job.ranks.store(index, members);
    } else if warp::lane_id() == 0 {
        job.sizes.store(group, members);
        job.table.store(group, 0);
    }
}

/// The shared memory of [`running_sums`].
pub const RUNNING_SUMS_BYTES: u32 = 4 * warp::LANES;

/// Gives `take` each index below `count` with the sum of `value` over the lower ones, and returns the total.
/// The whole block calls.
pub fn running_sums(count: u32, value: impl Fn(u32) -> u32, take: impl Fn(u32, u32)) -> u32 {
    let (warp_sums, lane) = (Shared::<u32>::base(), warp::lane_id());
    let mut total = 0;
    for start in stepping(0, count, block_dim_x()) {
        let index = start + thread_idx_x();
        let own = if index < count { value(index) } else { 0 };
        let through = warp::inclusive_sum(own);
        if lane == warp::LANES - 1 {
            warp_sums.store(warp::warp_id(), through);
        }
        sync_threads();
        let of_warp = if lane < block_dim_x() / warp::LANES { warp_sums.load(lane) } else { 0 };
        let through_warps = warp::inclusive_sum(of_warp);
        let before = total + warp::shuffle(through_warps - of_warp, warp::warp_id()) + through - own;
        if index < count {
            take(index, before);
        }
        total += warp::shuffle(through_warps, warp::LANES - 1);
        sync_threads();
    }
    total
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Order {
    pub grouping: Grouping,
    /// Where each group starts in `order`.
    pub starts: Global<u32>,
    /// The items, group after group.
    pub order: Global<u32>,
}

/// One block.
pub fn starts(job: &Order) {
    let Grouping { group_count, sizes, .. } = job.grouping;
    running_sums(group_count, |group| sizes.read(group), |group, start| job.starts.store(group, start));
}

/// A thread for each item.
pub fn order(job: &Order) {
    let item = thread::index();
    if item < job.grouping.items.into()
        && let Some((group, rank)) = job.grouping.place(item as u32)
    {
        job.order.store(job.starts.read(group) + rank, item as u32);
    }
}
