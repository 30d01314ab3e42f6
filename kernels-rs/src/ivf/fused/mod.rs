//! Decodes and multiplies in one kernel, for lists that few queries visit. A packed copy of those would cost
//! more memory traffic than the rows themselves.
//!
//! Rows are multiplied as they are decoded, before their norms are known, so all are scaled alike. The whole
//! block decodes a step of a tile, and then each four warps multiply it with 64 queries.

mod decode;
mod memory;

use decode::ListRows;
pub use memory::shared_bytes;
use memory::{first_line, member, own_line};

use super::probed::Probed;
use crate::search::distance::Metric;
use crate::search::rows::Format;
use crate::search::screen::bounds::{Bounds, OfScaledRows};
use crate::search::screen::products::{Operands, Product, WarpgroupProduct, piece_of_four, query_line};
use crate::search::screen::tiles::{Tiles, Work, row_at};
use crate::search::screen::{STEP_PIECES, TILE_ROWS, first_piece};
use crate::simt::math::reciprocal;
use crate::simt::thread::{block_idx_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Global, tiles, warp};

pub const THREADS: u32 = 2 * TILE_ROWS;

/// How many steps ahead rows are asked into the cache.
const LEAD: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fused<F> {
    /// With works of at most 128 visits, and without packed rows.
    pub tiles: Tiles,
    /// Its probes are not used.
    pub source: Probed<F>,
    /// Not L1.
    pub metric: Metric,
    pub centre: Global<f32>,
    /// A power of two that brings rows into the range of halves.
    pub scale: Global<f32>,
    /// About how many bytes of a row hold one step's columns.
    pub step_bytes: u32,
}

impl<F: Format> Fused<F> {
    /// Fills the tables that stay the same for the whole work.
    fn look_up(&self, work: Work) {
        let (half, line) = (thread_idx_x() / TILE_ROWS, thread_idx_x() % TILE_ROWS);
        for tile in stepping(half, work.tiles, 2) {
            let row = self.source.row_in(work.list, (work.skipped_tiles + tile) * TILE_ROWS + row_at(line));
            let address = if row.is_present() { row.values.address() } else { self.centre.address() };
            memory::addresses(tile).store(line, address);
        }
        if half == 1 {
            let query = self.tiles.visit(work, line).query;
            memory::query_pieces().store(line, first_piece(query, self.tiles.steps()) as u32);
            memory::visitors().store(line, self.tiles.visitor(work, line).1);
            memory::row_scales().store(line, self.scale.read(0u32));
            memory::extra_biases().store(line, 0.0);
        }
        sync_threads();
    }

    /// Starts a step's columns on their way to the cache. Steps past the tile's last are the next tile's.
    fn prefetch(&self, work: Work, tile: u32, step: u32) {
        let (tile, step) = step.checked_sub(self.tiles.steps()).map_or((tile, step), |step| (tile + 1, step));
        if tile < work.tiles {
            let (row, first) =
                (Global::<u8>::at(memory::addresses(tile).load(own_line())), step * self.step_bytes);
            let end = self.source.pages.layout.row_bytes.min(first + self.step_bytes);
            stepping(first + member() / 4 * 64, end, 128).for_each(|byte| row.offset(byte).prefetch());
        }
    }

    fn copy_queries(&self, work: Work, step: u32) {
        if 8 * step + member() < self.tiles.pieces && first_line() < work.visits.next_multiple_of(64) {
            let from = self.tiles.queries.halves.offset(step * STEP_PIECES + member());
            let pieces: [u32; 4] = memory::query_pieces().offset(first_line()).cast().load(0u32);
            let places = piece_of_four(memory::queries(step), first_line(), member());
            (0..4).for_each(|line| tiles::copy_async(places[line], from.offset(pieces[line])));
        }
        tiles::commit_copies();
    }
}

/// A block for each work.
pub fn fused<F: Format>(job: &Fused<F>) {
    let (work, steps) = (job.tiles.works.read(block_idx_x()), job.tiles.steps());
    job.look_up(work);
    let lead = steps.min(LEAD);
    stepping(0, lead, 1).for_each(|step| job.prefetch(work, 0, step));
    let rows = ListRows { job, origin: job.source.origin(work.list), scale: job.scale.read(0u32) };
    let first_query = warp::shuffle(warp::warp_id() / 4 * 64, 0);

    for tile in stepping(0, work.tiles, 1) {
        if job.metric == Metric::Cosine && !F::ESTIMATES {
            rows.normalise(tile);
        }
        let (mut sums, mut squares) = ([[0.0; 64]; 2], [0.0; 4]);
        for step in stepping(0, steps, 1) {
            job.prefetch(work, tile, step + lead);
            if steps > 2 || tile == 0 {
                job.copy_queries(work, step);
            }
            rows.pack(tile, step, &mut squares);
            if step == steps - 1 {
                rows.write_terms(tile, squares);
            }
            tiles::wait_for_copies::<0>();
            WarpgroupProduct::publish();
            sync_threads();
            if work.visits > first_query {
                let operands = Operands {
                    queries: memory::queries(step).offset(8 * first_query),
                    rows: memory::rows(),
                    terms: memory::terms(tile).cast(),
                    norms: [0.0; 4],
                    runs: (job.tiles.pieces / 2 - 4 * step).min(4),
                    first: step == 0,
                    tall: false,
                };
                WarpgroupProduct::add(operands, &mut sums, || ());
            }
            sync_threads();
        }
        if work.visits > first_query {
            let visitors = [0, 1].map(|slot| memory::visitors().load(first_query + query_line(slot)));
            let (unit, terms) = (reciprocal(rows.scale), memory::terms(tile).cast());
            Bounds { job: &job.tiles, group: work.group, visitors, unit, tile, terms, sums: &sums[0] }
                .write::<OfScaledRows>();
        }
    }
}
