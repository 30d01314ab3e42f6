//! Loops over `f32` slices, in the widest instructions that the processor has.

use std::sync::LazyLock;

use pulp::{Arch, Simd, WithSimd};

static ARCH: LazyLock<Arch> = LazyLock::new(Arch::new);

/// Runs `work`, which must be inlined, with the processor's vector instructions open to the compiler.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    ARCH.dispatch(work)
}

/// `sum + |a − b|`. pulp's own `abs_f32s` is not always inlined, and is then twenty times as slow.
#[inline(always)]
pub fn add_gap<S: Simd>(simd: S, sum: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
    let gap = simd.and_u32s(bytemuck::cast(simd.sub_f32s(a, b)), simd.splat_u32s(!0 >> 1));
    simd.add_f32s(sum, bytemuck::cast(gap))
}

/// One term of a sum over two vectors. It is zero where both are.
trait Term: Copy {
    fn add<S: Simd>(self, simd: S, sum: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s;
}

#[derive(Clone, Copy)]
struct Product;

impl Term for Product {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, sum: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(a, b, sum)
    }
}

/// (a − scale · b)², with one rounding in the difference.
#[derive(Clone, Copy)]
struct SquaredGap(f32);

impl Term for SquaredGap {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, sum: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
        let gap = simd.mul_add_e_f32s(simd.splat_f32s(-self.0), b, a);
        simd.mul_add_e_f32s(gap, gap, sum)
    }
}

#[derive(Clone, Copy)]
struct AbsoluteGap;

impl Term for AbsoluteGap {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, sum: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
        add_gap(simd, sum, a, b)
    }
}

/// The sums of one vector with each of `N`. Each is the same for any `N`.
struct Sums<'a, T, const N: usize>(T, &'a [f32], [&'a [f32]; N]);

impl<T: Term, const N: usize> WithSimd for Sums<'_, T, N> {
    type Output = [f32; N];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> [f32; N] {
        let Self(term, a, others) = self;
        assert!(others.iter().all(|b| b.len() == a.len()));
        let (a, a_tail) = S::as_simd_f32s(a);
        let (a_fours, a_rest) = a.as_chunks::<4>();
        let (mut all, mut totals) = ([[simd.splat_f32s(0.0); 4]; N], [0.0; N]);
        for (index, a) in a_fours.iter().enumerate() {
            for (sums, b) in all.iter_mut().zip(others) {
                let b = &S::as_simd_f32s(b).0.as_chunks::<4>().0[index];
                for lane in 0..4 {
                    sums[lane] = term.add(simd, sums[lane], a[lane], b[lane]);
                }
            }
        }
        for ((total, mut sums), b) in totals.iter_mut().zip(all).zip(others) {
            let (b, b_tail) = S::as_simd_f32s(b);
            for (&a, &b) in a_rest.iter().zip(b.as_chunks::<4>().1) {
                sums[0] = term.add(simd, sums[0], a, b);
            }
            if !a_tail.is_empty() {
                sums[1] =
                    term.add(simd, sums[1], simd.partial_load_f32s(a_tail), simd.partial_load_f32s(b_tail));
            }
            *total = simd.reduce_sum_f32s(
                simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3])),
            );
        }
        totals
    }
}

/// Σ a·b in `f32`.
#[inline]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    ARCH.dispatch(Sums(Product, a, [b]))[0]
}

/// A sum in `f64`, where no term of finite `f32` values overflows or vanishes.
#[inline(always)]
fn wide_sum(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    const LANES: usize = 32;
    assert_eq!(a.len(), b.len());
    vectorized(
        #[inline(always)]
        || {
            let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
            let mut sums = [0.0; LANES];
            for (a, b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    sums[lane] += term(a[lane].into(), b[lane].into());
                }
            }
            let quarter: [f64; 8] = std::array::from_fn(|lane| {
                (sums[lane] + sums[lane + 8]) + (sums[lane + 16] + sums[lane + 24])
            });
            let tail = a_tail.iter().zip(b_tail).map(|(&a, &b)| term(a.into(), b.into()));
            quarter.into_iter().chain(tail).sum()
        },
    )
}

/// `sum` if it is well clear of overflow and underflow, else what `wide` gives.
#[inline(always)]
fn or_wide(sum: f32, wide: impl FnOnce() -> f64) -> f64 {
    if (1e-30..1e37).contains(&sum) { sum.into() } else { wide() }
}

/// Σ a·b in `f64`, since its terms may cancel. It is finite exactly when both vectors are.
pub fn wide_dot(a: &[f32], b: &[f32]) -> f64 {
    wide_sum(a, b, |a, b| a * b)
}

/// Σ a², at any scale. It is finite exactly when the vector is.
#[inline]
pub fn squared_norm(a: &[f32]) -> f64 {
    or_wide(dot(a, a), || wide_dot(a, a))
}

/// Σ (a − scale · b)², at any scale. It is finite exactly when the inputs are.
#[inline]
pub fn squared_distance(a: &[f32], scale: f64, b: &[f32]) -> f64 {
    squared_distances(a, scale, [b])[0]
}

/// The [`squared_distance`] to each of several vectors, which are read side by side.
#[inline]
pub fn squared_distances<const N: usize>(a: &[f32], scale: f64, others: [&[f32]; N]) -> [f64; N] {
    let narrow = scale as f32;
    let sums =
        if narrow.is_normal() { ARCH.dispatch(Sums(SquaredGap(narrow), a, others)) } else { [f32::NAN; N] };
    std::array::from_fn(|at| {
        or_wide(sums[at], || wide_sum(a, others[at], |a, b| (a - scale * b) * (a - scale * b)))
    })
}

/// Σ |a − b|, at any scale. It is finite exactly when both vectors are.
#[inline]
pub fn absolute_distance(a: &[f32], b: &[f32]) -> f64 {
    match ARCH.dispatch(Sums(AbsoluteGap, a, [b]))[0] {
        sum if sum.is_finite() => sum.into(),
        _ => wide_sum(a, b, |a, b| (a - b).abs()),
    }
}

/// In its low 22 bits, the whole number nearest to a value that fits those. Unlike a cast, it is vectorised.
#[inline(always)]
pub fn rounded(value: f32) -> u32 {
    (value + (3 << 22) as f32).to_bits()
}

/// Whether no value is NaN or infinite.
pub fn is_finite(values: &[f32]) -> bool {
    vectorized(
        #[inline(always)]
        || values.iter().fold(true, |all, value| all & value.is_finite()),
    )
}

/// Scales a finite vector to unit length. Returns false, and leaves it alone, if it is zero or not finite.
pub fn normalize(values: &mut [f32]) -> bool {
    let scale = squared_norm(values).sqrt().recip();
    let possible = scale.is_finite() && scale > 0.0;
    if possible {
        vectorized(
            #[inline(always)]
            || values.iter_mut().for_each(|value| *value = (f64::from(*value) * scale) as f32),
        );
    }
    possible
}

/// Asks for the cache lines of `bytes` ahead of their use.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    prefetch_at(bytes.as_ptr(), bytes.len());
}

/// Asks for as much memory as `row` takes, a little further on, where the next rows of a matrix are.
#[inline]
pub fn read_ahead<T>(row: &[T]) {
    const LEAD_BYTES: usize = 4096;
    prefetch_at(row.as_ptr().cast::<u8>().wrapping_add(LEAD_BYTES), size_of_val(row));
}

#[inline(always)]
pub(super) fn prefetch_at(start: *const u8, bytes: usize) {
    const LINE: usize = 64;
    let (mut line, end) = (start.map_addr(|address| address / LINE * LINE), start.wrapping_add(bytes));
    while line < end {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE, and a prefetch of any address affects only speed.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch of any address affects only speed.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
        line = line.wrapping_add(LINE);
    }
}
