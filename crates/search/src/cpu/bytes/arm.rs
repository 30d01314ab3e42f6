//! Products of bytes by NEON's dot products.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{ByteQueries, ByteRows, LANES, LEAST_EXTENT, ROUNDED_UP, Rounding, Side, Words};

/// The sums of this many queries with a group of rows fill half of the registers.
const QUERIES: usize = 4;

/// Proof that the processor has the instructions.
#[derive(Clone, Copy, Debug)]
pub struct Unit(());

impl Unit {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    #[cfg(test)]
    pub(super) fn all() -> Vec<Self> {
        Vec::from_iter(Self::detect())
    }

    /// Both sides are signed.
    pub(super) fn query_side(self) -> Side {
        super::ROW_SIDE
    }

    /// Appends the bytes of `values` to `out`.
    pub(super) fn round(self, values: &[f32], side: Side, out: &mut Vec<[u32; 4]>) -> Rounding {
        // SAFETY: the processor has the instructions.
        unsafe { round(values, side, out) }
    }

    /// Fills `bounds` with a row for each query and a column for each of `rows`.
    pub(in crate::cpu) fn multiply(
        self,
        queries: &ByteQueries,
        rows: &ByteRows,
        dim: usize,
        bounds: &mut [f32],
    ) {
        assert_eq!(bounds.len(), queries.roundings.len() * rows.count);
        for (block, bounds) in bounds.chunks_mut(QUERIES * rows.count).enumerate() {
            let multiply =
                if bounds.len() == rows.count { multiply_block::<1> } else { multiply_block::<QUERIES> };
            // SAFETY: the processor has the instructions.
            unsafe { multiply((queries, block * QUERIES), rows, dim, bounds) }
        }
    }
}

#[target_feature(enable = "neon")]
fn round(values: &[f32], side: Side, out: &mut Vec<[u32; 4]>) -> Rounding {
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let pieces = || {
        whole
            .iter()
            .chain((!rest.is_empty()).then_some(&last))
            .map(|&piece| cast::<_, [float32x4_t; 4]>(piece))
    };
    let mut extents = [vdupq_n_f32(LEAST_EXTENT); 4];
    for piece in pieces() {
        for part in 0..4 {
            extents[part] = vmaxnmq_f32(extents[part], vabsq_f32(piece[part]));
        }
    }
    let step = cast::<_, [f32; LANES]>(extents).into_iter().fold(0.0, f32::max) / side.largest;
    let ([mut squares, mut residues], mut sums) = ([[vdupq_n_f32(0.0); 4]; 2], vdupq_n_s32(0));
    for piece in pieces() {
        let mut shorts = [vdup_n_s16(0); 4];
        for part in 0..4 {
            let scaled = vmulq_n_f32(piece[part], step.recip());
            let rounded = vcvtnq_s32_f32(scaled);
            let residue = vsubq_f32(scaled, vcvtq_f32_s32(rounded));
            squares[part] = vfmaq_f32(squares[part], scaled, scaled);
            residues[part] = vfmaq_f32(residues[part], residue, residue);
            (sums, shorts[part]) = (vaddq_s32(sums, rounded), vmovn_s32(rounded));
        }
        let [low, high]: [int16x8_t; 2] = cast(shorts);
        out.push(cast(vaddq_s8(vmovn_high_s16(vmovn_s16(low), high), vdupq_n_s8(side.offset as i8))));
    }
    let length = |squares: [float32x4_t; 4]| {
        ROUNDED_UP * cast::<_, [f32; LANES]>(squares).into_iter().sum::<f32>().sqrt()
    };
    Rounding { step, length: length(squares), residue: length(residues), sum: vaddvq_s32(sums) }
}

/// Adds to each sum the products of four pairs of bytes. Stable Rust has no intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn add_dots(mut sums: int32x4_t, a: uint32x4_t, b: uint32x4_t) -> int32x4_t {
    // SAFETY: the processor has the instruction, which touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

/// The bounds of up to `Q` queries, which have a row of `bounds` each.
#[target_feature(enable = "dotprod")]
fn multiply_block<const Q: usize>(
    (queries, first_query): (&ByteQueries, usize),
    rows: &ByteRows,
    dim: usize,
    bounds: &mut [f32],
) {
    let words = dim.div_ceil(4);
    let own: [_; Q] = std::array::from_fn(|query| queries.words_of(first_query + query, dim));
    for (number, group) in rows.groups.iter().enumerate() {
        let mut sums = [cast::<_, [int32x4_t; 4]>(group.start.0); Q];
        for (word, &lanes) in rows.words[number * words..][..words].iter().enumerate() {
            let lanes = cast::<Words, [uint32x4_t; 4]>(lanes);
            for query in 0..Q {
                let bytes = vdupq_n_u32(own[query][word]);
                for part in 0..4 {
                    sums[query][part] = add_dots(sums[query][part], bytes, lanes[part]);
                }
            }
        }
        let roundings = &queries.roundings[first_query..];
        for ((sums, query), bounds) in sums.into_iter().zip(roundings).zip(bounds.chunks_mut(rows.count)) {
            let sums: [i32; LANES] = cast(sums);
            for (lane, bound) in bounds[number * LANES..].iter_mut().take(LANES).enumerate() {
                let steps = query.residue.mul_add(group.reach.0[lane], sums[lane] as f32);
                *bound = query.length.mul_add(group.residue.0[lane], steps) * group.step.0[lane] * query.step;
            }
        }
    }
}
