//! Inverting a batch's probes into each list's visits. Their order depends on timing, and no result depends on it.

use super::probed::Probes;
use crate::search::key::NOWHERE;
use crate::search::screen::tiles::Visit;
use crate::simt::{Global, thread};

/// What [`spans`](super::probed::spans) counts.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct VisitCounts {
    /// The visits of each party, zero at first, and each probe's place among those.
    pub sizes: Global<u32>,
    pub places: Global<u32>,
    /// The tiles of all entries, zero at first, and where each query's start.
    pub tiles: Global<u32>,
    pub first_tiles: Global<u32>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Inversion {
    pub probes: Probes,
    pub counted: VisitCounts,
    /// Where each party's visits start.
    pub first_visits: Global<u32>,
}

impl Inversion {
    /// The probes of all queries.
    pub fn items(&self) -> u32 {
        self.probes.queries * self.probes.count
    }

    /// The list of one of those, the number of its visit, and that visit.
    pub fn visit(&self, item: u32) -> Option<(u32, u32, Visit)> {
        let Self { probes, counted, first_visits } = *self;
        let list = if item < self.items() { probes.lists.read(item) } else { NOWHERE };
        (list != NOWHERE).then(|| {
            let (query, probe) = (item / probes.count.max(1), item % probes.count.max(1));
            let number = first_visits.read(probes.grain.party(list, probe)) + counted.places.read(item);
            let first_tile = counted.first_tiles.read(query) + probes.starts_of(query).read(probe);
            (list, number, Visit { query, first_tile: first_tile / probes.grain.spread(probe) })
        })
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Invert {
    pub inversion: Inversion,
    pub visits: Global<Visit>,
}

/// A thread for each probe of each query.
pub fn invert(job: &Invert) {
    if let Some((_, number, visit)) = job.inversion.visit(thread::index() as u32) {
        job.visits.store(number, visit);
    }
}
