//! The entries of [`tiles`](super::tiles) on Hopper, for many queries of up to 128 halves.
//!
//! Bounds take as long as such short products. So a block keeps a few tiles of rows in shared memory, and each four
//! warps hold 64 queries at a time in registers. No barrier ties them: taking turns at the products gains nothing.

use super::bounds::{Bounds, OfUnitRows};
use super::products::{Piece, piece_of, query_line};
use super::tiles::{Dense, TERM_PIECES, Tiles, Work, row_at, term_piece_at};
use super::{STEP_PIECES, TILE_ROWS, first_piece};
use crate::simt::thread::{block_idx_x, block_share, grid_dim_x, stepping, sync_threads, thread_idx_x};
use crate::simt::tiles::{self, warpgroup};
use crate::simt::{Shared, warp};

/// Of four warps each.
const WARPGROUPS: u32 = 3;

pub const THREADS: u32 = 128 * WARPGROUPS;

/// The queries that a block works on at once.
pub const TURN_QUERIES: u32 = 64 * WARPGROUPS;

/// The most steps in a tile.
pub const MOST_STEPS: u32 = 2;

/// The most steps in all of a block's tiles.
pub const KEPT_STEPS: u32 = 8;

pub const SHARED_BYTES: u32 = 16 * KEPT_STEPS * (STEP_PIECES + TERM_PIECES);

/// A thread's share of 64 queries: for each span of 32 columns, a piece of each of two queries.
///
/// Products take a quarter of each of four pieces from a thread. Whole pieces spare three loads in four, and put the
/// columns in another order, so rows are kept in that order too.
type Held = [[Piece; 2]; 2 * MOST_STEPS as usize];

fn kept_rows(step: u32) -> Shared<Piece> {
    Shared::base().offset(step * STEP_PIECES)
}

fn kept_terms(tile: u32) -> Shared<Piece> {
    kept_rows(KEPT_STEPS).offset(tile * TERM_PIECES)
}

fn keep_tiles(job: &Tiles, first_tile: u32, count: u32) {
    let rows = job.rows.halves.offset(first_piece(first_tile * TILE_ROWS, job.steps()));
    for item in block_share(count * job.steps() * STEP_PIECES / 4) {
        let (step, line, first) = (4 * item / STEP_PIECES, item / 2 % TILE_ROWS, item % 2 * 4);
        let from = rows.offset(step * STEP_PIECES + 8 * row_at(line) + first);
        let before = step % job.steps().max(1) * 8 + first;
        let span =
            [0, 1, 2, 3].map(|piece| if before + piece < job.pieces { from.read(piece) } else { [0; 4] });
        for word in 0..4 {
            piece_of(kept_rows(step), line, first + word as u32).store(0u32, span.map(|piece| piece[word]));
        }
    }
    for item in block_share(count * TERM_PIECES) {
        let piece = (first_tile + item / TERM_PIECES) * TERM_PIECES + term_piece_at(item % TERM_PIECES);
        tiles::copy_async(kept_terms(0).offset(item), job.rows.terms.cast().offset(piece));
    }
    tiles::commit_copies();
    tiles::wait_for_copies::<0>();
    warpgroup::publish_shared();
    sync_threads();
}

fn hold(job: &Tiles, work: Work, lines: [u32; 2]) -> Held {
    let member = warp::lane_id() % 4;
    let pieces = lines.map(|line| {
        job.queries.halves.offset(first_piece(job.visit(work, line).query, job.steps())).offset(member)
    });
    [0, 1, 2, 3].map(|span| match 4 * span + member < job.pieces {
        true => pieces.map(|pieces| pieces.read(span / 2 * STEP_PIECES + span % 2 * 4)),
        false => [[0; 4]; 2],
    })
}

/// Each of a warpgroup's threads asks for one step of one of the 64 queries from `first` on.
fn prefetch(job: &Tiles, first: u32) {
    let (query, step) = (first + thread_idx_x() % 64, thread_idx_x() / 64 % 2);
    if query < job.dense.queries && step < job.steps() {
        job.queries.halves.offset(first_piece(query, job.steps())).offset(step * STEP_PIECES).prefetch();
        job.queries.terms.offset(query).prefetch();
    }
}

/// There is no branch between the products, which would make ptxas run them one by one.
fn multiply<const RUNS: u32>(held: &Held, rows: Shared<Piece>, sums: &mut [f32; 64]) {
    warpgroup::pin(sums);
    warpgroup::begin_products::<RUNS>();
    let mut add = |run: usize| {
        if (run as u32) < RUNS {
            let rows = rows.offset(run as u32 / 4 * STEP_PIECES + run as u32 % 4 * 2);
            let queries = [0, 1, 2, 3].map(|part| held[run / 2][part % 2][run % 2 * 2 + part / 2]);
            warpgroup::multiply_held(queries, rows.cast(), sums, run > 0);
        }
    };
    crate::unrolled!(add: 0 1 2 3 4 5 6 7);
    warpgroup::commit_products::<RUNS>();
    warpgroup::finish_products();
    warpgroup::pin(sums);
}

/// A block for each run of tiles and each share of the queries. Neighbouring blocks read the same queries.
pub fn resident(job: &Tiles) {
    let Dense { queries, tiles, run, group, .. } = job.dense;
    let runs = tiles.div_ceil(run.max(1)).max(1);
    let (first_tile, share) = (block_idx_x() % runs * run, block_idx_x() / runs);
    let (tiles, stride) = (run.min(tiles - first_tile), grid_dim_x() / runs * TURN_QUERIES);
    keep_tiles(job, first_tile, tiles);

    let (first_line, mut sums) = (64 * warp::shuffle(warp::warp_id() / 4, 0), [0.0; 64]);
    for first_visit in stepping(share * TURN_QUERIES, queries, stride) {
        let visits = TURN_QUERIES.min(queries - first_visit);
        let work = Work {
            first_visit,
            visits,
            first_tile,
            tiles,
            skipped_tiles: first_tile,
            list: 0,
            group,
            unused: 0,
        };
        let lines = [0, 1].map(|slot| first_line + query_line(slot));
        let (held, visitors) = (hold(job, work, lines), lines.map(|line| job.visitor(work, line).1));
        prefetch(job, first_visit + stride + first_line);
        for tile in stepping(0, tiles, 1) {
            let rows = kept_rows(tile * job.steps());
            match job.pieces.div_ceil(4) {
                1 => multiply::<2>(&held, rows, &mut sums),
                2 => multiply::<4>(&held, rows, &mut sums),
                3 => multiply::<6>(&held, rows, &mut sums),
                _ => multiply::<8>(&held, rows, &mut sums),
            }
            Bounds { job, group, visitors, unit: 1.0, tile, terms: kept_terms(tile).cast(), sums: &sums }
                .write::<OfUnitRows>();
        }
    }
}
