//! Reading host rows of any element type as `f32`, a few at a time.

use std::ops::Range;

use bytemuck::cast_slice;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use warpnear_core::Metric;
use warpnear_kernels::search::rows::Element;

use super::simd::{is_finite, normalize, vectorized};
use crate::{ElementType, Vectors};

/// How many rows a centre is estimated from.
const CENTRE_SAMPLE: usize = 64;

/// Converts elements, given as their aligned bytes, to `f32`.
pub fn widen(element: ElementType, bytes: &[u8], out: &mut [f32]) {
    #[inline(always)]
    fn convert<T: Copy>(values: &[T], out: &mut [f32], widen: impl Fn(T) -> f32) {
        vectorized(
            #[inline(always)]
            || out.iter_mut().zip(values).for_each(|(out, &value)| *out = widen(value)),
        );
    }
    assert_eq!(bytes.len(), out.len() * element.size());
    match element.for_kernels() {
        Element::F32 => out.copy_from_slice(cast_slice(bytes)),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the processor has the instructions.
        Element::F16 if is_x86_feature_detected!("f16c") => unsafe { widen_halves(cast_slice(bytes), out) },
        Element::F16 => cast_slice::<u8, f16>(bytes).convert_to_f32_slice(out),
        Element::Bf16 => {
            convert(cast_slice(bytes), out, |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16));
        }
        Element::U8 => convert(bytes, out, f32::from),
        Element::I8 => convert(cast_slice::<u8, i8>(bytes), out, f32::from),
    }
}

/// `half` makes a call for every eight values, which takes longer than measuring the row.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "f16c")]
fn widen_halves(halves: &[f16], out: &mut [f32]) {
    let ((halves, rest), (out, last)) = (halves.as_chunks::<8>(), out.as_chunks_mut::<8>());
    for (halves, out) in halves.iter().zip(out) {
        *out = bytemuck::cast(std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(*halves)));
    }
    last.iter_mut().zip(rest).for_each(|(out, half)| *out = half.to_f32());
}

/// Some host rows as contiguous `f32` values: themselves if they are that already, else a copy in `buffer`.
#[inline]
pub fn floats<'a>(rows: Vectors<'a>, range: Range<usize>, buffer: &'a mut Vec<f32>) -> &'a [f32] {
    if range.is_empty() {
        return &[];
    }
    let (bytes, element) = (rows.bytes(), rows.element_type());
    if element == ElementType::F32 && (bytes.stride() == bytes.columns() || range.len() == 1) {
        return cast_slice(
            &bytes.host_span()[range.start * bytes.stride()..][..range.len() * bytes.columns()],
        );
    }
    let dim = rows.dim();
    buffer.resize(range.len() * dim, 0.0);
    for (row, out) in range.zip(buffer.chunks_exact_mut(dim)) {
        widen(element, bytes.host_row(row), out);
    }
    buffer
}

/// A finite point amid host rows (amid their unit vectors under `cosine`), for a scan to centre them on.
pub fn centre_of(rows: Vectors<'_>, metric: Metric) -> Vec<f32> {
    let (mut sums, mut values, mut count) = (vec![0.0; rows.dim()], vec![0.0; rows.dim()], 0.0);
    for row in (0..rows.rows()).step_by(rows.rows().div_ceil(CENTRE_SAMPLE).max(1)) {
        widen(rows.element_type(), rows.bytes().host_row(row), &mut values);
        let usable = if metric.normalizes() { normalize(&mut values) } else { is_finite(&values) };
        if usable {
            sums.iter_mut().zip(&values).for_each(|(sum, &value)| *sum += f64::from(value));
            count += 1.0;
        }
    }
    sums.into_iter().map(|sum| (sum / f64::max(count, 1.0)) as f32).collect()
}
