//! Products of bytes by AVX-512 VNNI.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{ByteQueries, ByteRows, LANES, Rounding};

/// The sums of this many queries with this many groups of rows fill 24 of the 32 registers.
const QUERIES: usize = 6;
const GROUPS: usize = 4;

/// A vector's largest value counts as at least this, so that its reciprocal is finite.
const LEAST_EXTENT: f32 = 1e-30;

/// More than the relative error of a length, in any dimension.
const ROUNDED_UP: f32 = 1.001;

/// Proof that the processor has the instructions.
#[derive(Clone, Copy)]
pub struct Unit(());

impl Unit {
    pub fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx512vnni").then_some(Self(()))
    }

    /// Appends the bytes of `values`, plus `offset`, to `out`.
    pub(super) fn round(self, values: &[f32], offset: u8, out: &mut Vec<[u32; 4]>) -> Rounding {
        // SAFETY: the processor has the instructions.
        unsafe { round(values, offset, out) }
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
            for group in (0..rows.groups.len()).step_by(GROUPS) {
                let multiply = match rows.groups.len() - group {
                    1 => multiply::<1>,
                    2 => multiply::<2>,
                    3 => multiply::<3>,
                    _ => multiply::<GROUPS>,
                };
                // SAFETY: the processor has the instructions.
                unsafe { multiply((queries, block * QUERIES), (rows, group), dim, bounds) };
            }
        }
    }
}

#[target_feature(enable = "avx512vnni")]
fn round(values: &[f32], offset: u8, out: &mut Vec<[u32; 4]>) -> Rounding {
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let mut extent = _mm512_max_ps(_mm512_abs_ps(cast(last)), _mm512_set1_ps(LEAST_EXTENT));
    for &piece in whole {
        extent = _mm512_max_ps(_mm512_abs_ps(cast(piece)), extent);
    }
    let step = _mm512_reduce_max_ps(extent) / 127.0;
    let (scale, offset) = (_mm512_set1_ps(step.recip()), _mm_set1_epi8(offset as i8));
    let (mut squares, mut residues, mut sums) =
        (_mm512_setzero_ps(), _mm512_setzero_ps(), _mm512_setzero_si512());
    let start = out.len();
    out.resize(start + values.len().div_ceil(LANES), [0; 4]);
    for (index, to) in out[start..].iter_mut().enumerate() {
        let scaled = _mm512_mul_ps(cast(*whole.get(index).unwrap_or(&last)), scale);
        let rounded = _mm512_cvtps_epi32(scaled);
        let residue = _mm512_sub_ps(scaled, _mm512_cvtepi32_ps(rounded));
        squares = _mm512_fmadd_ps(scaled, scaled, squares);
        residues = _mm512_fmadd_ps(residue, residue, residues);
        sums = _mm512_add_epi32(sums, rounded);
        *to = cast(_mm_add_epi8(_mm512_cvtepi32_epi8(rounded), offset));
    }
    Rounding {
        step,
        length: ROUNDED_UP * _mm512_reduce_add_ps(squares).sqrt(),
        residue: ROUNDED_UP * _mm512_reduce_add_ps(residues).sqrt(),
        // The sum is in range unless the vector is not finite.
        sum: _mm512_reduce_add_epi32(sums).clamp(-1 << 23, 1 << 23),
    }
}

/// The bounds of up to `QUERIES` queries, which have a row of `bounds` each, with `N` groups of rows.
#[target_feature(enable = "avx512vnni")]
fn multiply<const N: usize>(
    (queries, first_query): (&ByteQueries, usize),
    (rows, first_group): (&ByteRows, usize),
    dim: usize,
    bounds: &mut [f32],
) {
    let (words, groups) = (dim.div_ceil(4), &rows.groups[first_group..][..N]);
    let (mut own, mut theirs) = ([&[][..]; QUERIES], [&[][..]; N]);
    let mut sums = [[_mm512_setzero_si512(); N]; QUERIES];
    for query in 0..QUERIES {
        // The last query stands in for those that are missing.
        let number = (first_query + query).min(queries.roundings.len() - 1);
        own[query] = &queries.words[number * dim.div_ceil(LANES)..].as_flattened()[..words];
        for group in 0..N {
            theirs[group] = &rows.words[(first_group + group) * words..][..words];
            sums[query][group] = cast(groups[group].start.0);
        }
    }
    for word in 0..words {
        for query in 0..QUERIES {
            // SAFETY: each of the slices has `words` words.
            let bytes = _mm512_set1_epi32(unsafe { *own[query].as_ptr().add(word) } as i32);
            for group in 0..N {
                // SAFETY: as above, and `Lanes` is aligned as a register is.
                let lanes = unsafe { theirs[group].as_ptr().add(word).cast::<__m512i>().read() };
                sums[query][group] = _mm512_dpbusd_epi32(sums[query][group], bytes, lanes);
            }
        }
    }
    let roundings = &queries.roundings[first_query..];
    for ((sums, query), bounds) in sums.into_iter().zip(roundings).zip(bounds.chunks_exact_mut(rows.count)) {
        for ((sum, group), bounds) in
            sums.into_iter().zip(groups).zip(bounds[first_group * LANES..].chunks_mut(LANES))
        {
            let bound =
                _mm512_fmadd_ps(_mm512_set1_ps(query.residue), cast(group.reach.0), _mm512_cvtepi32_ps(sum));
            let bound = _mm512_fmadd_ps(_mm512_set1_ps(query.length), cast(group.residue.0), bound);
            let bound = _mm512_mul_ps(_mm512_mul_ps(bound, cast(group.step.0)), _mm512_set1_ps(query.step));
            // SAFETY: the mask has a bit for each of `bounds`.
            unsafe { _mm512_mask_storeu_ps(bounds.as_mut_ptr(), u16::MAX >> (LANES - bounds.len()), bound) };
        }
    }
}
