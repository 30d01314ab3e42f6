//! The loops in AVX-512 with VNNI.

use std::arch::x86_64::*;

use bytemuck::cast;

pub(super) use super::avx2::{hadamard, signs, slice};
use super::{BLOCK_ROWS, Isa, LANES, Set, Slice, SliceTables, Words, avx2};

pub(super) fn is_present() -> bool {
    avx2::is_present()
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512vnni")
}

#[target_feature(enable = "avx512bw,avx512vl,avx512vnni,bmi1")]
pub(super) fn run<R>(work: impl FnOnce(Isa) -> R) -> R {
    work(Isa(Set::Avx512))
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub(super) fn squared_gaps(query: &[i16], row: &[i8]) -> u32 {
    let ((query, query_rest), (row, row_rest)) = (query.as_chunks::<32>(), row.as_chunks::<32>());
    let mut sums = _mm512_setzero_si512();
    for (&q, &x) in query.iter().zip(row) {
        let gaps = _mm512_sub_epi16(_mm512_cvtepi8_epi16(cast(x)), cast(q));
        sums = _mm512_add_epi32(sums, _mm512_madd_epi16(gaps, gaps));
    }
    let rest = if row_rest.is_empty() { 0 } else { avx2::squared_gaps(query_rest, row_rest) };
    rest.wrapping_add(_mm512_reduce_add_epi32(sums) as u32)
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub(super) fn products(query: &[i16], row: &[i8]) -> [i32; 2] {
    let ((query, query_rest), (row, row_rest)) = (query.as_chunks::<32>(), row.as_chunks::<32>());
    let (mut qx, mut xx) = (_mm512_setzero_si512(), _mm512_setzero_si512());
    for (&q, &x) in query.iter().zip(row) {
        let x = _mm512_cvtepi8_epi16(cast(x));
        qx = _mm512_add_epi32(qx, _mm512_madd_epi16(x, cast(q)));
        xx = _mm512_add_epi32(xx, _mm512_madd_epi16(x, x));
    }
    let rest = if row_rest.is_empty() { [0; 2] } else { avx2::products(query_rest, row_rest) };
    [rest[0].wrapping_add(_mm512_reduce_add_epi32(qx)), rest[1].wrapping_add(_mm512_reduce_add_epi32(xx))]
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn folded(sums: __m512i) -> __m256i {
    _mm256_add_epi16(_mm512_castsi512_si256(sums), _mm512_extracti64x4_epi64::<1>(sums))
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub(super) fn look_up(tables: &[SliceTables], slices: &[Slice]) -> [u16; BLOCK_ROWS] {
    let (nibble, mut sums) = (_mm512_set1_epi8(15), [[_mm512_setzero_si512(); 2]; 2]);
    for (&tables, &slice) in tables.iter().zip(slices) {
        let ([low, high], halves): ([__m512i; 2], [__m512i; 2]) = (cast(tables), cast(slice));
        for half in 0..2 {
            let (bytes, [whole, upper]) = (halves[half], sums[half]);
            let entries = _mm512_add_epi8(
                _mm512_shuffle_epi8(low, _mm512_and_si512(bytes, nibble)),
                _mm512_shuffle_epi8(high, _mm512_and_si512(_mm512_srli_epi16::<4>(bytes), nibble)),
            );
            sums[half] =
                [_mm512_add_epi16(whole, entries), _mm512_add_epi16(upper, _mm512_srli_epi16::<8>(entries))];
        }
    }
    let [[a, b], [c, d]] = sums;
    cast([avx2::separated(folded(a), folded(b)), avx2::separated(folded(c), folded(d))])
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub(super) fn below(values: &[f32; BLOCK_ROWS], limit: f32) -> u32 {
    let ([first, second], limit): ([__m512; 2], _) = (cast(*values), _mm512_set1_ps(limit));
    u32::from(_mm512_cmplt_ps_mask(first, limit)) | u32::from(_mm512_cmplt_ps_mask(second, limit)) << 16
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub(super) fn transposed(row: impl Fn(usize) -> [u8; 16]) -> [Words; 4] {
    let pair = |first: usize| _mm256_set_m128i(cast(row(first + 4)), cast(row(first)));
    let four = |first: usize| _mm512_inserti64x4::<1>(_mm512_castsi256_si512(pair(first)), pair(first + 8));
    let (a, b, c, d) = (four(0), four(1), four(2), four(3));
    let (early, late) = (
        [_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d)],
        [_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d)],
    );
    cast([
        _mm512_unpacklo_epi64(early[0], early[1]),
        _mm512_unpackhi_epi64(early[0], early[1]),
        _mm512_unpacklo_epi64(late[0], late[1]),
        _mm512_unpackhi_epi64(late[0], late[1]),
    ])
}

#[inline]
#[target_feature(enable = "avx512bw,avx512vnni")]
pub(super) fn moments(words: &[Words]) -> [[i32; LANES]; 2] {
    // Each sum has four chains, since a product takes several cycles.
    let ([mut sums, mut squares], (fours, rest)) = ([[_mm512_setzero_si512(); 4]; 2], words.as_chunks::<4>());
    let mut add = |chain: usize, words: Words| {
        let sizes = _mm512_abs_epi8(cast(words));
        sums[chain] = _mm512_dpbusd_epi32(sums[chain], _mm512_set1_epi8(1), cast(words));
        squares[chain] = _mm512_dpbusd_epi32(squares[chain], sizes, sizes);
    };
    for &[a, b, c, d] in fours {
        add(0, a);
        add(1, b);
        add(2, c);
        add(3, d);
    }
    for &words in rest {
        add(0, words);
    }
    let total = |[a, b, c, d]: [__m512i; 4]| _mm512_add_epi32(_mm512_add_epi32(a, b), _mm512_add_epi32(c, d));
    cast([total(sums), total(squares)])
}
