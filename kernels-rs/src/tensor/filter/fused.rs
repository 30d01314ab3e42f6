//! Packs and multiplies in one kernel, for short plain rows that few queries visit. Their packed copy would
//! cost as much memory traffic as the rows themselves.
//!
//! A block of 128 threads packs a tile into shared memory, in the registers that its sums take afterwards.

use super::products::{Operands, Piece, Product, piece_of};
use super::tiles::{Tiles, Work, row_at};
use super::unit::{Sums, narrow};
use super::{STEP_PIECES, TILE_ROWS, Terms};
use crate::simt::thread::{block_idx_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Global, Shared, tiles, warp};
use crate::tensor::distance::{Metric, TEAM};
use crate::tensor::rows::{Fit, Format, Plain, Quads};
use crate::tensor::source::Source;

/// The longest rows: a team holds one in its registers.
pub const MOST_COLUMNS: u32 = 16 * TEAM;

/// The rows that a team loads at once.
const BATCH: usize = 4;

/// Two steps each of rows and of queries, and the rows' terms.
pub const SHARED_BYTES: u32 = 16 * 4 * STEP_PIECES + TILE_ROWS * size_of::<Terms>() as u32;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fused<S> {
    /// With works, and without packed rows.
    pub tiles: Tiles,
    /// A work's rows are the positions of query `list`. Their format is aligned.
    pub source: S,
    pub metric: Metric,
    pub centre: Global<f32>,
}

fn rows(step: u32) -> Shared<Piece> {
    Shared::base().offset(step * STEP_PIECES)
}

fn queries(step: u32) -> Shared<Piece> {
    rows(2 + step)
}

fn terms() -> Shared<Terms> {
    rows(4).cast()
}

impl<S: Source<Format = Plain>> Fused<S> {
    fn format(&self) -> Plain {
        Plain { fit: Fit::Aligned, ..self.source.format() }
    }

    /// The row at this thread's line of a tile, or null. It is then on its way to the cache.
    fn fetch(&self, work: Work, tile: u32) -> Global<u8> {
        if tile >= work.tiles {
            return Global::NULL;
        }
        let position = (work.skipped_tiles + tile) * TILE_ROWS + row_at(thread_idx_x());
        let row = self.source.row(work.list, position).values;
        let bytes = if row.is_null() { 0 } else { self.format().dim * self.format().element.size() };
        stepping(0, bytes, 128).for_each(|byte| row.offset(byte).prefetch());
        row
    }

    /// Each team packs the rows of its own eight lines.
    fn pack_tile(&self, own_row: Global<u8>) {
        let (format, metric, member) = (self.format(), self.metric, warp::lane_id() % TEAM);
        let column = |quad: usize| 4 * member + 4 * TEAM * quad as u32;
        let floats = Plain { fit: Fit::Aligned, ..Plain::floats(format.dim) };
        let centre = floats.quads(self.centre.cast(), column(0), 4 * TEAM);
        // The centre stands in for an absent row, whose terms rule it out.
        let address = if own_row.is_null() { self.centre.address() } else { own_row.address() };
        let mut own = Sums::default();
        for first in stepping(0, TEAM, BATCH as u32) {
            let first_line = thread_idx_x() - member + first;
            let batch: [_; BATCH] =
                [0, 1, 2, 3].map(|row| Global::at(warp::shuffle(address, first_line + row)));
            let loaded = format.quads_of(
                [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3].map(|row| batch[row]),
                [0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3].map(column),
            );
            let mut values: [Quads; BATCH] = bytemuck::cast(loaded);
            let mut starts = [(1.0, Sums::default()); BATCH];
            if metric == Metric::Cosine {
                let mut measure = |row: usize| {
                    starts[row].1.add(&values[row]);
                    starts[row] = starts[row].1.of_team(TEAM, Metric::Cosine).normalised();
                };
                crate::unrolled!(measure: 0 1 2 3);
            }
            let mut pack_rows = |metric: Metric| {
                let mut pack_row = |row: usize| {
                    let (line, (scale, mut sums)) = (first_line + row as u32, starts[row]);
                    sums.add_centred(&mut values[row], scale, &centre, metric);
                    let sums = sums.of_team(TEAM, metric);
                    for quad in 0..4 {
                        let piece = piece_of(rows(quad as u32 / 2), line, quad as u32 % 2 * 4 + member / 2);
                        piece.cast().store(member % 2, narrow(values[row][quad], sums.to_unit()));
                    }
                    if line == thread_idx_x() {
                        own = sums;
                    }
                };
                crate::unrolled!(pack_row: 0 1 2 3);
            };
            // With no branch between them, the rows' chains of sums overlap.
            match metric {
                Metric::InnerProduct => pack_rows(Metric::InnerProduct),
                _ => pack_rows(Metric::L2),
            }
        }
        let own = own.terms(metric, format.dim);
        terms().store(thread_idx_x(), if own_row.is_null() { Terms::ABSENT } else { own });
    }

    fn copy_queries(&self, work: Work) {
        let (line, piece, pieces) = (thread_idx_x() / 8, thread_idx_x() % 8, self.tiles.query_pieces(work));
        for step in 0..2 {
            if 8 * step + piece < self.tiles.pieces {
                for index in 0..8 {
                    let from = self.tiles.queries.halves.offset(step * STEP_PIECES + pieces[index as usize]);
                    tiles::copy_async(piece_of(queries(step), line + 16 * index, piece), from);
                }
            }
        }
        tiles::commit_copies();
    }
}

/// A block for each work.
pub fn fused<P: Product, S: Source<Format = Plain>>(job: &Fused<S>) {
    let work = job.tiles.works.read(block_idx_x());
    let mut row = job.fetch(work, 0);
    job.copy_queries(work);
    let (norms, bounds) = job.tiles.own_queries(work, 0);
    for tile in stepping(0, work.tiles, 1) {
        let next = job.fetch(work, tile + 1);
        job.pack_tile(row);
        row = next;
        tiles::wait_for_copies::<0>();
        P::publish();
        sync_threads();
        let operands = |step: u32| Operands {
            queries: queries(step),
            rows: rows(step),
            terms: terms().cast(),
            norms,
            runs: (job.tiles.pieces / 2 - 4 * step).min(4),
            first: step == 0,
            tall: work.visits > 64,
        };
        let mut sums = [[0.0; 64]; 2];
        for step in stepping(0, job.tiles.steps(), 1) {
            P::add(operands(step), &mut sums, || ());
        }
        bounds.write::<P, 0>(&job.tiles, tile, operands(0), &sums);
        if operands(0).tall {
            bounds.write::<P, 1>(&job.tiles, tile, operands(0), &sums);
        }
        sync_threads();
    }
}
