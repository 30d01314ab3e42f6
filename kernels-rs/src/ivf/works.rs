//! Cuts the visited lists into works. The card would wait for a host that did this.

use super::probed::Grain;
use crate::search::screen::TILE_ROWS;
use crate::search::screen::tiles::Work;
use crate::simt::thread::stepping;
use crate::simt::{Atomic, Global, warp};

/// The most that a work has; neither is zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WorkSize {
    pub tiles: u32,
    pub visits: u32,
}

impl WorkSize {
    /// Into how many runs a list's tiles are cut, and into how many batches its visits. Each pair is a work.
    pub fn runs_and_batches(self, length: u32, visits: u32) -> [u32; 2] {
        [length.div_ceil((TILE_ROWS * self.tiles).max(1)), visits.div_ceil(self.visits.max(1))]
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cut {
    pub parties: u32,
    pub grain: Grain,
    pub size: WorkSize,
    pub lengths: Global<u32>,
    /// How many visits each party has.
    pub visits: Global<u32>,
    /// The running totals of works and of visits, zero at first.
    pub totals: Global<u32>,
    /// For where each visited party's start.
    pub first_visits: Global<u32>,
    pub works: Global<Work>,
}

/// A warp for each party.
pub fn cut(job: &Cut) {
    let party = warp::index();
    if party >= job.parties {
        return;
    }
    let (list, group) = job.grain.list_and_group(party);
    let (length, visits) = (job.lengths.read(list), job.visits.read(party));
    let [runs, batches] = job.size.runs_and_batches(length, visits);
    let own = if warp::lane_id() == 0 { runs * batches } else { visits };
    let taken = if warp::lane_id() < 2 && visits > 0 {
        job.totals.atomic(warp::lane_id(), Atomic::Add, own)
    } else {
        0
    };
    let ([first, first_visit], tiles) =
        ([0, 1].map(|lane| warp::shuffle(taken, lane)), length.div_ceil(TILE_ROWS));
    if warp::lane_id() == 0 {
        job.first_visits.store(party, first_visit);
    }
    let start = |run: u32| run * (tiles / runs.max(1)) + run.min(tiles % runs.max(1));
    for number in stepping(warp::lane_id(), runs * batches, warp::LANES) {
        // Neighbours share in the cache their tiles or, if those are the lesser part, their visits.
        let (run, batch) = match job.size.tiles {
            1 => (number % runs.max(1), number / runs.max(1)),
            _ => (number / batches.max(1), number % batches.max(1)),
        };
        let work = Work {
            first_visit: first_visit + batch * job.size.visits,
            visits: job.size.visits.min(visits - batch * job.size.visits),
            first_tile: 0,
            tiles: start(run + 1) - start(run),
            skipped_tiles: start(run),
            list,
            group,
            unused: 0,
        };
        job.works.store(first + number, work);
    }
}
