//! Sums over rows of levels, which are decoded in registers.

use warpnear_tensor::internal::cpu::simd::{prefetch, vectorized};

use super::Scalar;
use crate::packing::Unpacker;
use crate::sums::{Costs, Summer, Table, Term};

pub(super) struct Levels {
    bits: u32,
    bases: Vec<f32>,
    steps: Vec<f32>,
    reach: f64,
}

impl Levels {
    pub fn new(scalar: &Scalar) -> Self {
        let ([.., bases, steps], bits) = (scalar.tables(), scalar.codec.bits());
        let top = f64::from((1 << bits) - 1);
        let farthest = |(&base, &step): (&f32, &f32)| {
            f64::from(base).abs().max((f64::from(base) + top * f64::from(step)).abs())
        };
        let reach = bases.iter().zip(steps).map(|column| farthest(column).powi(2)).sum::<f64>().sqrt();
        Self { bits, bases: bases.to_vec(), steps: steps.to_vec(), reach }
    }

    fn sum_each(
        &self,
        vector: &[f32],
        codes: &[u8],
        sums: &mut Vec<f32>,
        add: impl Fn(f32, f32, f32) -> f32,
    ) {
        let (dim, bytes) = (vector.len(), (vector.len() * self.bits as usize).div_ceil(8));
        let mut unpacker = Unpacker::new(dim, self.bits);
        vectorized(
            #[inline(always)]
            || {
                for (row, code) in codes.chunks_exact(bytes).enumerate() {
                    let ahead = row * bytes + bytes.max(1_024);
                    prefetch(codes.get(ahead..ahead + bytes).unwrap_or_default());
                    let levels = unpacker.unpack(code);
                    let sum = self.sum::<64>(vector, levels, 0, &add)
                        + self.sum::<16>(vector, levels, dim - dim % 64, &add)
                        + self.sum::<1>(vector, levels, dim - dim % 16, &add);
                    sums.push(sum);
                }
            },
        );
    }

    /// The sum over all the whole runs of `LANES` columns from `first` on.
    #[inline(always)]
    fn sum<const LANES: usize>(
        &self,
        vector: &[f32],
        levels: &[u8],
        first: usize,
        add: impl Fn(f32, f32, f32) -> f32,
    ) -> f32 {
        let [vector, bases, steps] =
            [vector, &self.bases, &self.steps].map(|all| all[first..].as_chunks::<LANES>().0);
        let mut sums = [0.0; LANES];
        for (((vector, bases), steps), levels) in
            vector.iter().zip(bases).zip(steps).zip(levels[first..].as_chunks::<LANES>().0)
        {
            for lane in 0..LANES {
                sums[lane] =
                    add(sums[lane], vector[lane], f32::from(levels[lane]).mul_add(steps[lane], bases[lane]));
            }
        }
        for half in [32, 16, 8, 4, 2, 1] {
            for lane in 0..if half < LANES { half } else { 0 } {
                sums[lane] += sums[lane + half];
            }
        }
        sums[0]
    }
}

impl Summer for Levels {
    fn costs(&self) -> Costs {
        let dim = self.bases.len();
        Costs { table: dim / 4, sum: 10 + dim / if self.bits == 6 { 4 } else { 12 }, decoding: dim / 2 }
    }

    fn reach(&self) -> f64 {
        self.reach
    }

    fn tabulate(&self, term: Term, vector: &[f32], table: &mut Table) {
        table.term = term;
        vector.clone_into(&mut table.values);
    }

    fn look_up(&self, Table { term, values }: &Table, codes: &[u8], sums: &mut Vec<f32>) {
        match term {
            Term::SquaredGap => self.sum_each(values, codes, sums, |sum, v, x| (v - x).mul_add(v - x, sum)),
            Term::AbsoluteGap => self.sum_each(values, codes, sums, |sum, v, x| sum + (v - x).abs()),
            Term::Product => self.sum_each(values, codes, sums, |sum, v, x| v.mul_add(x, sum)),
        }
    }
}
