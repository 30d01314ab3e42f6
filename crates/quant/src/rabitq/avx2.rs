//! Decoding by AVX2, where a group's 32 levels are one register. The compiler would vectorise across groups instead.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};
use warpnear_kernels::quant::rabitq::{GROUP, Planes};

/// Decodes the whole groups of a row, and returns how many values those have.
#[target_feature(enable = "avx2")]
pub(super) fn decode_groups(planes: Planes, code: &[u8], row: &mut [f32]) -> usize {
    let (middle, scale) =
        (_mm256_set1_ps(planes.half() as f32 - 0.5), _mm256_set1_ps(planes.host_factors(code)[0]));
    let groups = row.as_chunks_mut::<{ GROUP as usize }>().0;
    for (group, values) in groups.iter_mut().enumerate() {
        let levels = _mm256_or_si256(
            _mm256_or_si256(bits::<8>(planes, code, group), bits::<4>(planes, code, group)),
            _mm256_or_si256(bits::<2>(planes, code, group), bits::<1>(planes, code, group)),
        );
        for (values, eight) in values.as_chunks_mut::<8>().0.iter_mut().zip(cast::<_, [i64; 4]>(levels)) {
            let levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(eight)));
            *values = cast(_mm256_mul_ps(_mm256_sub_ps(levels, middle), scale));
        }
    }
    groups.as_flattened().len()
}

/// What the plane of this width, if there is one, adds to each level of a group.
#[inline]
#[target_feature(enable = "avx2")]
fn bits<const WIDTH: usize>(planes: Planes, code: &[u8], group: usize) -> __m256i {
    let Some(plane) = planes.plane(WIDTH as u32) else { return _mm256_setzero_si256() };
    let bytes = &code[4 * (plane.first_word as usize + group * WIDTH)..][..4 * WIDTH];
    let words = match WIDTH {
        1 => _mm256_set1_epi32(pod_read_unaligned(bytes)),
        2 => _mm256_set1_epi64x(pod_read_unaligned(bytes)),
        4 => _mm256_broadcastsi128_si256(pod_read_unaligned(bytes)),
        _ => pod_read_unaligned(bytes),
    };
    let positions =
        _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(WIDTH as i32));
    let quads = _mm256_permutevar8x32_epi32(words, _mm256_srli_epi32::<3>(positions));
    let shifted = _mm256_srlv_epi32(quads, _mm256_and_si256(positions, _mm256_set1_epi32(7)));
    let own = _mm256_and_si256(shifted, _mm256_set1_epi32(plane.mask() as i32));
    _mm256_sllv_epi32(own, _mm256_set1_epi32(plane.lowest as i32))
}
