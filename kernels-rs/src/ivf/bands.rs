//! A batch whose entries would not fit takes the lists in *bands*, each with all the queries that visit it.

use super::probed::Probes;
use crate::search::key::{NO_KEY, position};
use crate::search::output::Output;
use crate::search::screen::TILE_ROWS;
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// A range of lists.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Band {
    pub first: u32,
    pub count: u32,
}

impl Band {
    pub const ALL: Self = Self { first: 0, count: u32::MAX };

    pub fn has(self, list: u32) -> bool {
        list.wrapping_sub(self.first) < self.count
    }
}

/// Turns the positions of keys within a band into those among all probes, which are in the same order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lift {
    pub band: Probes,
    pub all: Probes,
    /// Its keys are changed.
    pub output: Output,
    /// In a range search, how many of each query's are from earlier bands.
    pub lifted: Global<u32>,
}

/// A warp for each query.
pub fn lift(job: &Lift) {
    let (Lift { band, all, output, lifted }, query) = (*job, warp::index());
    if query >= all.queries {
        return;
    }
    let (start, end) = match output.gathers() {
        true => (lifted.load(query), output.counts.read(query).min(output.k)),
        false => (0, output.k),
    };
    let keys = output.keys.offset(u64::from(query) * u64::from(output.k));
    for rank in stepping(start + warp::lane_id(), end, warp::LANES) {
        let key = keys.load(rank);
        if key != NO_KEY {
            let (probe, start) = band.probe_at(query, position(key));
            keys.store(rank, key + u64::from((all.starts_of(query).read(probe) - start) * TILE_ROWS));
        }
    }
    warp::sync_warp();
    if output.gathers() && warp::lane_id() == 0 {
        lifted.store(query, end);
    }
}
