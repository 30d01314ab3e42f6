//! Counting bits in the vector registers of x86-64.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice};

/// Shorter rows are counted as soon by `popcnt`.
pub const FEWEST_WORDS: usize = 3;

/// A byte holds the counts of this many words.
const WORDS_IN_A_BYTE: usize = 31;

/// Whether the processor has AVX-512's population count.
#[inline]
pub fn counts_vectors() -> bool {
    is_x86_feature_detected!("avx512vpopcntdq") && is_x86_feature_detected!("avx512vl")
}

/// Any processor that [`counts_vectors`] has these instructions.
#[target_feature(enable = "avx512vpopcntdq,avx512vl,popcnt")]
pub fn counting_vectors<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// [`distances`](super::distances) of sixteen pairs in AVX2, which looks up the count of each half of a byte.
#[inline]
#[target_feature(enable = "avx2")]
pub fn distances<const M: usize, const N: usize>(a: &[[u64; M]], b: &[[u64; N]]) -> [[u64; N]; M] {
    const { assert!(M * N == 16 && N.is_multiple_of(4)) };
    let table: __m256i = cast(std::array::from_fn::<u8, 32, _>(|at| (at % 16).count_ones() as u8));
    let (low, zero) = (_mm256_set1_epi8(0x0f), _mm256_setzero_si256());
    let count = |halves| _mm256_shuffle_epi8(table, _mm256_and_si256(halves, low));
    let mut sums = [zero; 4];
    for (a, b) in a.chunks(WORDS_IN_A_BYTE).zip(b.chunks(WORDS_IN_A_BYTE)) {
        let mut bytes = [zero; 4];
        for (a, b) in a.iter().zip(b) {
            for (register, bytes) in bytes.iter_mut().enumerate() {
                let own = _mm256_set1_epi64x(a[4 * register / N] as i64);
                let bits = _mm256_xor_si256(own, cast(b.as_chunks::<4>().0[register % (N / 4)]));
                *bytes = _mm256_add_epi8(
                    *bytes,
                    _mm256_add_epi8(count(bits), count(_mm256_srli_epi16::<4>(bits))),
                );
            }
        }
        for (sum, bytes) in sums.iter_mut().zip(bytes) {
            *sum = _mm256_add_epi64(*sum, _mm256_sad_epu8(bytes, zero));
        }
    }
    let mut all = [[0; N]; M];
    all.as_flattened_mut().copy_from_slice(cast_slice(&sums));
    all
}
