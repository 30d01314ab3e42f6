//! The lists that each query probes, laid end to end in whole tiles, as the source of a search.

use core::ops::Range;

use super::bands::Band;
use super::change::Marks;
use super::cutoff::Cutoff;
use super::pages::Pages;
use super::visits::VisitCounts;
use crate::search::key::NOWHERE;
use crate::search::rows::Format;
use crate::search::screen::TILE_ROWS;
use crate::search::source::{Row, Source};
use crate::simt::thread::stepping;
use crate::simt::{Atomic, Global, warp};

/// The rows of an entry in a query's nearest lists, where the others have `COARSE`.
pub const FINE: u32 = 4;
pub const COARSE: u32 = 32;

/// How many rows share an entry.
///
/// A query's neighbours crowd into its nearest lists, and a group with two of them is measured whole. So those lists may
/// have finer groups. Their rows are then spread over more positions, and all entries still have equally many of those.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Grain {
    /// The positions of an entry; `COARSE` if any probes are near.
    pub group: u32,
    pub near_probes: u32,
}

impl Grain {
    /// How many positions each row of this probe takes.
    pub fn spread(self, probe: u32) -> u32 {
        if probe < self.near_probes { COARSE / FINE } else { 1 }
    }

    /// A *party* is the visits to one list that have one size of group.
    pub fn parties_per_list(self) -> u32 {
        1 + self.near_probes.min(1)
    }

    pub fn party(self, list: u32, probe: u32) -> u32 {
        if self.near_probes == 0 { list } else { 2 * list + u32::from(probe >= self.near_probes) }
    }

    pub fn list_and_group(self, party: u32) -> (u32, u32) {
        match self.near_probes {
            0 => (party, self.group),
            _ => (party / 2, if party.is_multiple_of(2) { FINE } else { COARSE }),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Probes {
    /// `count` lists for each query, of which any may be `NOWHERE`.
    pub lists: Global<u32>,
    /// For each query, the tile at which each of those starts, and then the one at which the last ends.
    pub starts: Global<u32>,
    pub count: u32,
    pub queries: u32,
    pub grain: Grain,
}

impl Probes {
    fn lists_of(self, query: u32) -> Global<u32> {
        self.lists.offset(u64::from(query) * u64::from(self.count))
    }

    pub fn starts_of(self, query: u32) -> Global<u32> {
        self.starts.offset(u64::from(query) * (u64::from(self.count) + 1))
    }

    /// The probe that has a query's position, and the tile at which that starts.
    pub fn probe_at(self, query: u32, position: u32) -> (u32, u32) {
        let starts = self.starts_of(query);
        let (mut probe, mut start, mut left) = (0, starts.read(0u32), self.count);
        while left > 1 {
            let middle = starts.read(probe + left / 2);
            if middle <= position / TILE_ROWS {
                (probe, start) = (probe + left / 2, middle);
            }
            left -= left / 2;
        }
        (probe, start)
    }

    /// The list that has a query's position, and the offset in it.
    fn locate(self, query: u32, position: u32) -> (u32, u32) {
        let (probe, start) = self.probe_at(query, position);
        let offset = match position - start * TILE_ROWS {
            within if probe >= self.grain.near_probes => within,
            within if within % COARSE < FINE => within / COARSE * FINE + within % COARSE,
            _ => NOWHERE,
        };
        (self.lists_of(query).read(probe), offset)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Probed<F> {
    pub pages: Pages,
    pub probes: Probes,
    pub allowed: Marks,
    /// The centroids if rows are stored as residuals, else null.
    pub origins: Global<f32>,
    pub format: F,
}

impl<F: Format> Probed<F> {
    /// What the rows of a list are residuals of, or null.
    pub fn origin(self, list: u32) -> Global<f32> {
        let skipped = u64::from(list) * u64::from(self.format.dim());
        if self.has_origins() { self.origins.offset(skipped) } else { Global::NULL }
    }

    pub fn row_in(self, list: u32, offset: u32) -> Row {
        if offset >= self.pages.lengths.read(list) || !self.allowed.has(list, offset) {
            return Row::ABSENT;
        }
        Row { values: self.pages.slot(list, offset).row, origin: self.origin(list) }
    }
}

impl<F: Format> Source for Probed<F> {
    type Format = F;

    fn format(self) -> F {
        self.format
    }

    fn has_origins(self) -> bool {
        F::MAY_BE_RESIDUAL && !self.origins.is_null()
    }

    fn positions(self, query: u32) -> Range<u32> {
        0..self.probes.starts_of(query).read(self.probes.count) * TILE_ROWS
    }

    fn row(self, query: u32, position: u32) -> Row {
        let (list, offset) = self.probes.locate(query, position);
        if list == NOWHERE { Row::ABSENT } else { self.row_in(list, offset) }
    }

    fn id(self, query: u32, position: u32) -> i64 {
        let (list, offset) = self.probes.locate(query, position);
        self.pages.id(list, offset)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spans {
    pub probes: Probes,
    /// The lists to choose from, this many words apart. They may be those of the probes.
    pub given: Global<u32>,
    pub given_stride: u32,
    pub band: Band,
    pub lengths: Global<u32>,
    /// The distance of each probe's centroid. It is read only if the cutoff varies.
    pub distances: Global<f32>,
    pub cutoff: Cutoff,
    /// Null where nothing is screened.
    pub counted: VisitCounts,
}

/// A warp for each query: it writes the query's `starts`, and `NOWHERE` for the lists that are cut off or outside the band.
pub fn spans(job: &Spans) {
    let (probes, query, lane) = (job.probes, warp::index(), warp::lane_id());
    if query >= probes.queries {
        return;
    }
    let (mut total, mut rows) = (0, 0);
    for first in stepping(0, probes.count, warp::LANES) {
        let rank = first + lane;
        let item = |rank: u32| u64::from(query) * u64::from(probes.count) + u64::from(rank);
        let given = |rank: u32| job.given.load(item(rank) * u64::from(job.given_stride));
        let mut list =
            (rank < probes.count).then(|| given(rank)).filter(|&list| job.band.has(list)).unwrap_or(NOWHERE);
        let mut length = if list == NOWHERE { 0 } else { job.lengths.read(list) };
        let rows_through = rows + warp::inclusive_sum(length);
        let distance = |rank: u32| job.distances.read(item(rank));
        if list != NOWHERE && rows_through - length >= job.cutoff.rows && !job.cutoff.keeps(rank, distance) {
            (list, length) = (NOWHERE, 0);
        }
        rows = warp::shuffle(rows_through, warp::LANES - 1);
        let tiles = length.div_ceil(TILE_ROWS) * probes.grain.spread(rank);
        let through = warp::inclusive_sum(tiles);
        if rank < probes.count {
            probes.lists_of(query).store(rank, list);
            probes.starts_of(query).store(rank, total + through - tiles);
            if list != NOWHERE && !job.counted.sizes.is_null() {
                let place = job.counted.sizes.atomic(probes.grain.party(list, rank), Atomic::Add, 1);
                job.counted.places.store(item(rank), place);
            }
        }
        total += warp::shuffle(through, warp::LANES - 1);
    }
    if lane == 0 {
        probes.starts_of(query).store(probes.count, total);
        if !job.counted.sizes.is_null() {
            let room = total.next_multiple_of(probes.grain.spread(0));
            job.counted.first_tiles.store(query, job.counted.tiles.atomic(0u32, Atomic::Add, room));
        }
    }
}
