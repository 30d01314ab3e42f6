//! A breadth-first search of the new rows, a level at a launch.

use crate::search::key::NOWHERE;
use crate::simt::{Atomic, Global, thread, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Reach {
    pub links: Global<u32>,
    pub degree: u32,
    /// There are `count` new rows from `first` on.
    pub first: u32,
    pub count: u32,
    /// For each new row, its level above the lowest row of the level before that links to it; or `NO_KEY`.
    pub keys: Global<u64>,
    pub level: u32,
    /// Raised to each level that has rows.
    pub deepest: Global<u32>,
}

/// A thread for each new row. A warp follows the links of its rows on this level together.
pub fn reach(job: &Reach) {
    let index = thread::index();
    let on_level = index < job.count.into() && job.keys.load(index) >> 32 == job.level.into();
    let mut waiting = warp::ballot(on_level);
    if waiting != 0 && warp::lane_id() == 0 {
        job.deepest.atomic(0u32, Atomic::Max, job.level);
    }
    while waiting != 0 {
        let row =
            u64::from(job.first) + index - u64::from(warp::lane_id()) + u64::from(waiting.trailing_zeros());
        waiting &= waiting - 1;
        for place in thread::stepping(warp::lane_id(), job.degree, warp::LANES) {
            let link = job.links.read(row * u64::from(job.degree) + u64::from(place));
            let key = u64::from(job.level + 1) << 32 | row;
            if link != NOWHERE && link >= job.first && key < job.keys.load(link - job.first) {
                job.keys.atomic(link - job.first, Atomic::Min, key);
            }
        }
    }
}
