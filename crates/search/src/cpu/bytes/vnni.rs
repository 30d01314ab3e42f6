//! Products of bytes by AVX-512 VNNI.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{ByteQueries, ByteRows, LANES, LEAST_EXTENT, ROUNDED_UP, Rounding, STREAMING_QUERIES, Side};

/// The sums of this many queries with this many groups of rows fill 24 of the 32 registers.
const QUERIES: usize = 6;
const GROUPS: usize = 4;

pub(super) const QUERY_SIDE: Side = Side { largest: 127.0, offset: 128 };

#[target_feature(enable = "avx512vnni")]
pub(super) fn round(values: &[f32], side: Side, out: &mut Vec<[u32; 4]>) -> Rounding {
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let mut extent = _mm512_max_ps(_mm512_abs_ps(cast(last)), _mm512_set1_ps(LEAST_EXTENT));
    for &piece in whole {
        extent = _mm512_max_ps(_mm512_abs_ps(cast(piece)), extent);
    }
    let step = _mm512_reduce_max_ps(extent) / side.largest;
    let (scale, offset) = (_mm512_set1_ps(step.recip()), _mm_set1_epi8(side.offset as i8));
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
        sum: _mm512_reduce_add_epi32(sums),
    }
}

#[target_feature(enable = "avx512vnni")]
pub(super) fn multiply_all(queries: &ByteQueries, rows: &ByteRows, dim: usize, bounds: &mut [f32]) {
    for (block, bounds) in bounds.chunks_mut(QUERIES * rows.count).enumerate() {
        match bounds.len() / rows.count {
            1 => multiply_block::<1>((queries, block * QUERIES), rows, dim, bounds),
            2 | 3 => multiply_block::<3>((queries, block * QUERIES), rows, dim, bounds),
            _ => multiply_block::<QUERIES>((queries, block * QUERIES), rows, dim, bounds),
        }
    }
}

#[target_feature(enable = "avx512vnni")]
fn multiply_block<const Q: usize>(
    queries: (&ByteQueries, usize),
    rows: &ByteRows,
    dim: usize,
    bounds: &mut [f32],
) {
    for group in (0..rows.groups.len()).step_by(GROUPS) {
        match rows.groups.len() - group {
            1 => multiply::<Q, 1>(queries, (rows, group), dim, bounds),
            2 => multiply::<Q, 2>(queries, (rows, group), dim, bounds),
            3 => multiply::<Q, 3>(queries, (rows, group), dim, bounds),
            _ => multiply::<Q, GROUPS>(queries, (rows, group), dim, bounds),
        }
    }
}

/// The bounds of up to `Q` queries, which have a row of `bounds` each, with `N` groups of rows.
#[target_feature(enable = "avx512vnni")]
fn multiply<const Q: usize, const N: usize>(
    (queries, first_query): (&ByteQueries, usize),
    (rows, first_group): (&ByteRows, usize),
    dim: usize,
    bounds: &mut [f32],
) {
    let (words, groups) = (dim.div_ceil(4), &rows.groups[first_group..][..N]);
    let (mut own, mut theirs) = ([&[][..]; Q], [&[][..]; N]);
    let mut sums = [[_mm512_setzero_si512(); N]; Q];
    for query in 0..Q {
        own[query] = queries.words_of(first_query + query, dim);
        for group in 0..N {
            theirs[group] = &rows.words[(first_group + group) * words..][..words];
            sums[query][group] = cast(groups[group].start.0);
        }
    }
    for word in 0..words {
        for group in theirs.iter().filter(|_| Q <= STREAMING_QUERIES) {
            _mm_prefetch::<_MM_HINT_T1>(group.as_ptr().wrapping_add(N * words + word).cast());
        }
        for query in 0..Q {
            // SAFETY: each of the slices has `words` words.
            let bytes = _mm512_set1_epi32(unsafe { *own[query].as_ptr().add(word) } as i32);
            for group in 0..N {
                // SAFETY: as above, and `Words` is aligned as a register is.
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
