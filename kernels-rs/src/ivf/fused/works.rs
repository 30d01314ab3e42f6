//! Cuts the visited lists into the works of blocks. The card would wait for a host that did this.

use crate::search::screen::TILE_ROWS;
use crate::search::screen::tiles::Work;
use crate::simt::thread::stepping;
use crate::simt::{Atomic, Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cut {
    pub lists: u32,
    /// The most tiles in a work; not zero.
    pub work_tiles: u32,
    pub group: u32,
    pub lengths: Global<u32>,
    /// How many visits each list has, and where they start.
    pub visits: Global<u32>,
    pub first_visits: Global<u32>,
    /// A running total of works, zero at first.
    pub total: Global<u32>,
    pub works: Global<Work>,
}

/// Into how many runs a list's tiles are cut, and into how many batches its visits. Each pair is a work.
pub fn runs_and_batches(length: u32, visits: u32, work_tiles: u32) -> [u32; 2] {
    [length.div_ceil(TILE_ROWS * work_tiles.max(1)), visits.div_ceil(TILE_ROWS)]
}

/// A warp for each list.
pub fn cut(job: &Cut) {
    let list = warp::index();
    if list >= job.lists {
        return;
    }
    let (length, visits) = (job.lengths.read(list), job.visits.read(list));
    let [runs, batches] = runs_and_batches(length, visits, job.work_tiles);
    let first = if warp::lane_id() == 0 { job.total.atomic(0u32, Atomic::Add, runs * batches) } else { 0 };
    let (first, tiles) = (warp::shuffle(first, 0), length.div_ceil(TILE_ROWS));
    let start = |run: u32| run * (tiles / runs.max(1)) + run.min(tiles % runs.max(1));
    for number in stepping(warp::lane_id(), runs * batches, warp::LANES) {
        // Blocks that read the same tiles are neighbours, and so share them in the cache.
        let (run, done) = (number / batches.max(1), number % batches.max(1) * TILE_ROWS);
        let work = Work {
            first_visit: job.first_visits.read(list) + done,
            visits: TILE_ROWS.min(visits - done),
            first_tile: 0,
            tiles: start(run + 1) - start(run),
            skipped_tiles: start(run),
            list,
            group: job.group,
            unused: 0,
        };
        job.works.store(first + number, work);
    }
}
