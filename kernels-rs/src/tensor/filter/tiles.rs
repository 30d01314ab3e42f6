//! Multiplies packed queries with packed rows, and keeps two bounds for each group of rows.
//!
//! A block takes a query for each of its threads (128 or 256), and a run of row tiles. Operands arrive 64
//! columns at a time through three stages of shared memory. Rows are placed in a tile so that each thread's
//! sums are for 32 consecutive ones.

use bytemuck::{Pod, Zeroable};

use super::products::{Operands, Piece, Product, Sums, piece_of, query_line};
use super::{Entry, TILE_ROWS, Terms};
use crate::simt::math::mul_add;
use crate::simt::thread::{block_dim_x, block_idx_x, sync_threads, thread_idx_x};
use crate::simt::{Global, Shared, tiles, warp};

const STAGES: u32 = 3;
const TILE_PIECES: u32 = 8 * TILE_ROWS;
const TERM_PIECES: u32 = TILE_ROWS / 2;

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
    pub unused: [u32; 3],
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
    /// The rows of an entry: 4, 32 or 128.
    pub group: u32,
    /// A work for each block, and their visits; or null for `dense`.
    pub works: Global<Work>,
    pub visits: Global<Visit>,
    pub dense: Dense,
    pub entries: Global<Entry>,
}

impl Tiles {
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        16 * (self.query_stages() * 8 * threads + STAGES * (TILE_PIECES + TERM_PIECES))
    }

    /// The steps of 64 columns in a tile.
    fn steps(&self) -> u32 {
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
        let Dense { queries, tiles, run, shares_queries } = self.dense;
        let fast = if shares_queries { tiles.div_ceil(run) } else { queries.div_ceil(block_dim_x()) };
        let (inner, outer) = (block_idx_x() % fast, block_idx_x() / fast);
        let (batch, first_tile) = if shares_queries { (outer, inner * run) } else { (inner, outer * run) };
        let first_visit = batch * block_dim_x();
        let (visits, tiles) = (block_dim_x().min(queries - first_visit), run.min(tiles - first_tile));
        Work { first_visit, visits, first_tile, tiles, skipped_tiles: first_tile, unused: [0; 3] }
    }

    /// Lines past the last visit repeat it.
    fn visit(&self, work: Work, line: u32) -> Visit {
        let number = work.first_visit + line.min(work.visits - 1);
        match self.works.is_null() {
            true => Visit { query: number, first_tile: number * self.dense.tiles },
            false => self.visits.read(number),
        }
    }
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
        Shared::base().offset(self.stage * TILE_PIECES)
    }

    fn terms(self) -> Shared<Piece> {
        Shared::base().offset(STAGES * TILE_PIECES + self.stage * TERM_PIECES)
    }

    fn queries(self, steps: u32) -> Shared<Piece> {
        let stage = if steps <= STAGES { self.step } else { self.stage };
        Shared::base().offset(STAGES * (TILE_PIECES + TERM_PIECES) + stage * 8 * block_dim_x())
    }
}

/// Starts the copies for one step after another.
struct Loader {
    next: Cursor,
    /// The first piece of each of the eight queries that this thread helps to copy.
    query_pieces: [u32; 8],
}

impl Loader {
    fn load(&mut self, job: &Tiles, work: Work) {
        let (at, thread) = (self.next, thread_idx_x());
        if at.tile < work.tiles {
            let (line, lines, piece) = (thread / 8, block_dim_x() / 8, 8 * at.step + thread % 8);
            let first_row = u64::from(work.first_tile + at.tile) * u64::from(TILE_ROWS);
            if piece < job.pieces {
                if at.tile == 0 || job.steps() > STAGES {
                    let to = piece_of(at.queries(job.steps()), line, thread % 8);
                    for index in 0..8 {
                        let from = job.queries.halves.offset(self.query_pieces[index] + piece);
                        tiles::copy_async(to.offset(8 * lines * index as u32), from);
                    }
                }
                let row = line % 8 / 2 * 32 + line / 8 * 2 + line % 2;
                let to = piece_of(at.rows(), line, thread % 8);
                let from = job.rows.halves.offset(first_row * u64::from(job.pieces)).offset(row * job.pieces + piece);
                for index in 0..8 {
                    if index < 4 || lines == 16 {
                        tiles::copy_async(to.offset(8 * lines * index), from.offset(index * lines / 4 * job.pieces));
                    }
                }
            }
            if thread < TERM_PIECES {
                let from = job.rows.terms.offset(first_row).cast().offset(thread % 4 * 16 + thread / 4);
                tiles::copy_async(at.terms().offset(thread), from);
            }
        }
        tiles::commit_copies();
        self.next.advance(job.steps());
    }
}

/// Turns a thread's sums into entries.
struct Bounds {
    /// The negated factor of each query's products, and the same times the slack.
    factors: [[f32; 2]; 4],
    /// Where each query's entries for the block's first tile go, in tiles; `u32::MAX` for no query.
    first_tiles: [u32; 4],
}

fn merged(a: Entry, b: Entry) -> Entry {
    Entry { least: a.least.min(b.least), second: a.second.min(b.second).min(a.least.max(b.least)) }
}

impl Bounds {
    /// The entry of `ROWS` of this thread's rows from `first` on, for each query of one half of the tile.
    fn entries<P: Product, const ROWS: usize>(
        &self,
        sums: &Sums,
        terms: Shared<[f32; 4]>,
        half: usize,
        first: usize,
    ) -> [Entry; 2] {
        let mut entries = [Entry::zeroed(); 2];
        let mask = opaque(!(ROWS as u32 - 1));
        for pair in 0..ROWS / 2 {
            let j = first / 2 + pair;
            let terms = terms.load(4 * j as u32);
            for h in 0..2 {
                let [factor, slack] = self.factors[2 * half + h];
                let [a, b] = [0, 1].map(|e| {
                    let (sum, norm, bias) = (sums[half][4 * j + 2 * h + e], terms[2 * e], terms[2 * e + 1]);
                    let bound = if P::IS_DOT { mul_add(mul_add(sum, factor, slack), norm, bias) } else { sum + bias };
                    f32::from_bits(bound.to_bits() & mask | (2 * pair + e) as u32)
                });
                let both = Entry { least: a.min(b), second: a.max(b) };
                entries[h] = if pair == 0 { both } else { merged(entries[h], both) };
            }
        }
        entries
    }

    fn write<P: Product>(&self, job: &Tiles, tile: u32, operands: Operands, sums: &Sums) {
        let within = warp::lane_id() % 4;
        let terms = operands.terms.offset(within);
        for half in 0..2 {
            if half == 1 && !operands.tall {
                break;
            }
            let store = |h: usize, per_tile: u64, index: u32, write: &dyn Fn(Global<Entry>)| {
                let first_tile = self.first_tiles[2 * half + h];
                if first_tile != u32::MAX {
                    write(job.entries.offset(u64::from(first_tile + tile) * per_tile).offset(index));
                }
            };
            if job.group == 4 {
                for eighth in 0..4 {
                    let [low, high] = [0, 4].map(|first| self.entries::<P, 4>(sums, terms, half, 8 * eighth + first));
                    for h in 0..2 {
                        store(h, 32, 8 * within + 2 * eighth as u32, &|to| to.cast().store(0u32, [low[h], high[h]]));
                    }
                }
                continue;
            }
            let entries = self.entries::<P, 32>(sums, terms, half, 0);
            for h in 0..2 {
                let mut entry = entries[h];
                if job.group == 32 {
                    store(h, 4, within, &|to| to.store(0u32, entry));
                    continue;
                }
                entry.least = f32::from_bits(entry.least.to_bits() & !0x60 | within << 5);
                for lanes in [1, 2] {
                    let [least, second] = [entry.least, entry.second].map(|bound| warp::shuffle_xor(bound, lanes));
                    entry = merged(entry, Entry { least, second });
                }
                if within == 0 {
                    store(h, 1, 0, &|to| to.store(0u32, entry));
                }
            }
        }
    }
}

/// Keeps a mask in a register, so that masking and numbering a bound are one instruction.
fn opaque(mask: u32) -> u32 {
    mask | block_dim_x() >> 16
}

pub fn tiles<P: Product>(job: &Tiles) {
    let (work, steps) = (job.work(), job.steps());
    let query_pieces = [0, 1, 2, 3, 4, 5, 6, 7]
        .map(|index| job.visit(work, thread_idx_x() / 8 + index * block_dim_x() / 8).query * job.pieces);
    let mut loader = Loader { next: Cursor::default(), query_pieces };
    loader.load(job, work);
    loader.load(job, work);

    // Each four warps have 128 of the queries.
    let first_line = warp::shuffle(warp::warp_id() / 4 * TILE_ROWS, 0);
    let visits = [0, 1, 2, 3].map(|slot| job.visit(work, first_line + query_line(slot)));
    let norms = visits.map(|visit| job.queries.terms.read(visit.query).norm);
    let bounds = Bounds {
        factors: norms.map(|norm| [-job.weight * norm, -job.weight * norm * job.slack]),
        first_tiles: [0, 1, 2, 3].map(|slot| match first_line + query_line(slot) < work.visits {
            true => visits[slot].first_tile + work.skipped_tiles,
            false => u32::MAX,
        }),
    };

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
        P::add(operands, &mut sums, || loader.load(job, work));
        if at.step == steps - 1 {
            bounds.write::<P>(job, at.tile, operands, &sums);
        }
        at.advance(steps);
    }
}
