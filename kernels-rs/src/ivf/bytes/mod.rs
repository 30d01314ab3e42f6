//! Screens lists by their codes themselves, which tensor cores multiply as bytes.
//!
//! A stored row is its list's centroid plus, to within a known error, a [`ByteScale`] point whose coordinates are bytes.
//! [`prepare`] rounds each visiting query's own offset from that centroid to bytes, and notes what that loses. A warp
//! then takes 32 rows straight from their page into its operands, and bounds their scores for every visit. No two warps
//! wait for each other.

mod entries;
pub mod prepare;
mod rows;
mod squares;

use bytemuck::{Pod, Zeroable};

use self::entries::Place;
use self::rows::{RowTerms, WarpRows};
use self::squares::Squares;
use super::change::Marks;
use super::pages::Pages;
use crate::quant::bytes::{ByteScale, Codes, STEP};
use crate::search::distance::Metric;
use crate::search::screen::products::Piece;
use crate::search::screen::tiles::Work;
use crate::search::screen::{ENTRY_ERROR, Entry, TILE_ROWS};
use crate::simt::math::opaque;
use crate::simt::thread::{block_dim_x, block_idx_x, grid_dim_x, stepping, thread_idx_x};
use crate::simt::{Atomic, Global, Shared, tiles, warp};

/// The rows of a warp, which must share a page.
pub const WARP_ROWS: u32 = 32;

const QUARTERS: u32 = TILE_ROWS / WARP_ROWS;

/// The most visits that a warp has sums for. More would leave room for too few warps.
pub const PASS: u32 = 32;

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
    /// Room for a line for each visit, and then for [`PASS`] more, so that a pass may run past the last.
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

    /// The four warps of a tile start the lines of two passes on their way to the cache.
    fn prefetch(self, steps: u32, first: u32, end: u32) {
        let line = first + 2 * warp::lane_id();
        if line < end {
            stepping(warp::warp_id() % 4, steps, 4).for_each(|step| self.line(step, line).prefetch());
            self.terms.offset(line).prefetch();
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Screen<C> {
    pub codes: C,
    pub grid: ByteScale,
    pub pages: Pages,
    pub allowed: Marks,
    pub centroids: Global<f32>,
    /// Not L1.
    pub metric: Metric,
    pub visitors: Visitors,
    /// Each has groups of 4 or 32 rows.
    pub works: Global<Work>,
    pub work_count: Global<u32>,
    pub entries: Global<Entry>,
}

/// For eight visits, `[half][2 * h + e]` is of this lane's row `2 * half + h` and its visit `e`.
type Sums = [[i32; 4]; 2];

impl<C: Codes> Screen<C> {
    /// For the codes, the rows' terms and a count of turns.
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        self.codes.shared_bytes() + threads * size_of::<RowTerms>() as u32 + 16
    }

    fn steps(&self) -> u32 {
        self.grid.dim.div_ceil(STEP)
    }

    /// The rows' products with the visits of a pass. `also` is given each step's pieces.
    #[inline(always)]
    fn multiply<const EIGHTS: usize>(
        &self,
        rows: &WarpRows,
        first: u32,
        mut also: impl FnMut(u32, &[Piece; 4]),
    ) -> [Sums; EIGHTS] {
        let mut sums = [[[0; 4]; 2]; EIGHTS];
        for step in stepping(0, self.steps(), 1) {
            let pieces = rows.pieces(self, step);
            also(step, &pieces);
            let lines = self.visitors.line(step, first).offset(opaque(warp::lane_id()));
            let queries: [Piece; EIGHTS] = core::array::from_fn(|eighth| lines.read(32 * eighth as u32));
            for index in 0..4 * EIGHTS {
                let (run, eighth, pair) = (2 * (index / (2 * EIGHTS)), index / 2 % EIGHTS, index % 2);
                let (low, high, query) = (pieces[2 * pair], pieces[2 * pair + 1], queries[eighth]);
                let operand = [low[run], high[run], low[run + 1], high[run + 1]];
                sums[eighth][pair] =
                    tiles::multiply_bytes(operand, [query[run], query[run + 1]], sums[eighth][pair]);
            }
        }
        sums
    }

    /// Writes the entries of a quarter of each of a work's tiles.
    fn screen<const EIGHTS: usize>(&self, number: u32) {
        // Read anew wherever it is needed, which spares registers.
        let work = || self.works.read(opaque(number) / QUARTERS);
        let Work { list, skipped_tiles, first_visit, visits, .. } = work();
        let mut row = skipped_tiles * TILE_ROWS + number % QUARTERS * WARP_ROWS;
        WarpRows::prefetch(self, list, row);
        self.visitors.prefetch(self.steps(), first_visit, first_visit + visits);
        loop {
            let Work { list, skipped_tiles, tiles, .. } = work();
            let is_last = row / TILE_ROWS + 1 == skipped_tiles + tiles;
            if !is_last {
                WarpRows::prefetch(self, list, row + TILE_ROWS);
            }
            self.screen_rows::<EIGHTS>(work, row);
            if is_last {
                return;
            }
            row += TILE_ROWS;
        }
    }

    /// For a warp's rows from `row` on. The first pass also sums their squares.
    #[inline(always)]
    fn screen_rows<const EIGHTS: usize>(&self, work: impl Fn() -> Work, row: u32) {
        let Work { list, first_visit: mut first, .. } = work();
        let rows = WarpRows::new(self, list, row);
        let (whole, mut squares) = (rows.whole_squares(self, list), Squares::default());
        let mut sums =
            self.multiply::<EIGHTS>(&rows, first, |step, pieces| squares.add::<C>(self.grid, step, pieces));
        rows.write_terms(self, (work().list, row), squares, whole);
        loop {
            let end = Place::new(self.entries, work(), row).write(self, first, &sums);
            first += 8 * EIGHTS as u32;
            if first >= end {
                return;
            }
            self.visitors.prefetch(self.steps(), first + PASS, end);
            sums = self.multiply(&rows, first, |_, _| ());
        }
    }
}

/// Four warps for each work. A pass has `EIGHTS` times eight visits.
pub fn screen<C: Codes, const EIGHTS: usize>(job: &Screen<C>) {
    if warp::index() < QUARTERS * job.work_count.read(0u32) {
        job.screen::<EIGHTS>(warp::index());
    }
}

/// The same for codes that a block must first [`begin`](Codes::begin). Blocks share out the works, and their warps take turns.
pub fn screen_in_turns<C: Codes, const EIGHTS: usize>(job: &Screen<C>) {
    let turns = Shared::<u8>::base().offset(job.shared_bytes(block_dim_x()) - 16).cast::<u32>();
    if thread_idx_x() == 0 {
        turns.store(0u32, 0);
    }
    job.codes.begin();
    loop {
        let turn =
            warp::shuffle(if warp::lane_id() == 0 { turns.atomic(0u32, Atomic::Add, 1) } else { 0 }, 0);
        let work = turn / QUARTERS * grid_dim_x() + block_idx_x();
        if work >= job.work_count.read(0u32) {
            return;
        }
        job.screen::<EIGHTS>(QUARTERS * work + turn % QUARTERS);
    }
}
