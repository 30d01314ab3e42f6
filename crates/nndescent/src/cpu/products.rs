//! Sums over each pair of a few rows and a few others, in the widest instructions that the processor has.

use pulp::{Arch, Simd, WithSimd};
use warpnear_core::internal::Form;
use warpnear_search::internal::cpu::simd::add_gap;
use warpnear_tensor::Metric;

/// Rows are compared this many with this many.
pub(super) const BLOCK: usize = 4;

/// Rows are padded to a multiple of the widest vector.
const VECTOR: usize = 16;

/// Rows of f32 values, each padded with zeros and starting a cache line.
pub(super) struct FloatLines {
    values: Vec<f32>,
    start: usize,
    stride: usize,
}

impl FloatLines {
    pub fn new(lines: usize, dim: usize) -> Self {
        let stride = dim.next_multiple_of(VECTOR);
        let values = vec![0.0; lines * stride + VECTOR];
        Self { start: values.as_ptr().align_offset(4 * VECTOR).min(VECTOR), values, stride }
    }

    pub fn line_mut(&mut self, line: usize) -> &mut [f32] {
        &mut self.values[self.start + line * self.stride..][..self.stride]
    }

    fn line(&self, line: usize) -> &[f32] {
        &self.values[self.start + line * self.stride..][..self.stride]
    }

    /// The sums of the [`BLOCK`] lines from `active` with those from `others`. Under `ip` they are products,
    /// under `l1` distances, and else squared distances.
    pub fn compare(&self, arch: Arch, metric: Metric, active: usize, others: usize) -> [[f32; BLOCK]; BLOCK] {
        arch.dispatch(Comparison { lines: self, metric, active, others })
    }
}

struct Comparison<'a> {
    lines: &'a FloatLines,
    metric: Metric,
    active: usize,
    others: usize,
}

impl Comparison<'_> {
    #[inline(always)]
    fn fold<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        add: impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s,
    ) -> [[f32; BLOCK]; BLOCK] {
        let length = self.lines.stride / S::F32_LANES;
        let line = |line| &S::as_simd_f32s(self.lines.line(line)).0[..length];
        let others = [line(self.others), line(self.others + 1), line(self.others + 2), line(self.others + 3)];
        let mut totals = [[0.0; BLOCK]; BLOCK];
        for (part, totals) in totals.chunks_exact_mut(ROWS).enumerate() {
            let mut active = [others[0]; ROWS];
            for (row, active) in active.iter_mut().enumerate() {
                *active = line(self.active + part * ROWS + row);
            }
            let mut sums = [[simd.splat_f32s(0.0); BLOCK]; ROWS];
            for at in 0..length {
                for (sums, active) in sums.iter_mut().zip(active) {
                    for (sum, other) in sums.iter_mut().zip(others) {
                        *sum = add(active[at], other[at], *sum);
                    }
                }
            }
            for (total, &sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *total = simd.reduce_sum_f32s(sum);
            }
        }
        totals
    }

    /// As many rows at once as leave the sums in registers.
    #[inline(always)]
    fn sums<S: Simd>(
        &self,
        simd: S,
        add: impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s,
    ) -> [[f32; BLOCK]; BLOCK] {
        if S::REGISTER_COUNT >= 32 { self.fold::<S, 4>(simd, add) } else { self.fold::<S, 2>(simd, add) }
    }
}

impl WithSimd for Comparison<'_> {
    type Output = [[f32; BLOCK]; BLOCK];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        match self.metric.form() {
            Form::Product => self.sums(
                simd,
                #[inline(always)]
                |a, b, sum| simd.mul_add_e_f32s(a, b, sum),
            ),
            Form::Gaps | Form::Bits => self.sums(
                simd,
                #[inline(always)]
                |a, b, sum| add_gap(simd, sum, a, b),
            ),
            Form::Squares | Form::Angle => self.sums(
                simd,
                #[inline(always)]
                |a, b, sum| {
                    let gap = simd.sub_f32s(a, b);
                    simd.mul_add_e_f32s(gap, gap, sum)
                },
            ),
        }
    }
}
