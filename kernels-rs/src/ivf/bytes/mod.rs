//! Screens lists by their codes themselves, which tensor cores multiply as bytes.
//!
//! A stored row is its list's centroid plus, to within a known error, a [`Grid`] point whose coordinates are bytes.
//! [`prepare`] rounds each visiting query's own offset from that centroid to bytes, and notes what that loses. A warp
//! then takes 32 rows straight from their page into its operands, and bounds their scores for every visit. No two warps
//! wait for each other.

mod entries;
pub mod prepare;
mod rows;
mod squares;

use bytemuck::{Pod, Zeroable};

use self::rows::{RowTerms, Rows};
use self::squares::Squares;
use super::change::Marks;
use super::pages::Pages;
use crate::quant::bytes::{Codes, Grid, STEP};
use crate::search::distance::Metric;
use crate::search::screen::products::Piece;
use crate::search::screen::tiles::Work;
use crate::search::screen::{ENTRY_ERROR, Entry, TILE_ROWS};
use crate::simt::math::opaque;
use crate::simt::thread::{block_dim_x, grid_dim_x, stepping};
use crate::simt::{Global, tiles, warp};

/// The rows of a warp, which must share a page.
pub const WARP_ROWS: u32 = 32;

/// A warp has sums for twice this many visits, or for this many while it also sums its rows' squares.
pub const HALF_PASS: u32 = 32;

/// Adding this leaves a small number rounded, in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// Covers the rounding of f32 sums, and the bits that an entry gives up, relative to their terms.
fn rounding(dim: u32) -> f32 {
    2.0 * ENTRY_ERROR + dim as f32 / (1 << 25) as f32
}

/// A visit's part in a bound, which is `(sum × factor + offset) × row.scale + slack × row.norm + bias × row.weight + row.bias`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct VisitTerms {
    factor: f32,
    offset: f32,
    slack: f32,
    bias: f32,
}

/// The visits of a batch, party after party, and what [`prepare`] makes of them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Visitors {
    /// Room for a line for each visit, and then for [`HALF_PASS`] more, so that a pass may run past the last.
    pub lines: u32,
    /// Where each one's entries start, in tiles.
    pub first_tiles: Global<u32>,
    /// By step, line and lane.
    pub bytes: Global<Piece>,
    pub terms: Global<VisitTerms>,
}

impl Visitors {
    fn line(self, step: u32, line: u32) -> Global<Piece> {
        self.bytes.offset(4 * (u64::from(step) * u64::from(self.lines) + u64::from(line)))
    }

    /// The four warps of a tile start the lines of a pass on their way to the cache.
    fn prefetch(self, steps: u32, first: u32, last: u32) {
        let line = first + 2 * warp::lane_id();
        if line <= last {
            stepping(warp::warp_id() % 4, steps, 4).for_each(|step| self.line(step, line).prefetch());
            self.terms.offset(line).prefetch();
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Screen<C> {
    pub codes: C,
    pub grid: Grid,
    pub pages: Pages,
    pub allowed: Marks,
    pub centroids: Global<f32>,
    /// Not L1.
    pub metric: Metric,
    pub visitors: Visitors,
    /// Each has one tile, and groups of 4 or 32 rows.
    pub works: Global<Work>,
    pub work_count: Global<u32>,
    pub entries: Global<Entry>,
}

/// For eight visits, `[half][2 * h + e]` is of this lane's row `2 * half + h` and its visit `e`.
type Sums = [[i32; 4]; 2];

impl<C: Codes> Screen<C> {
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        self.codes.shared_bytes() + threads * size_of::<RowTerms>() as u32
    }

    fn steps(&self) -> u32 {
        self.grid.dim.div_ceil(STEP)
    }

    /// This lane's piece of every eighth line of half a pass.
    fn queries(&self, step: u32, first: u32) -> [Piece; 4] {
        let lines = self.visitors.line(step, first).offset(opaque(warp::lane_id()));
        [0, 1, 2, 3].map(|eighth| lines.read(32 * eighth as u32))
    }

    /// The products with the first visits, and the rows' terms.
    fn first_pass(&self, rows: &Rows, first: u32) -> [Sums; 4] {
        let (mut sums, mut squares) = ([[[0; 4]; 2]; 4], Squares::default());
        for step in stepping(0, self.steps(), 1) {
            let pieces = rows.pieces(self, step);
            squares.add(self, rows, step, &pieces);
            multiply(&pieces, &self.queries(step, first), &mut sums);
        }
        rows.write_terms(self, squares);
        sums
    }

    /// The products with the visits from `first` on; the second half only if that starts by `last`.
    fn pass<const WIDE: bool>(&self, rows: &Rows, first: u32, last: u32) -> [[Sums; 4]; 2] {
        let mut sums = [[[[0; 4]; 2]; 4]; 2];
        for step in stepping(0, self.steps(), 1) {
            let (queries, pieces) = (self.queries(step, first), rows.pieces(self, step));
            multiply(&pieces, &queries, &mut sums[0]);
            if WIDE && first + HALF_PASS <= last {
                multiply(&pieces, &self.queries(step, first + HALF_PASS), &mut sums[1]);
            }
        }
        sums
    }
}

#[inline(always)]
fn multiply(rows: &[Piece; 4], queries: &[Piece; 4], sums: &mut [Sums; 4]) {
    for index in 0..16 {
        let (run, eighth, pair) = (2 * (index / 8), index / 2 % 4, index % 2);
        let (low, high, query) = (rows[2 * pair], rows[2 * pair + 1], queries[eighth]);
        let operand = [low[run], high[run], low[run + 1], high[run + 1]];
        sums[eighth][pair] = tiles::multiply_bytes(operand, [query[run], query[run + 1]], sums[eighth][pair]);
    }
}

/// Warps share out the quarters of the works' tiles. Later passes are whole only if it is `WIDE`, which takes more registers.
pub fn screen<C: Codes, const WIDE: bool>(job: &Screen<C>) {
    const QUARTERS: u32 = TILE_ROWS / WARP_ROWS;
    job.codes.begin();
    let mut number = warp::index();
    while number < QUARTERS * job.work_count.read(0u32) {
        let work = job.works.read(number / QUARTERS);
        let rows = Rows::new(job, work.list, work.skipped_tiles * TILE_ROWS + number % QUARTERS * WARP_ROWS);
        let (mut first, last) = (work.first_visit, work.first_visit + work.visits - 1);
        let write = |first: u32, sums: &[Sums; 4]| {
            // Read anew, which spares registers.
            let number = opaque(number);
            let place =
                entries::Place::new(job.entries, job.works.read(number / QUARTERS), number % QUARTERS);
            place.write(job.visitors, [first, last], &RowTerms::load(job.codes), sums);
        };
        job.visitors.prefetch(job.steps(), first, last);
        job.visitors.prefetch(job.steps(), first + 2 * HALF_PASS, last.min(first + 3 * HALF_PASS));
        write(first, &job.first_pass(&rows, first));
        first += HALF_PASS;
        while first <= last {
            job.visitors.prefetch(job.steps(), first + 2 * HALF_PASS, last);
            let sums = job.pass::<WIDE>(&rows, first, last);
            write(first, &sums[0]);
            if WIDE && first + HALF_PASS <= last {
                write(first + HALF_PASS, &sums[1]);
            }
            first += HALF_PASS << u32::from(WIDE);
        }
        number += grid_dim_x() * (block_dim_x() / warp::LANES);
    }
}
