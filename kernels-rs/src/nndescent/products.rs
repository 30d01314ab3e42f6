//! The ways in which a warp compares the active rows with its 32 others. All leave the same layout of sums.

use crate::search::distance::Metric;
use crate::search::screen::products::{Piece, piece_of};
use crate::simt::math::{add_gaps_f16_pair, byte_gaps, mul_add, widen_f16};
use crate::simt::thread::stepping;
use crate::simt::{Shared, tiles, warp};

/// A thread's sums, by run of 16 active rows. [`pair_of`] says whose each is. Sums of bytes or bits are the bits of an i32.
pub type Sums = [[f32; 16]; 4];

/// The active row and the warp's other row of this thread's sum `number % 16` in run `number / 16`.
pub fn pair_of(number: u32) -> (u32, u32) {
    let lane = warp::lane_id();
    (number / 16 * 16 + number / 2 % 2 * 8 + lane / 4, number / 4 % 4 * 8 + lane % 4 * 2 + number % 2)
}

/// One step's operands.
#[derive(Clone, Copy)]
pub struct Operands {
    pub active: Shared<Piece>,
    pub others: Shared<Piece>,
    /// How many runs of active rows, and how many pieces of each line, are in use.
    pub runs: u32,
    pub pieces: u32,
    pub metric: Metric,
}

pub trait Product {
    /// The score of a pair whose rows' biases add up to `biases`.
    fn score(sum: f32, biases: f32, metric: Metric) -> f32;

    fn add(operands: Operands, sums: &mut Sums);
}

fn as_integer(sum: f32) -> i32 {
    sum.to_bits() as i32
}

fn from_integer(sum: i32) -> f32 {
    f32::from_bits(sum as u32)
}

/// Feeds a step to the tensor cores, 32 bytes of each line at a time.
#[inline(always)]
fn multiply_step(
    operands: Operands,
    sums: &mut Sums,
    multiply: impl Fn([u32; 4], [u32; 2], [f32; 4]) -> [f32; 4],
) {
    let lane = warp::lane_id();
    for piece in stepping(0, operands.pieces, 2) {
        let others = [0, 16].map(|first| {
            tiles::load_matrices(piece_of(
                operands.others,
                first + lane / 16 * 8 + lane % 8,
                piece + lane / 8 % 2,
            ))
        });
        for run in 0..4 {
            if (run as u32) < operands.runs {
                let line = 16 * run as u32 + lane % 16;
                let active = tiles::load_matrices(piece_of(operands.active, line, piece + lane / 16));
                for eighth in 0..4 {
                    let (sums, at, other) = (&mut sums[run], 4 * eighth, others[eighth / 2]);
                    let before = [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]];
                    [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
                        multiply(active, [other[eighth % 2 * 2], other[eighth % 2 * 2 + 1]], before);
                }
            }
        }
    }
}

/// Dot products of signed bytes.
pub struct ByteProducts;

impl Product for ByteProducts {
    fn score(sum: f32, biases: f32, _: Metric) -> f32 {
        biases - as_integer(sum) as f32
    }

    fn add(operands: Operands, sums: &mut Sums) {
        multiply_step(operands, sums, |a, b, sums| {
            tiles::multiply_bytes(a, b, sums.map(as_integer)).map(from_integer)
        });
    }
}

/// How many bits two rows have in common.
pub struct BitProducts;

impl Product for BitProducts {
    fn score(sum: f32, biases: f32, _: Metric) -> f32 {
        mul_add(as_integer(sum) as f32, -2.0, biases)
    }

    fn add(operands: Operands, sums: &mut Sums) {
        multiply_step(operands, sums, tiles::multiply_bits);
    }
}

/// Dot products of halves.
pub struct HalfProducts;

impl Product for HalfProducts {
    fn score(sum: f32, biases: f32, _: Metric) -> f32 {
        biases - sum
    }

    fn add(operands: Operands, sums: &mut Sums) {
        multiply_step(operands, sums, tiles::multiply);
    }
}

/// Folds a step's words of each of a run's 16 pairs, in registers: ten loads serve 64 pairs of words.
#[inline(always)]
fn fold_run<T: Copy>(
    operands: Operands,
    run: usize,
    mut sums: [T; 16],
    add: impl Fn(u32, u32, T) -> T,
) -> [T; 16] {
    for piece in stepping(0, operands.pieces, 1) {
        let load = |lines, line| piece_of(lines, line, piece).load(0u32);
        let active = [0, 2].map(|number| load(operands.active, pair_of(16 * run as u32 + number).0));
        for column in 0..8 {
            let number = column / 2 * 4 + column % 2;
            let other = load(operands.others, pair_of(number as u32).1);
            for index in 0..8 {
                let (word, half) = (index / 2, index % 2);
                sums[number + 2 * half] = add(active[half][word], other[word], sums[number + 2 * half]);
            }
        }
    }
    sums
}

/// L1 distances, which no tensor core computes, of unsigned bytes.
pub struct ByteGaps;

impl Product for ByteGaps {
    fn score(sum: f32, biases: f32, _: Metric) -> f32 {
        biases + as_integer(sum) as f32
    }

    fn add(operands: Operands, sums: &mut Sums) {
        let mut add_run = |run: usize| {
            if (run as u32) < operands.runs {
                sums[run] = fold_run(operands, run, sums[run], |a, b, sum| {
                    from_integer(byte_gaps(a, b, as_integer(sum)))
                });
            }
        };
        crate::unrolled!(add_run: 0 1 2 3);
    }
}

/// L1 distances of halves. A step is summed in pairs of halves, and steps in f32.
pub struct HalfGaps;

impl Product for HalfGaps {
    fn score(sum: f32, biases: f32, _: Metric) -> f32 {
        biases + sum
    }

    fn add(operands: Operands, sums: &mut Sums) {
        let mut add_run = |run: usize| {
            if (run as u32) < operands.runs {
                let pairs = fold_run(operands, run, [0; 16], add_gaps_f16_pair);
                for index in 0..16 {
                    sums[run][index] +=
                        widen_f16(pairs[index] as u16) + widen_f16((pairs[index] >> 16) as u16);
                }
            }
        };
        crate::unrolled!(add_run: 0 1 2 3);
    }
}

/// Distances from differences of f32 values, for neighbours too close for halves to tell apart.
pub struct FloatGaps;

impl Product for FloatGaps {
    fn score(sum: f32, biases: f32, metric: Metric) -> f32 {
        mul_add(sum, if metric == Metric::L1 { 1.0 } else { 0.5 }, biases)
    }

    fn add(operands: Operands, sums: &mut Sums) {
        let gap = |a, b| f32::from_bits(a) - f32::from_bits(b);
        let mut add_run = |run: usize| {
            if (run as u32) < operands.runs {
                sums[run] = match operands.metric {
                    Metric::L1 => fold_run(operands, run, sums[run], |a, b, sum| sum + gap(a, b).abs()),
                    _ => fold_run(operands, run, sums[run], |a, b, sum| mul_add(gap(a, b), gap(a, b), sum)),
                };
            }
        };
        crate::unrolled!(add_run: 0 1 2 3);
    }
}
