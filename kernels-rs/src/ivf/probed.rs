//! The lists that each query probes, laid end to end in whole tiles, as the source of a search.

use core::ops::Range;

use super::change::Marks;
use super::cutoff::Cutoff;
use super::pages::Pages;
use crate::search::group::Grouping;
use crate::search::key::NOWHERE;
use crate::search::rows::Format;
use crate::search::screen::TILE_ROWS;
use crate::search::screen::tiles::Visit;
use crate::search::source::{Row, Source};
use crate::simt::thread::{self, stepping};
use crate::simt::{Atomic, Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Probes {
    /// `count` lists for each query, of which the last may be `NOWHERE`.
    pub lists: Global<u32>,
    /// For each query, the tile at which each of those starts, and then the one at which the last ends.
    pub starts: Global<u32>,
    pub count: u32,
    pub queries: u32,
}

impl Probes {
    fn lists_of(self, query: u32) -> Global<u32> {
        self.lists.offset(u64::from(query) * u64::from(self.count))
    }

    fn starts_of(self, query: u32) -> Global<u32> {
        self.starts.offset(u64::from(query) * (u64::from(self.count) + 1))
    }

    /// The list that has a query's position, and the offset in it.
    fn locate(self, query: u32, position: u32) -> (u32, u32) {
        let starts = self.starts_of(query);
        let (mut probe, mut start, mut left) = (0, starts.read(0u32), self.count);
        while left > 1 {
            let middle = starts.read(probe + left / 2);
            if middle <= position / TILE_ROWS {
                (probe, start) = (probe + left / 2, middle);
            }
            left -= left / 2;
        }
        (self.lists_of(query).read(probe), position - start * TILE_ROWS)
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
    pub lengths: Global<u32>,
    /// The distance of each probe's centroid. It is read only if the cutoff varies.
    pub distances: Global<f32>,
    pub cutoff: Cutoff,
    /// Null; or a running total, zero at first, followed by where each query's entries start, in tiles.
    pub first_tiles: Global<u32>,
}

/// A warp for each query: it writes the query's `starts`, and `NOWHERE` for the lists that are cut off.
pub fn spans(job: &Spans) {
    let (probes, query, lane) = (job.probes, warp::index(), warp::lane_id());
    if query >= probes.queries {
        return;
    }
    let (mut total, mut rows) = (0, 0);
    for first in stepping(0, probes.count, warp::LANES) {
        let rank = first + lane;
        let list = if rank < probes.count { probes.lists_of(query).load(rank) } else { NOWHERE };
        let mut length = if list == NOWHERE { 0 } else { job.lengths.read(list) };
        let rows_through = rows + warp::inclusive_sum(length);
        let distance =
            |rank: u32| job.distances.read(u64::from(query) * u64::from(probes.count) + u64::from(rank));
        if list != NOWHERE && rows_through - length >= job.cutoff.rows && !job.cutoff.keeps(rank, distance) {
            probes.lists_of(query).store(rank, NOWHERE);
            length = 0;
        }
        rows = warp::shuffle(rows_through, warp::LANES - 1);
        let tiles = length.div_ceil(TILE_ROWS);
        let through = warp::inclusive_sum(tiles);
        if rank < probes.count {
            probes.starts_of(query).store(rank, total + through - tiles);
        }
        total += warp::shuffle(through, warp::LANES - 1);
    }
    if lane == 0 {
        probes.starts_of(query).store(probes.count, total);
        if !job.first_tiles.is_null() {
            job.first_tiles.store(1 + query, job.first_tiles.atomic(0u32, Atomic::Add, total));
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Invert {
    pub probes: Probes,
    /// The probes, by list.
    pub grouping: Grouping,
    pub first_tiles: Global<u32>,
    /// Where each list's visits start.
    pub first_visits: Global<u32>,
    pub visits: Global<Visit>,
}

/// A thread for each probe of each query.
pub fn invert(job: &Invert) {
    let item = thread::index();
    if item < job.grouping.items.into()
        && let Some((list, rank)) = job.grouping.place(item as u32)
    {
        let (query, probe) = (item as u32 / job.probes.count.max(1), item as u32 % job.probes.count.max(1));
        let first_tile = job.first_tiles.read(query) + job.probes.starts_of(query).read(probe);
        job.visits.store(job.first_visits.read(list) + rank, Visit { query, first_tile });
    }
}
