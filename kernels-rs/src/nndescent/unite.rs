//! Merging the neighbours that a part's rows have there into their lists among all rows.

use crate::search::distance::Metric;
use crate::search::key::{NO_KEY, key, position, score};
use crate::simt::thread::stepping;
use crate::simt::{Global, Shared, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Unite {
    /// The number among all rows of each of the part's `count`.
    pub members: Global<u32>,
    pub count: u32,
    /// `k` neighbours for each of those, in the part's numbers.
    pub found_ids: Global<i64>,
    pub found_distances: Global<f32>,
    /// `k` for each of all rows, which start as padding.
    pub ids: Global<i64>,
    pub distances: Global<f32>,
    pub k: u32,
    /// 1 if each row comes first in its own list, else 0.
    pub selves: u32,
    pub metric: Metric,
}

impl Unite {
    /// The shared memory of a warp.
    pub fn warp_bytes(&self) -> u32 {
        16 * self.k
    }
}

/// A warp for each member. A key's rank is found by counting.
pub fn unite(job: &Unite) {
    let (member, lane, others) = (warp::index(), warp::lane_id(), job.k - job.selves);
    if member >= job.count {
        return;
    }
    let held = Shared::<u8>::base().offset(warp::warp_id() * job.warp_bytes()).cast::<u64>();
    let row = job.members.read(member);
    let [from, to] = [member, row].map(|list| u64::from(list) * u64::from(job.k) + u64::from(job.selves));
    if lane < job.selves {
        job.ids.store(to - 1, row.into());
        job.distances.store(to - 1, job.found_distances.read(from - 1));
    }
    for rank in stepping(lane, others, warp::LANES) {
        let (id, distance) = (job.ids.offset(to).load(rank), job.distances.offset(to).load(rank));
        held.store(rank, if id < 0 { NO_KEY } else { key(job.metric.distance(distance), id as u32) });
    }
    warp::sync_warp();
    for rank in stepping(lane, others, warp::LANES) {
        let (id, mut offer) = (job.found_ids.offset(from).read(rank), NO_KEY);
        if id >= 0 {
            let other = job.members.read(id as u64);
            if !stepping(0, others, 1).any(|place| position(held.load(place)) == other) {
                offer = key(job.metric.distance(job.found_distances.offset(from).read(rank)), other);
            }
        }
        held.store(others + rank, offer);
    }
    warp::sync_warp();
    for item in stepping(lane, 2 * others, warp::LANES) {
        let own = held.load(item);
        if own != NO_KEY {
            let rank: u32 = stepping(0, 2 * others, 1).map(|place| u32::from(held.load(place) < own)).sum();
            if rank < others && rank != item {
                job.ids.offset(to).store(rank, position(own).into());
                job.distances.offset(to).store(rank, job.metric.distance(score(own)));
            }
        }
    }
}
