//! One query's products with RaBitQ's levels, row by row as they lie.

use warpnear_kernels::quant::rabitq::Planes;
use warpnear_kernels::search::rows::Format;
use warpnear_search::internal::cpu::RowSums;

type Sum = unsafe fn(u32, &[u8], &[[i8; 32]], (&mut RowSums, usize));

/// What sums the codes of one shape.
#[derive(Clone, Copy)]
pub struct LevelSummer {
    planes: Planes,
    sum: Sum,
}

impl LevelSummer {
    /// It takes AVX2, and levels of which two products with bytes fit 16 bits.
    pub fn new(planes: Planes) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        let by_bits: &[Sum] = {
            use super::avx2::sum_levels as of;
            let all = &[of::<1> as Sum, of::<2>, of::<3>, of::<4>, of::<5>, of::<6>, of::<7>];
            if is_x86_feature_detected!("avx2") { all } else { &[] }
        };
        #[cfg(not(target_arch = "x86_64"))]
        let by_bits: &[Sum] = &[];
        by_bits.get(planes.bits as usize - 1).map(|&sum| Self { planes, sum })
    }

    /// Fills in the sums of the rows that have these `runs` of contiguous codes.
    pub fn sum<'a>(self, runs: impl Iterator<Item = &'a [u8]>, query: &[[i8; 32]], sums: &mut RowSums) {
        runs.fold(0, |first, codes| {
            // SAFETY: `new` has found the instructions.
            unsafe { (self.sum)(self.planes.dim, codes, query, (sums, first)) };
            first + codes.len() / self.planes.bytes() as usize
        });
    }
}
