//! The loops in AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{BLOCK_ROWS, Isa, LANES, Set, Slice, SliceTables, Words};

pub(super) fn is_present() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("bmi1")
}

#[target_feature(enable = "avx2,fma,bmi1")]
pub(super) fn run<R>(work: impl FnOnce(Isa) -> R) -> R {
    work(Isa(Set::Avx2))
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn total(sums: __m256i) -> i32 {
    let four = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
    let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<1>(two)))
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn squared_gaps(query: &[i16], row: &[i8]) -> u32 {
    let mut sums = _mm256_setzero_si256();
    for (&q, &x) in query.as_chunks::<16>().0.iter().zip(row.as_chunks::<16>().0) {
        let gaps = _mm256_sub_epi16(_mm256_cvtepi8_epi16(cast(x)), cast(q));
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(gaps, gaps));
    }
    total(sums) as u32
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn products(query: &[i16], row: &[i8]) -> [i32; 2] {
    let (mut qx, mut xx) = (_mm256_setzero_si256(), _mm256_setzero_si256());
    for (&q, &x) in query.as_chunks::<16>().0.iter().zip(row.as_chunks::<16>().0) {
        let x = _mm256_cvtepi8_epi16(cast(x));
        qx = _mm256_add_epi32(qx, _mm256_madd_epi16(x, cast(q)));
        xx = _mm256_add_epi32(xx, _mm256_madd_epi16(x, x));
    }
    [total(qx), total(xx)]
}

/// The sums of 16 rows, from those of whole 16-bit lanes and those of their high bytes.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn separated(whole: __m256i, high: __m256i) -> __m256i {
    let low = _mm256_sub_epi16(whole, _mm256_slli_epi16::<8>(high));
    _mm256_add_epi16(_mm256_permute2x128_si256::<0x21>(low, high), _mm256_blend_epi32::<0xf0>(low, high))
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn look_up(tables: &[SliceTables], slices: &[Slice]) -> [u16; BLOCK_ROWS] {
    let (nibble, mut sums) = (_mm256_set1_epi8(15), [[_mm256_setzero_si256(); 2]; 2]);
    for (&tables, &slice) in tables.iter().zip(slices) {
        let ([low, high], halves): ([[__m256i; 2]; 2], [[__m256i; 2]; 2]) = (cast(tables), cast(slice));
        for part in 0..2 {
            for half in 0..2 {
                let (bytes, [whole, upper]) = (halves[half][part], sums[half]);
                let entries = _mm256_add_epi8(
                    _mm256_shuffle_epi8(low[part], _mm256_and_si256(bytes, nibble)),
                    _mm256_shuffle_epi8(high[part], _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), nibble)),
                );
                sums[half] = [
                    _mm256_add_epi16(whole, entries),
                    _mm256_add_epi16(upper, _mm256_srli_epi16::<8>(entries)),
                ];
            }
        }
    }
    cast([separated(sums[0][0], sums[0][1]), separated(sums[1][0], sums[1][1])])
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn below(values: &[f32; BLOCK_ROWS], limit: f32) -> u32 {
    let mut bits = 0;
    for (part, values) in cast::<_, [__m256; 4]>(*values).into_iter().enumerate() {
        bits |= _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(values, _mm256_set1_ps(limit))) << (8 * part);
    }
    bits as u32
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn signs(from: &[[i16; 32]], to: &[[i16; 32]], bits: &mut [u32]) -> [i32; 2] {
    let mut sums = [_mm256_setzero_si256(); 2];
    for ((&from, &to), bits) in from.iter().zip(to).zip(bits) {
        let (from, mut gaps): ([__m256i; 2], [__m256i; 2]) = (cast(from), cast(to));
        for half in 0..2 {
            gaps[half] = _mm256_sub_epi16(gaps[half], from[half]);
            let signs = _mm256_or_si256(_mm256_srai_epi16::<15>(gaps[half]), _mm256_set1_epi16(1));
            sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(gaps[half], signs));
            sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(from[half], signs));
        }
        // Packing works within each half of a register, and so leaves the middle quarters swapped.
        let bytes = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi16(gaps[0], gaps[1]));
        *bits = !_mm256_movemask_epi8(bytes) as u32;
    }
    [total(sums[0]), total(sums[1])]
}

#[inline]
#[target_feature(enable = "avx2")]
#[allow(clippy::needless_range_loop)] // `half` is the second index
pub(super) fn transposed(row: impl Fn(usize) -> [u8; 16]) -> [Words; 4] {
    let mut words = [[_mm256_setzero_si256(); 2]; 4];
    for half in 0..2 {
        let pair =
            |first: usize| _mm256_set_m128i(cast(row(8 * half + first + 4)), cast(row(8 * half + first)));
        let (a, b, c, d) = (pair(0), pair(1), pair(2), pair(3));
        let (early, late) = (
            [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)],
            [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)],
        );
        words[0][half] = _mm256_unpacklo_epi64(early[0], early[1]);
        words[1][half] = _mm256_unpackhi_epi64(early[0], early[1]);
        words[2][half] = _mm256_unpacklo_epi64(late[0], late[1]);
        words[3][half] = _mm256_unpackhi_epi64(late[0], late[1]);
    }
    cast(words)
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn slice(words: [Words; 2]) -> Slice {
    let by_place = cast([[0u8, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]; 2]);
    let mut halves: [[__m256i; 2]; 2] = cast(words);
    for half in &mut halves {
        // Each quarter then has one byte of eight rows, and the quarters are in the order 0, 2, 1, 3.
        let sorted = |words| {
            let order = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
            _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(words, by_place), order)
        };
        let (first, second) = (sorted(half[0]), sorted(half[1]));
        *half = [_mm256_unpacklo_epi8(first, second), _mm256_unpackhi_epi8(first, second)];
    }
    cast(halves)
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn moments(words: &[Words]) -> [[i32; LANES]; 2] {
    let ([mut sums, mut squares], ones) = ([[_mm256_setzero_si256(); 2]; 2], _mm256_set1_epi16(1));
    // So many pairs of bytes fit 16 bits.
    for run in words.chunks(128) {
        let mut pairs = [_mm256_setzero_si256(); 2];
        for &words in run {
            for (half, bytes) in cast::<_, [__m256i; 2]>(words).into_iter().enumerate() {
                let sizes = _mm256_abs_epi8(bytes);
                pairs[half] = _mm256_add_epi16(pairs[half], _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes));
                squares[half] = _mm256_add_epi32(
                    squares[half],
                    _mm256_madd_epi16(_mm256_maddubs_epi16(sizes, sizes), ones),
                );
            }
        }
        for half in 0..2 {
            sums[half] = _mm256_add_epi32(sums[half], _mm256_madd_epi16(pairs[half], ones));
        }
    }
    cast([sums, squares])
}

#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn hadamard(values: &mut [f32], scale: f32) {
    // A product with 1 or −1 is exact, so each stage rounds as a sum or a difference does.
    let signs =
        |gap: usize| cast(std::array::from_fn::<f32, 8, _>(|lane| if lane & gap == 0 { 1.0 } else { -1.0 }));
    let (signs, join) = ([signs(1), signs(2), signs(4)], |a, b| [_mm256_add_ps(a, b), _mm256_sub_ps(a, b)]);
    for run in values.as_chunks_mut::<32>().0 {
        let mut own: [__m256; 4] = cast(*run);
        for eight in &mut own {
            *eight = _mm256_mul_ps(*eight, _mm256_set1_ps(scale));
            *eight = _mm256_fmadd_ps(*eight, signs[0], _mm256_permute_ps::<0b10_11_00_01>(*eight));
            *eight = _mm256_fmadd_ps(*eight, signs[1], _mm256_permute_ps::<0b01_00_11_10>(*eight));
            *eight = _mm256_fmadd_ps(*eight, signs[2], _mm256_permute2f128_ps::<1>(*eight, *eight));
        }
        let ([a, b], [c, d]) = (join(own[0], own[1]), join(own[2], own[3]));
        let ([a, c], [b, d]) = (join(a, c), join(b, d));
        *run = cast([a, b, c, d]);
    }
    super::plain::later_stages(values, 32);
}
