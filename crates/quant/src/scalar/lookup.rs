//! Sums over rows of levels, which are decoded in registers.

use pulp::{Arch, Simd, WithSimd};
use warpnear_search::internal::cpu::simd::{add_gap, prefetch};

use super::Scalar;
use crate::packing::Unpacker;
use crate::sums::{Costs, Summer, Table, Term};

/// The values of the widest vector register.
const MOST_LANES: usize = 16;

/// This many rows are summed side by side, and share the loads of the vector, the bases and the steps.
const ROWS: usize = 4;

pub(super) struct LevelTable {
    bits: u32,
    bases: Vec<f32>,
    steps: Vec<f32>,
    reach: f64,
}

impl LevelTable {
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
    levels: &'a LevelTable,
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
        let Self { levels: LevelTable { bits, bases, steps, .. }, table, codes, sums } = self;
        let (dim, lanes) = (bases.len(), S::F32_LANES);
        let bytes = (dim * *bits as usize).div_ceil(8);
        let mut unpackers: [_; ROWS] = std::array::from_fn(|_| Unpacker::new(dim, *bits));
        let [(vector, vector_rest), (bases, base_rest), (steps, step_rest)] =
            [S::as_simd_f32s(&table.values), S::as_simd_f32s(bases), S::as_simd_f32s(steps)];
        let rest = [
            simd.partial_load_f32s(vector_rest),
            simd.partial_load_f32s(base_rest),
            simd.partial_load_f32s(step_rest),
        ];
        for (number, group) in codes.chunks(ROWS * bytes).enumerate() {
            let next = &codes[number * ROWS * bytes + group.len()..];
            // A group that is short repeats its last row.
            let (count, mut rows) = (group.len() / bytes, [[].as_slice(); ROWS]);
            for (row, unpacker) in unpackers.iter_mut().enumerate() {
                rows[row] = unpacker.unpack(&group[row.min(count - 1) * bytes..][..bytes]);
            }
            // These stay in registers only while every loop over them has a fixed length.
            let mut chains = [simd.splat_f32s(0.0); ROWS];
            if !vector_rest.is_empty() {
                for row in 0..ROWS {
                    let mut last = [0; MOST_LANES];
                    last[..vector_rest.len()].copy_from_slice(&rows[row][vector.len() * lanes..]);
                    chains[row] = add(chains[row], rest[0], decode(simd, &last, rest[2], rest[1]));
                }
            }
            let [a, b, c, d] = rows.map(|row| row.chunks_exact(lanes));
            let columns = vector.iter().zip(bases).zip(steps).zip(a.zip(b).zip(c.zip(d)));
            for (index, (((&v, &base), &step), ((a, b), (c, d)))) in columns.enumerate() {
                prefetch(next.get(index * ROWS * lanes..=index * ROWS * lanes).unwrap_or_default());
                let levels = [a, b, c, d];
                for row in 0..ROWS {
                    chains[row] = add(chains[row], v, decode(simd, levels[row], step, base));
                }
            }
            let mut totals = [0.0; ROWS];
            for row in 0..ROWS {
                totals[row] = simd.reduce_sum_f32s(chains[row]);
            }
            sums.extend(&totals[..count]);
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

impl Summer for LevelTable {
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
