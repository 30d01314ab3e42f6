//! Products of bytes by AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{ByteQueries, ByteRows, LANES, LEAST_EXTENT, Lanes, ROUNDED_UP, Rounding, Side};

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
    let words = dim.div_ceil(4);
    for (block, bounds) in bounds.chunks_mut(QUERIES * rows.count).enumerate() {
        let own = std::array::from_fn(|query| queries.words_of(block * QUERIES + query, dim));
        for (number, group) in rows.groups.iter().enumerate() {
            let sums = multiply(own, &rows.words[number * words..][..words], cast(group.start.0));
            let [reach, residue, step]: [[__m256; 2]; 3] =
                cast([group.reach.0, group.residue.0, group.step.0]);
            let roundings = &queries.roundings[block * QUERIES..];
            for ((sums, query), bounds) in sums.into_iter().zip(roundings).zip(bounds.chunks_mut(rows.count))
            {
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
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn multiply(
    queries: [&[u32]; QUERIES],
    group: &[Lanes<u32>],
    start: [__m256i; 2],
) -> [[__m256i; 2]; QUERIES] {
    let (mut sums, ones, [a, b, c, d]) = ([start; QUERIES], _mm256_set1_epi16(1), queries);
    for (lanes, ((&a, &b), (&c, &d))) in group.iter().zip(a.iter().zip(b).zip(c.iter().zip(d))) {
        let (lanes, words): ([__m256i; 2], _) = (cast(lanes.0), [a, b, c, d]);
        for query in 0..QUERIES {
            let bytes = _mm256_set1_epi32(words[query] as i32);
            for half in 0..2 {
                let fours = _mm256_madd_epi16(_mm256_maddubs_epi16(bytes, lanes[half]), ones);
                sums[query][half] = _mm256_add_epi32(sums[query][half], fours);
            }
        }
    }
    sums
}
