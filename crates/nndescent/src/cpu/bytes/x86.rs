//! Sums over each pair of a block of lines and another: of gaps where `L1`, and else of products.

use std::arch::x86_64::*;

use bytemuck::cast;

use crate::cpu::products::BLOCK;

pub fn has_wide() -> bool {
    is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vnni")
}

#[inline(always)]
fn split<T>(block: &[T], stride: usize) -> [&[T]; BLOCK] {
    [
        &block[..stride],
        &block[stride..][..stride],
        &block[2 * stride..][..stride],
        &block[3 * stride..][..stride],
    ]
}

#[target_feature(enable = "avx2")]
pub fn narrow<const L1: bool>(active: &[__m256i], others: &[__m256i]) -> [[f32; BLOCK]; BLOCK] {
    let stride = active.len() / BLOCK;
    let (active, others) = (split(active, stride), split(others, stride));
    let mut results = [[0.0; BLOCK]; BLOCK];
    // Two rows at a time leave the sums in registers.
    for (pair, results) in results.chunks_exact_mut(2).enumerate() {
        let active = [&active[2 * pair][..stride], &active[2 * pair + 1][..stride]];
        let mut sums = [[_mm256_setzero_si256(); BLOCK]; 2];
        for at in 0..stride {
            for other in 0..BLOCK {
                for row in 0..2 {
                    let (a, b) = (active[row][at], others[other][at]);
                    let terms = if L1 { _mm256_sad_epu8(a, b) } else { _mm256_madd_epi16(a, b) };
                    sums[row][other] = _mm256_add_epi32(sums[row][other], terms);
                }
            }
        }
        for (results, [a, b, c, d]) in results.iter_mut().zip(sums) {
            let [low, high] = cast(_mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d)));
            *results = cast(_mm_cvtepi32_ps(_mm_add_epi32(low, high)));
        }
    }
    results
}

/// VNNI multiplies unsigned bytes by signed ones. So `active` stays raised, which adds 128 times the `totals` of `others`.
#[target_feature(enable = "avx512bw,avx512vnni")]
pub fn wide<const L1: bool>(
    active: &[__m512i],
    others: &[__m512i],
    totals: [i32; BLOCK],
) -> [[f32; BLOCK]; BLOCK] {
    let stride = active.len() / BLOCK;
    let (active, others) = (split(active, stride), split(others, stride));
    let mut sums = [[_mm512_setzero_si512(); BLOCK]; BLOCK];
    for at in 0..stride {
        for other in 0..BLOCK {
            for row in 0..BLOCK {
                let (sum, a, b) = (sums[row][other], active[row][at], others[other][at]);
                sums[row][other] = match L1 {
                    true => _mm512_add_epi32(sum, _mm512_sad_epu8(a, b)),
                    false => _mm512_dpbusd_epi32(sum, a, _mm512_xor_si512(b, _mm512_set1_epi8(i8::MIN))),
                };
            }
        }
    }
    // Each fold halves the registers, and takes turns between the two that it joins.
    let fold_words = |a, b| _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    let fold_pairs = |a, b| _mm512_add_epi32(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b));
    let fold_lanes =
        |a, b| _mm512_add_epi32(_mm512_shuffle_i32x4::<0x88>(a, b), _mm512_shuffle_i32x4::<0xdd>(a, b));
    let row = |[a, b, c, d]: [__m512i; BLOCK]| fold_pairs(fold_words(a, b), fold_words(c, d));
    let all = fold_lanes(fold_lanes(row(sums[0]), row(sums[1])), fold_lanes(row(sums[2]), row(sums[3])));
    let excess = _mm512_slli_epi32::<7>(_mm512_broadcast_i32x4(cast(totals)));
    cast(_mm512_cvtepi32_ps(if L1 { all } else { _mm512_sub_epi32(all, excess) }))
}
