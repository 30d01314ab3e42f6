//! Decoding and summing by AVX2, where a group's 32 levels are one register. The compiler would vectorise across groups instead.

use std::arch::x86_64::*;
use std::hint::black_box;

use bytemuck::{cast, pod_read_unaligned};
use warpnear_kernels::quant::rabitq::{GROUP, Planes};
use warpnear_kernels::search::rows::Format;
use warpnear_search::internal::cpu::RowSums;
use warpnear_search::internal::cpu::simd::read_ahead;

/// Decodes the whole groups of a row, and returns how many values those have.
#[target_feature(enable = "avx2")]
pub(super) fn decode_groups(planes: Planes, code: &[u8], row: &mut [f32]) -> usize {
    assert!(row.len() <= planes.dim as usize);
    let (middle, scale) =
        (_mm256_set1_ps(planes.half() as f32 - 0.5), _mm256_set1_ps(planes.host_factors(code)[0]));
    let (groups, reader) = (row.as_chunks_mut::<{ GROUP as usize }>().0, Reader::new(planes));
    for (group, values) in groups.iter_mut().enumerate() {
        // SAFETY: the code has its factors, which follow the planes, and the row is no longer than it.
        let levels = unsafe { reader.levels(code, group) };
        for (values, eight) in values.as_chunks_mut::<8>().0.iter_mut().zip(cast::<_, [i64; 4]>(levels)) {
            let levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(eight)));
            *values = cast(_mm256_mul_ps(_mm256_sub_ps(levels, middle), scale));
        }
    }
    groups.as_flattened().len()
}

/// Writes the sums of contiguous `codes` of up to 7 `BITS`, from the row `first` on.
///
/// Level `u` stands for `y = u − top / 2`, so 2 Σ y p = 2 Σ u p − top Σ p, and 4 Σ y² = 4 Σ u (u − top) + dim · top².
#[target_feature(enable = "avx2")]
pub(super) fn sum_levels<const BITS: u32>(
    dim: u32,
    codes: &[u8],
    query: &[[i8; 32]],
    (sums, first): (&mut RowSums, usize),
) {
    let (planes, top) = (Planes { dim, bits: BITS }, (1 << BITS) - 1);
    assert_eq!(query.len(), planes.groups() as usize);
    let (reader, query_sum) =
        (Reader::new(planes), query.as_flattened().iter().map(|&byte| i32::from(byte)).sum::<i32>());
    let offsets = _mm_setr_epi32(-top * query_sum, dim as i32 * top * top, 0, 0);
    // The sums of a run of groups fit 16 bits. Only the last group may have spare levels.
    let run = if BITS <= 5 { 4 } else { 1 };
    let (whole, rest) = query.split_at(dim as usize / GROUP as usize / run * run);
    let spare = query.len() * GROUP as usize - dim as usize;
    let in_row =
        black_box(cast::<[u8; 32], _>(std::array::from_fn(|at| if at + spare < 32 { 0xff } else { 0 })));
    let terms = |levels: __m256i, bytes: [i8; 32]| {
        let below_top = _mm256_sub_epi8(levels, _mm256_set1_epi8(top as i8));
        [_mm256_maddubs_epi16(levels, cast(bytes)), _mm256_maddubs_epi16(levels, below_top)]
    };
    let outputs =
        sums.products.iter_mut().zip(&mut sums.squares).zip(sums.steps.iter_mut().zip(&mut sums.corrections));
    for (code, ((product, square), factors)) in
        codes.chunks_exact(planes.bytes() as usize).zip(outputs.skip(first))
    {
        read_ahead(code);
        // SAFETY: the code is whole, and the query has as many groups.
        let levels = |group: usize| unsafe { reader.levels(code, group) };
        let [mut products, mut squares] = [_mm256_setzero_si256(); 2];
        let mut add = |pairs: [__m256i; 2]| {
            products = _mm256_add_epi32(products, _mm256_madd_epi16(pairs[0], _mm256_set1_epi16(1)));
            squares = _mm256_add_epi32(squares, _mm256_madd_epi16(pairs[1], _mm256_set1_epi16(1)));
        };
        for (number, bytes) in whole.chunks_exact(run).enumerate() {
            let mut pairs = terms(levels(number * run), bytes[0]);
            for (turn, &bytes) in bytes.iter().enumerate().skip(1) {
                let more = terms(levels(number * run + turn), bytes);
                pairs = [_mm256_add_epi16(pairs[0], more[0]), _mm256_add_epi16(pairs[1], more[1])];
            }
            add(pairs);
        }
        for (group, &bytes) in (whole.len()..).zip(rest) {
            add(terms(
                if group + 1 < query.len() { levels(group) } else { _mm256_and_si256(levels(group), in_row) },
                bytes,
            ));
        }
        let both = _mm256_add_epi32(
            _mm256_unpacklo_epi32(products, squares),
            _mm256_unpackhi_epi32(products, squares),
        );
        let both = _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256::<1>(both));
        let both =
            _mm_sllv_epi32(_mm_add_epi32(both, _mm_unpackhi_epi64(both, both)), _mm_setr_epi32(1, 2, 0, 0));
        let both =
            _mm_mul_ps(_mm_cvtepi32_ps(_mm_add_epi32(both, offsets)), _mm_setr_ps(0.5, 0.25, 0.0, 0.0));
        [*product, *square, _, _] = cast::<_, [f32; 4]>(both);
        [*factors.0, *factors.1] = planes.host_factors(code);
    }
}

/// What joins the planes of a code.
#[derive(Clone, Copy)]
struct Reader {
    planes: Planes,
    /// For planes of 4 and of 2 bits, which word has each quad. Told these, the compiler picks slower shuffles.
    words: [__m256i; 2],
}

impl Reader {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new(planes: Planes) -> Self {
        let words = [_mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3), _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1)];
        Self { planes, words: black_box(words) }
    }

    /// # Safety
    ///
    /// The code must have all its planes, and those this group.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn levels(self, code: &[u8], group: usize) -> __m256i {
        // SAFETY: as the caller has promised.
        unsafe {
            _mm256_or_si256(
                _mm256_or_si256(self.bits::<8>(code, group), self.bits::<4>(code, group)),
                _mm256_or_si256(self.bits::<2>(code, group), self.bits::<1>(code, group)),
            )
        }
    }

    /// What the plane of this width, if there is one, adds to those. It is as unsafe.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn bits<const WIDTH: usize>(self, code: &[u8], group: usize) -> __m256i {
        let Some(plane) = self.planes.plane(WIDTH as u32) else { return _mm256_setzero_si256() };
        let start = 4 * (plane.first_word as usize + group * WIDTH);
        // SAFETY: the code has this group of the plane.
        let bytes = unsafe { code.get_unchecked(start..start + 4 * WIDTH) };
        let spread = |all: __m256i, words| cast(_mm256_permutevar_ps(cast(all), words));
        let quads = match WIDTH {
            1 => _mm256_set1_epi32(pod_read_unaligned(bytes)),
            2 => spread(_mm256_set1_epi64x(pod_read_unaligned(bytes)), self.words[1]),
            4 => spread(_mm256_broadcastsi128_si256(pod_read_unaligned(bytes)), self.words[0]),
            _ => return pod_read_unaligned(bytes),
        };
        let positions =
            _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(WIDTH as i32));
        let shifted = _mm256_srlv_epi32(quads, _mm256_and_si256(positions, _mm256_set1_epi32(7)));
        let own = _mm256_and_si256(shifted, _mm256_set1_epi32(plane.mask() as i32));
        _mm256_sllv_epi32(own, _mm256_set1_epi32(plane.lowest as i32))
    }
}
