//! Sums over rows of levels, which are decoded in registers.

use pulp::{Arch, Simd, WithSimd};
use warpnear_tensor::internal::cpu::simd::{add_gap, prefetch};

use super::Scalar;
use crate::packing::Unpacker;
use crate::sums::{Costs, Summer, Table, Term};

/// The values of the widest vector register.
const MOST_LANES: usize = 16;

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
}

/// The sum of a term for each of some codes.
struct Sums<'a> {
    levels: &'a Levels,
    table: &'a Table,
    codes: &'a [u8],
    sums: &'a mut Vec<f32>,
}

impl WithSimd for Sums<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.table.term {
            Term::SquaredGap => self.each(
                simd,
                #[inline(always)]
                |sum, v, x| {
                    let gap = simd.sub_f32s(v, x);
                    simd.mul_add_e_f32s(gap, gap, sum)
                },
            ),
            Term::AbsoluteGap => self.each(
                simd,
                #[inline(always)]
                |sum, v, x| add_gap(simd, sum, v, x),
            ),
            Term::Product => self.each(
                simd,
                #[inline(always)]
                |sum, v, x| simd.mul_add_e_f32s(v, x, sum),
            ),
        }
    }
}

impl Sums<'_> {
    #[inline(always)]
    fn each<S: Simd>(self, simd: S, add: impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s) {
        let Self { levels: Levels { bits, bases, steps, .. }, table, codes, sums } = self;
        let (dim, lanes) = (bases.len(), S::F32_LANES);
        let (bytes, mut unpacker) = ((dim * *bits as usize).div_ceil(8), Unpacker::new(dim, *bits));
        let [(vector, vector_rest), (bases, base_rest), (steps, step_rest)] =
            [S::as_simd_f32s(&table.values), S::as_simd_f32s(bases), S::as_simd_f32s(steps)];
        let rest = [
            simd.partial_load_f32s(vector_rest),
            simd.partial_load_f32s(base_rest),
            simd.partial_load_f32s(step_rest),
        ];
        let ((vector, vector_left), (bases, bases_left), (steps, steps_left)) =
            (vector.as_chunks::<4>(), bases.as_chunks::<4>(), steps.as_chunks::<4>());
        for (row, code) in codes.chunks_exact(bytes).enumerate() {
            let ahead = row * bytes + bytes.max(1_024);
            prefetch(codes.get(ahead..ahead + bytes).unwrap_or_default());
            let (mut chains, fours) =
                ([simd.splat_f32s(0.0); 4], unpacker.unpack(code).chunks_exact(4 * lanes));
            let left = fours.remainder().chunks_exact(lanes);
            if !vector_rest.is_empty() {
                let mut last = [0; MOST_LANES];
                last[..vector_rest.len()].copy_from_slice(left.remainder());
                chains[1] = add(chains[1], rest[0], decode(simd, &last, rest[2], rest[1]));
            }
            for (((levels, &v), &base), &step) in left.zip(vector_left).zip(bases_left).zip(steps_left) {
                chains[0] = add(chains[0], v, decode(simd, levels, step, base));
            }
            for (((levels, v), base), step) in fours.zip(vector).zip(bases).zip(steps) {
                for chain in 0..4 {
                    let x = decode(simd, &levels[chain * lanes..][..lanes], step[chain], base[chain]);
                    chains[chain] = add(chains[chain], v[chain], x);
                }
            }
            let [a, b, c, d] = chains;
            sums.push(simd.reduce_sum_f32s(simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d))));
        }
    }
}

/// The values of the first register of levels. The compiler widens them all at once only from `opt-level` 3.
#[inline(always)]
fn decode<S: Simd>(simd: S, levels: &[u8], step: S::f32s, base: S::f32s) -> S::f32s {
    let (levels, mut wide) = (&levels[..S::F32_LANES], [0.0; MOST_LANES]);
    for lane in 0..S::F32_LANES {
        wide[lane] = levels[lane].into();
    }
    simd.mul_add_f32s(S::as_simd_f32s(&wide).0[0], step, base)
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

    fn look_up(&self, table: &Table, codes: &[u8], sums: &mut Vec<f32>) {
        Arch::new().dispatch(Sums { levels: self, table, codes, sums });
    }
}
