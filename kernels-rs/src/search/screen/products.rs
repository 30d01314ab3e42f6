//! The three ways to compare a tile of queries with a tile of rows. All leave the same layout of sums.
//!
//! In shared memory a tile is 128 rows of 64 halves, and 16-byte piece `p` of row `r` is at piece `p ^ (r % 8)`.

use core::marker::PhantomData;

use super::bounds::{OfDistances, OfUnitRows, Operand, Sum};
use crate::simt::math::{mul_add, widen_f16};
use crate::simt::tiles::{self, warpgroup};
use crate::simt::{Shared, warp};

/// A thread's share of a 128×128 tile: `[slot / 2][4 * j + 2 * (slot % 2) + e]` is for the query at
/// [`query_line`] of `slot`, and the row at line `8 * j + 2 * (lane % 4) + e`.
pub type Sums = [[f32; 64]; 2];

pub type Piece = [u32; 4];

/// The tile's line for one of this thread's four queries.
pub fn query_line(slot: usize) -> u32 {
    slot as u32 / 2 * 64 + warp::warp_id() % 4 * 16 + slot as u32 % 2 * 8 + warp::lane_id() / 4
}

/// Where a tile keeps a piece of a line.
pub fn piece_of(tile: Shared<Piece>, line: u32, piece: u32) -> Shared<Piece> {
    tile.offset(8 * line + (piece ^ (line % 8)))
}

/// The same for four lines, from a multiple of 4. It takes one instruction for each, as tiles are aligned.
pub fn piece_of_four(tile: Shared<Piece>, first_line: u32, piece: u32) -> [Shared<Piece>; 4] {
    let first = piece_of(tile, first_line, piece).address();
    [0, 1, 2, 3].map(|line| Shared::at(first ^ (16 * line)).offset(8 * line))
}

/// One step's operands.
#[derive(Clone, Copy)]
pub struct Operands {
    pub queries: Shared<Piece>,
    pub rows: Shared<Piece>,
    /// The norm and bias of the rows, two to a piece, by line.
    pub terms: Shared<[f32; 4]>,
    /// The norm of this thread's queries.
    pub norms: [f32; 4],
    /// How many of the four runs of 16 columns are in use.
    pub runs: u32,
    /// Whether the sums start afresh.
    pub first: bool,
    /// Whether any query is beyond the first 64.
    pub tall: bool,
}

pub trait Product {
    /// What the sums are.
    type Sum: Sum;

    /// Whether every step needs the rows' terms.
    const READS_TERMS: bool = false;

    /// Called by each thread between writing a tile and the barrier.
    fn publish() {}

    /// Adds to `sums`, and calls `meanwhile` once.
    fn add(operands: Operands, sums: &mut Sums, meanwhile: impl FnOnce());
}

pub type WarpProduct = ByWarps<OfUnitRows>;
pub type WarpgroupProduct = ByWarpgroups<OfUnitRows>;

/// `mma.sync`, on every card.
pub struct ByWarps<S>(PhantomData<S>);

impl<S: Sum> Product for ByWarps<S> {
    type Sum = S;

    fn add(operands: Operands, sums: &mut Sums, meanwhile: impl FnOnce()) {
        meanwhile();
        if operands.first {
            *sums = [[0.0; 64]; 2];
        }
        let lane = warp::lane_id();
        let multiply = |a, b, sums: [f32; 4]| match S::OPERAND {
            Operand::Halves => tiles::multiply(a, b, sums),
            Operand::Bytes => bytemuck::cast(tiles::multiply_bytes(a, b, bytemuck::cast(sums))),
            Operand::Bits => tiles::multiply_bits(a, b, sums),
        };
        for run in 0..operands.runs {
            let queries = [0, 64].map(|half| {
                let line = half + warp::warp_id() % 4 * 16 + lane % 16;
                tiles::load_matrices(piece_of(operands.queries, line, 2 * run + lane / 16))
            });
            for pair in 0..8 {
                let line = 16 * pair as u32 + lane / 16 * 8 + lane % 8;
                let rows = tiles::load_matrices(piece_of(operands.rows, line, 2 * run + lane / 8 % 2));
                for index in 0..4 {
                    let (half, second) = (index / 2, index % 2);
                    let (sums, at) = (&mut sums[half], 8 * pair + 4 * second);
                    let before = [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]];
                    [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
                        multiply(queries[half], [rows[2 * second], rows[2 * second + 1]], before);
                }
            }
        }
    }
}

/// `wgmma`, on Hopper.
pub struct ByWarpgroups<S>(PhantomData<S>);

impl<S: Sum> ByWarpgroups<S> {
    /// Starts all of a step's products without a branch between, which would make ptxas run them one by one.
    fn run<const HALVES: usize, const RUNS: u32>(
        operands: Operands,
        from: u32,
        sums: &mut Sums,
        meanwhile: impl FnOnce(),
    ) {
        for half in 0..HALVES {
            warpgroup::pin(&mut sums[half]);
        }
        warpgroup::begin_products::<RUNS>();
        for run in 0..RUNS {
            for half in 0..HALVES {
                let queries = operands.queries.offset(512 * half as u32 + 2 * (from + run)).cast();
                let rows = operands.rows.offset(2 * (from + run)).cast();
                let accumulate = run > 0 || from > 0 || !operands.first;
                match S::OPERAND {
                    Operand::Halves => warpgroup::multiply(queries, rows, &mut sums[half], accumulate),
                    Operand::Bytes => warpgroup::multiply_bytes(queries, rows, &mut sums[half], accumulate),
                    Operand::Bits => warpgroup::multiply_bits(queries, rows, &mut sums[half], accumulate),
                }
            }
        }
        warpgroup::commit_products::<RUNS>();
        meanwhile();
        warpgroup::finish_products();
        for half in 0..HALVES {
            warpgroup::pin(&mut sums[half]);
        }
    }

    fn run_all<const HALVES: usize>(operands: Operands, sums: &mut Sums, meanwhile: impl FnOnce()) {
        match operands.runs {
            4 => Self::run::<HALVES, 4>(operands, 0, sums, meanwhile),
            2 => Self::run::<HALVES, 2>(operands, 0, sums, meanwhile),
            runs => {
                meanwhile();
                Self::run::<HALVES, 1>(operands, 0, sums, || ());
                if runs == 3 {
                    Self::run::<HALVES, 2>(operands, 1, sums, || ());
                }
            }
        }
    }
}

impl<S: Sum> Product for ByWarpgroups<S> {
    type Sum = S;

    fn publish() {
        warpgroup::publish_shared();
    }

    fn add(operands: Operands, sums: &mut Sums, meanwhile: impl FnOnce()) {
        match operands.tall {
            true => Self::run_all::<2>(operands, sums, meanwhile),
            false => Self::run_all::<1>(operands, sums, meanwhile),
        }
    }
}

/// L1 distances in f32 registers, which no tensor core computes.
pub struct AbsoluteDifferences;

impl Product for AbsoluteDifferences {
    type Sum = OfDistances;

    const READS_TERMS: bool = true;

    fn add(operands: Operands, sums: &mut Sums, meanwhile: impl FnOnce()) {
        meanwhile();
        if operands.first {
            *sums = [[0.0; 64]; 2];
        }
        let within = warp::lane_id() % 4;
        for quad in crate::simt::thread::stepping(0, 4 * operands.runs, 1) {
            let load = |tile, line| {
                let pairs = piece_of(tile, line, quad / 2).cast::<[u32; 2]>().load(quad % 2);
                [0, 1, 2, 3].map(|part| widen_f16((pairs[part / 2] >> (part % 2 * 16)) as u16))
            };
            let queries = [0, 1, 2, 3].map(|slot| {
                load(operands.queries, query_line(slot)).map(|value| value * operands.norms[slot])
            });
            let mut add_eight_lines = |j: usize| {
                let terms = operands.terms.load(4 * j as u32 + within);
                for e in 0..2 {
                    let row = load(operands.rows, (8 * j + e) as u32 + 2 * within);
                    for index in 0..16 {
                        let (slot, part) = (index % 4, index / 4);
                        sums[slot / 2][4 * j + 2 * (slot % 2) + e] +=
                            mul_add(row[part], -terms[2 * e], queries[slot][part]).abs();
                    }
                }
            };
            crate::unrolled!(add_eight_lines: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        }
    }
}
