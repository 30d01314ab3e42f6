//! Multiplies packed queries with packed rows, and keeps two bounds for each group of rows.
//!
//! A block takes a query for each of its threads (128 or 256), and a run of row tiles. Operands arrive 64
//! columns at a time through three stages of shared memory. Rows are placed in a tile so that each thread's
//! sums are for 32 consecutive ones.

use bytemuck::{Pod, Zeroable};

use super::bounds::{Bounds, Visitor};
use super::products::{Operands, Piece, Product, piece_of, query_line};
use super::{Entry, STEP_PIECES, TILE_ROWS, Terms, first_piece};
use crate::simt::thread::{block_dim_x, block_idx_x, sync_threads, thread_idx_x};
use crate::simt::{Global, Shared, tiles, warp};

const STAGES: u32 = 3;
pub(super) const TERM_PIECES: u32 = TILE_ROWS / 2;

/// What a block does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Work {
    /// Which of the job's visits it serves.
    pub first_visit: u32,
    pub visits: u32,
    /// Which packed tiles it reads.
    pub first_tile: u32,
    pub tiles: u32,
    /// How many tiles of the same list come before those.
    pub skipped_tiles: u32,
    /// Which list that is.
    pub list: u32,
    /// The rows of an entry: 4, 8, 32 or 128.
    pub group: u32,
    pub unused: u32,
}

/// A query's visit to a list of rows.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Visit {
    pub query: u32,
    /// Where the entries for the list start, in tiles.
    pub first_tile: u32,
}

/// Every query against every tile.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Dense {
    pub queries: u32,
    pub tiles: u32,
    /// The tiles of a block.
    pub run: u32,
    pub group: u32,
    /// Whether neighbouring blocks share their queries, as opposed to their rows.
    pub shares_queries: bool,
}

/// Packed vectors.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Packed {
    pub halves: Global<Piece>,
    pub terms: Global<Terms>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tiles {
    pub queries: Packed,
    pub rows: Packed,
    /// The 16-byte pieces in a packed vector.
    pub pieces: u32,
    pub weight: f32,
    pub slack: f32,
    /// Clears a bound's low bits. From a register, clearing and numbering are one instruction.
    pub number_mask: u32,
    /// A work for each block, and their visits; or null for `dense`.
    pub works: Global<Work>,
    pub visits: Global<Visit>,
    pub dense: Dense,
    pub entries: Global<Entry>,
}

impl Tiles {
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        16 * (self.query_stages() * 8 * threads + STAGES * (STEP_PIECES + TERM_PIECES))
    }

    /// The steps of 64 columns in a tile.
    pub fn steps(&self) -> u32 {
        self.pieces.div_ceil(8)
    }

    /// Queries that fit the stages are loaded only once.
    fn query_stages(&self) -> u32 {
        self.steps().min(STAGES)
    }

    fn work(&self) -> Work {
        if !self.works.is_null() {
            return self.works.read(block_idx_x());
        }
        let Dense { queries, tiles, run, group, shares_queries } = self.dense;
        let fast = if shares_queries { tiles.div_ceil(run) } else { queries.div_ceil(block_dim_x()) };
        let (inner, outer) = (block_idx_x() % fast, block_idx_x() / fast);
        let (batch, first_tile) = if shares_queries { (outer, inner * run) } else { (inner, outer * run) };
        let first_visit = batch * block_dim_x();
        let (visits, tiles) = (block_dim_x().min(queries - first_visit), run.min(tiles - first_tile));
        Work { first_visit, visits, first_tile, tiles, skipped_tiles: first_tile, list: 0, group, unused: 0 }
    }

    /// Lines past the last visit repeat it.
    pub fn visit(&self, work: Work, line: u32) -> Visit {
        let number = work.first_visit + line.min(work.visits - 1);
        match self.works.is_null() {
            true => Visit { query: number, first_tile: number * self.dense.tiles },
            false => self.visits.read(number),
        }
    }

    /// This thread's piece, in the first step, of each of the eight queries that it helps to copy.
    fn query_pieces(&self, work: Work) -> [u32; 8] {
        let (line, piece) = (thread_idx_x() / 8, thread_idx_x() % 8);
        [0, 1, 2, 3, 4, 5, 6, 7].map(|index| {
            first_piece(self.visit(work, line + index * block_dim_x() / 8).query, self.steps()) as u32 + piece
        })
    }

    /// The norm of a line's query, and what bounds need of it.
    pub fn visitor(&self, work: Work, line: u32) -> (f32, Visitor) {
        let visit = self.visit(work, line);
        let norm = self.queries.terms.read(visit.query).norm;
        let first_tile = if line < work.visits { visit.first_tile + work.skipped_tiles } else { u32::MAX };
        (norm, Visitor { factor: -self.weight * norm, first_tile })
    }
}

/// The row of a tile that is placed at a line.
pub fn row_at(line: u32) -> u32 {
    line % 8 / 2 * 32 + line / 8 * 2 + line % 2
}

/// Which piece of a tile's terms is placed at an index, so that they follow the lines.
pub(super) fn term_piece_at(index: u32) -> u32 {
    index % 4 * 16 + index / 4
}

/// A place in a block's sequence of steps.
#[derive(Clone, Copy, Default)]
struct Cursor {
    tile: u32,
    step: u32,
    stage: u32,
}

impl Cursor {
    fn advance(&mut self, steps: u32) {
        self.stage = if self.stage == STAGES - 1 { 0 } else { self.stage + 1 };
        self.step += 1;
        if self.step == steps {
            (self.tile, self.step) = (self.tile + 1, 0);
        }
    }

    fn rows(self) -> Shared<Piece> {
        Shared::base().offset(self.stage * STEP_PIECES)
    }

    fn terms(self) -> Shared<Piece> {
        Shared::base().offset(STAGES * STEP_PIECES + self.stage * TERM_PIECES)
    }

    fn queries(self, steps: u32) -> Shared<Piece> {
        let stage = if steps <= STAGES { self.step } else { self.stage };
        Shared::base().offset(STAGES * (STEP_PIECES + TERM_PIECES) + stage * 8 * block_dim_x())
    }
}

/// Starts the copies for one step after another.
struct Loader {
    next: Cursor,
    /// This thread's first piece of the rows in the next step.
    rows: Global<Piece>,
    queries: [u32; 8],
}

impl Loader {
    fn new(job: &Tiles, work: Work) -> Self {
        let row = work.first_tile * TILE_ROWS + row_at(thread_idx_x() / 8);
        let rows = job.rows.halves.offset(first_piece(row, job.steps())).offset(thread_idx_x() % 8);
        Self { next: Cursor::default(), rows, queries: job.query_pieces(work) }
    }

    /// The block copies `LINES` lines at a time.
    fn copy_lines<const LINES: u32>(&self, job: &Tiles) {
        let (at, line, piece) = (self.next, thread_idx_x() / 8, thread_idx_x() % 8);
        for index in 0..TILE_ROWS / LINES {
            let to = piece_of(at.rows(), line, piece).offset(8 * LINES * index);
            tiles::copy_async(to, self.rows.offset(2 * LINES * index));
        }
        if at.tile == 0 || job.steps() > STAGES {
            let from = job.queries.halves.offset(at.step * STEP_PIECES);
            for index in 0..8 {
                let to = piece_of(at.queries(job.steps()), line, piece).offset(8 * LINES * index);
                tiles::copy_async(to, from.offset(self.queries[index as usize]));
            }
        }
    }

    fn load<P: Product>(&mut self, job: &Tiles, work: Work) {
        let (at, thread) = (self.next, thread_idx_x());
        if at.tile < work.tiles {
            if 8 * at.step + thread % 8 < job.pieces {
                if block_dim_x() == 128 { self.copy_lines::<16>(job) } else { self.copy_lines::<32>(job) }
            }
            if thread < TERM_PIECES && (P::READS_TERMS || at.step == job.steps() - 1) {
                let piece = (work.first_tile + at.tile) * TERM_PIECES + term_piece_at(thread);
                tiles::copy_async(at.terms().offset(thread), job.rows.terms.cast().offset(piece));
            }
        }
        tiles::commit_copies();
        self.next.advance(job.steps());
        self.rows = self.rows.offset(STEP_PIECES);
    }
}

pub fn tiles<P: Product>(job: &Tiles) {
    let (work, steps) = (job.work(), job.steps());
    let mut loader = Loader::new(job, work);
    loader.load::<P>(job, work);
    loader.load::<P>(job, work);

    // Each four warps have 128 of the queries.
    let first_line = warp::shuffle(warp::warp_id() / 4 * TILE_ROWS, 0);
    let own = [0, 1, 2, 3].map(|slot| job.visitor(work, first_line + query_line(slot)));
    let norms = own.map(|(norm, _)| norm);

    let mut sums = [[0.0; 64]; 2];
    let mut at = Cursor::default();
    while at.tile < work.tiles {
        tiles::wait_for_copies::<1>();
        P::publish();
        sync_threads();
        let operands = Operands {
            queries: at.queries(steps).offset(8 * first_line),
            rows: at.rows(),
            terms: at.terms().cast(),
            norms,
            runs: (job.pieces / 2 - 4 * at.step).min(4),
            first: at.step == 0,
            tall: work.visits > first_line + 64,
        };
        P::add(operands, &mut sums, || loader.load::<P>(job, work));
        if at.step == steps - 1 {
            let write = |half: usize| {
                let visitors = [own[2 * half].1, own[2 * half + 1].1];
                Bounds {
                    job,
                    group: work.group,
                    visitors,
                    unit: 1.0,
                    tile: at.tile,
                    terms: operands.terms,
                    sums: &sums[half],
                }
                .write::<P::Sum>();
            };
            write(0);
            if operands.tall {
                write(1);
            }
        }
        at.advance(steps);
    }
}
