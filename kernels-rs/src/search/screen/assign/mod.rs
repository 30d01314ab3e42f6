//! The nearest of a few rows for each of very many queries, on Hopper, in one pass over the queries.
//!
//! Each four warps pack 64 queries straight into registers, and the rows stream past them. A last run of the product
//! adds the terms, so the sums are the bounds, and ranking them takes only minima. Queries in doubt are listed.

mod leaders;
pub mod operands;
pub mod ring;

use self::leaders::Leaders;
use self::operands::{DISTANT, Held, Query};
use self::ring::{RUN_PIECES, Ring};
use super::Terms;
use super::nearest::{Lead, list_doubtful};
use super::products::Piece;
use crate::search::distance::Metric;
use crate::search::rows::Rows;
use crate::simt::math::opaque;
use crate::simt::thread::{block_dim_x, block_idx_x, grid_dim_x, stepping, thread_idx_x};
use crate::simt::tiles::warpgroup;
use crate::simt::{Global, Shared, warp};

/// The rows of one product.
pub const TILE_ROWS: u32 = 64;

/// The most columns that each kernel holds: two steps of 64, and six.
pub const SHORT_DIM: u32 = 128;
pub const MOST_DIM: u32 = 384;

/// For L2 and cosine.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Assign {
    pub queries: Rows,
    pub query_count: u32,
    /// How many times a block's share of queries covers those. Dividing in the kernel would spill a register.
    pub turns: u32,
    pub rows: Rows,
    pub row_count: u32,
    /// What the rows were packed with, and their terms, in whole tiles.
    pub metric: Metric,
    pub centre: Global<f32>,
    pub row_terms: Global<Terms>,
    pub slack: f32,
    /// As [`runs`] and [`ring::stage_tiles`] give them.
    pub runs: u32,
    pub stage_tiles: u32,
    /// The rows as [`operands::lay_out`] writes them.
    pub laid_out: Global<Piece>,
    pub nearest: Global<u32>,
    /// A count, followed by the queries that are left in doubt.
    pub doubtful: Global<u32>,
}

impl Assign {
    pub fn tiles(&self) -> u32 {
        self.row_count.div_ceil(TILE_ROWS)
    }

    fn steps(&self) -> u32 {
        self.runs.div_ceil(4)
    }

    pub fn tile_pieces(&self) -> u32 {
        (self.runs + 1) * RUN_PIECES
    }
}

/// The runs of 16 columns that a vector is padded to. Each of the two kernels has products for four numbers of them.
pub fn runs(dim: u32) -> u32 {
    dim.div_ceil(16).next_multiple_of(if dim <= SHORT_DIM { 2 } else { 4 })
}

/// There is no branch between the products, which would make ptxas run them one by one.
fn multiply<const STEPS: usize, const RUNS: u32>(
    held: &Held<STEPS>,
    tile: Shared<Piece>,
    sums: &mut [f32; 32],
) {
    warpgroup::pin(sums);
    warpgroup::begin_products::<RUNS>();
    let mut add = |run: usize| {
        if (run as u32) < RUNS {
            warpgroup::multiply_narrow(held.values[run / 4 % STEPS][run % 4], tile.cast(), run as u32, sums);
        }
    };
    crate::unrolled!(add: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
    warpgroup::multiply_narrow(held.terms, tile.cast(), RUNS, sums);
    warpgroup::commit_products::<RUNS>();
    warpgroup::finish_products();
    warpgroup::pin(sums);
}

/// The two queries that this thread has a share of.
fn query_numbers(turn: u32) -> [u32; 2] {
    let thread = opaque(thread_idx_x());
    [0, 8].map(|half| turn * (block_dim_x() / 2) + thread / 32 * 16 + half + thread % 32 / 4)
}

fn settle(job: &Assign, number: u32, query: Query, lead: Lead) {
    let (lead, owns) = (lead.of_four_lanes(), warp::lane_id().is_multiple_of(4) && number < job.query_count);
    let is_clear = owns
        && query.is_bounded()
        && lead.entry.least > 0.0
        && lead.entry.least < 0.5 * DISTANT
        && lead.entry.second > lead.entry.least + query.margin(job, lead.row);
    if is_clear {
        job.nearest.store(number, lead.row);
    }
    list_doubtful(job.doubtful, number, owns && !is_clear);
}

/// Passes all tiles, from wherever the ring is.
fn rank_tiles<const STEPS: usize, const COLUMNS: usize, const RUNS: u32>(
    job: &Assign,
    ring: &mut Ring<'_>,
    held: &Held<STEPS>,
    waits_first: bool,
) -> [Leaders<COLUMNS>; 2] {
    let (mut leaders, mut sums, mut left) = ([Leaders::NONE; 2], [0.0; 32], job.tiles());
    while left > 0 {
        let (mut rows, tiles) = ring.stage();
        // Where a stage is one tile, the compiler then drops the loop.
        let end = if ring::stage_tiles(RUNS) == 1 { tiles.start + 1 } else { tiles.end };
        for tile in stepping(tiles.start, end, 1) {
            multiply::<STEPS, RUNS>(held, rows, &mut sums);
            rows = rows.offset((RUNS + 1) * RUN_PIECES);
            if waits_first && tile + 1 == end {
                ring.advance();
            }
            for half in 0..2 {
                leaders[half].add(tile, &sums, half);
            }
        }
        if !waits_first {
            ring.advance();
        }
        left -= end - tiles.start;
    }
    leaders
}

/// A block for each multiprocessor, with two threads for each query of a turn. `COLUMNS` is that of `Leaders`.
pub fn assign<const STEPS: usize, const COLUMNS: usize>(job: &Assign) {
    operands::keep_centre(job);
    let (mut ring, group) = (Ring::new(job), warp::shuffle(warp::warp_id() / 4, 0));
    // Some warps meet the barrier before they rank their sums and the others after, so the tensor cores have work meanwhile.
    let waits_first = group % 2 == 1;
    // Stages go by while a warpgroup loads long queries. Warpgroups start that far apart, so the others multiply then.
    let lets_go_by = STEPS > 2;
    let pause = || {
        if lets_go_by { 1 + opaque(job.steps()) * (1 + u32::from(job.metric == Metric::Cosine)) } else { 0 }
    };
    let go_by = |ring: &mut Ring<'_>| {
        if lets_go_by {
            ring.advance();
        }
    };
    stepping(0, group * pause(), 1).for_each(|_| ring.advance());
    for turn in stepping(block_idx_x(), job.turns, grid_dim_x()) {
        let (held, queries) = Held::<STEPS>::queries(job, query_numbers(turn), || go_by(&mut ring));
        let leaders = match (STEPS, job.runs) {
            (2, 2) => rank_tiles::<STEPS, COLUMNS, 2>(job, &mut ring, &held, waits_first),
            (2, 4) => rank_tiles::<STEPS, COLUMNS, 4>(job, &mut ring, &held, waits_first),
            (2, 6) => rank_tiles::<STEPS, COLUMNS, 6>(job, &mut ring, &held, waits_first),
            (2, _) => rank_tiles::<STEPS, COLUMNS, 8>(job, &mut ring, &held, waits_first),
            (_, 12) => rank_tiles::<STEPS, COLUMNS, 12>(job, &mut ring, &held, waits_first),
            (_, 16) => rank_tiles::<STEPS, COLUMNS, 16>(job, &mut ring, &held, waits_first),
            (_, 20) => rank_tiles::<STEPS, COLUMNS, 20>(job, &mut ring, &held, waits_first),
            _ => rank_tiles::<STEPS, COLUMNS, 24>(job, &mut ring, &held, waits_first),
        };
        let numbers = query_numbers(turn);
        let settle = |half: usize| settle(job, numbers[half], queries[half], leaders[half].lead());
        crate::unrolled!(settle: 0 1);
        go_by(&mut ring);
    }
    stepping(0, (block_dim_x() / 128 - 1 - group) * pause(), 1).for_each(|_| ring.advance());
    ring.end();
}
