//! Products of bytes by AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{
    ByteQueries, ByteRows, LANES, LEAST_EXTENT, ROUNDED_UP, Rounding, STREAMING_QUERIES, Side, Words,
};

/// Queries have seven bits, so that the sum of two products fits the 16 bits in which it is first held.
pub(super) const QUERY_SIDE: Side = Side { largest: 63.0, offset: 64 };

/// The sums of this many queries with a group of rows fill half of the registers.
const QUERIES: usize = 4;

#[target_feature(enable = "avx2,fma")]
pub(super) fn round(values: &[f32], side: Side, out: &mut Vec<[u32; 4]>) -> Rounding {
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let (mut extents, sign) = ([_mm256_set1_ps(LEAST_EXTENT); 2], _mm256_set1_ps(-0.0));
    let mut widen = |piece: [f32; LANES]| {
        for (extent, half) in extents.iter_mut().zip(cast::<_, [__m256; 2]>(piece)) {
            *extent = _mm256_max_ps(_mm256_andnot_ps(sign, half), *extent);
        }
    };
    widen(last);
    for &piece in whole {
        widen(piece);
    }
    let extents: [f32; LANES / 2] = cast(_mm256_max_ps(extents[0], extents[1]));
    let step = extents.into_iter().fold(0.0, f32::max) / side.largest;
    let (scale, offset) = (_mm256_set1_ps(step.recip()), _mm_set1_epi8(side.offset as i8));
    let (mut squares, mut residues) = ([_mm256_setzero_ps(); 2], [_mm256_setzero_ps(); 2]);
    let (mut sums, start) = (_mm256_setzero_si256(), out.len());
    out.resize(start + values.len().div_ceil(LANES), [0; 4]);
    for (index, to) in out[start..].iter_mut().enumerate() {
        let (piece, mut rounded): ([__m256; 2], _) = (cast(*whole.get(index).unwrap_or(&last)), [sums; 2]);
        for half in 0..2 {
            let scaled = _mm256_mul_ps(piece[half], scale);
            rounded[half] = _mm256_cvtps_epi32(scaled);
            let residue = _mm256_sub_ps(scaled, _mm256_cvtepi32_ps(rounded[half]));
            squares[half] = _mm256_fmadd_ps(scaled, scaled, squares[half]);
            residues[half] = _mm256_fmadd_ps(residue, residue, residues[half]);
            sums = _mm256_add_epi32(sums, rounded[half]);
        }
        // Packing works within each half of a register, and so leaves the middle quarters swapped.
        let shorts = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(rounded[0], rounded[1]));
        let [low, high] = cast(shorts);
        *to = cast(_mm_add_epi8(_mm_packs_epi16(low, high), offset));
    }
    let length = |[a, b]: [__m256; 2]| {
        ROUNDED_UP * cast::<_, [f32; LANES / 2]>(_mm256_add_ps(a, b)).into_iter().sum::<f32>().sqrt()
    };
    let sum = cast::<_, [i32; LANES / 2]>(sums).into_iter().fold(0, i32::wrapping_add);
    Rounding { step, length: length(squares), residue: length(residues), sum }
}

#[target_feature(enable = "avx2,fma")]
pub(super) fn multiply_all(queries: &ByteQueries, rows: &ByteRows, dim: usize, bounds: &mut [f32]) {
    for (block, bounds) in bounds.chunks_mut(QUERIES * rows.count).enumerate() {
        match bounds.len() / rows.count {
            1 => multiply_block::<1>((queries, block * QUERIES), rows, dim, bounds),
            2 => multiply_block::<2>((queries, block * QUERIES), rows, dim, bounds),
            _ => multiply_block::<QUERIES>((queries, block * QUERIES), rows, dim, bounds),
        }
    }
}

/// The bounds of up to `Q` queries, which have a row of `bounds` each.
#[target_feature(enable = "avx2,fma")]
fn multiply_block<const Q: usize>(
    (queries, first_query): (&ByteQueries, usize),
    rows: &ByteRows,
    dim: usize,
    bounds: &mut [f32],
) {
    let (words, own) =
        (dim.div_ceil(4), std::array::from_fn(|query| queries.words_of(first_query + query, dim)));
    for (number, group) in rows.groups.iter().enumerate() {
        let sums = multiply::<Q>(own, &rows.words[number * words..][..words], cast(group.start.0));
        let [reach, residue, step]: [[__m256; 2]; 3] = cast([group.reach.0, group.residue.0, group.step.0]);
        let roundings = &queries.roundings[first_query..];
        for ((sums, query), bounds) in sums.into_iter().zip(roundings).zip(bounds.chunks_mut(rows.count)) {
            let mut all = step;
            for half in 0..2 {
                let bound = _mm256_cvtepi32_ps(sums[half]);
                let bound = _mm256_fmadd_ps(_mm256_set1_ps(query.residue), reach[half], bound);
                let bound = _mm256_fmadd_ps(_mm256_set1_ps(query.length), residue[half], bound);
                all[half] = _mm256_mul_ps(_mm256_mul_ps(bound, step[half]), _mm256_set1_ps(query.step));
            }
            let (all, to): ([f32; LANES], _) = (cast(all), &mut bounds[number * LANES..]);
            match to.first_chunk_mut() {
                Some(whole) => *whole = all,
                None => to.copy_from_slice(&all[..to.len()]),
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn multiply<const Q: usize>(queries: [&[u32]; Q], group: &[Words], start: [__m256i; 2]) -> [[__m256i; 2]; Q] {
    const LEAD_WORDS: usize = 64;
    assert!(queries.iter().all(|query| query.len() == group.len()));
    let (mut sums, ones) = ([start; Q], _mm256_set1_epi16(1));
    for (word, lanes) in group.iter().enumerate() {
        if Q <= STREAMING_QUERIES {
            _mm_prefetch::<_MM_HINT_T0>(group.as_ptr().wrapping_add(word + LEAD_WORDS).cast());
        }
        let lanes: [__m256i; 2] = cast(lanes.0);
        for query in 0..Q {
            // SAFETY: each query has as many words as the group.
            let bytes = _mm256_set1_epi32(unsafe { *queries[query].as_ptr().add(word) } as i32);
            for half in 0..2 {
                let fours = _mm256_madd_epi16(_mm256_maddubs_epi16(bytes, lanes[half]), ones);
                sums[query][half] = _mm256_add_epi32(sums[query][half], fours);
            }
        }
    }
    sums
}
