//! Which instructions multiply bytes on x86-64.

use super::{ByteQueries, ByteRows, Rounding, Side, amx, avx2, vnni};

/// Proof that the processor has a set of instructions.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    /// AVX-512 VNNI; otherwise AVX2 with FMA.
    is_wide: bool,
    /// Whether many queries go to AMX, where there is any.
    tries_tiles: bool,
}

impl Unit {
    pub fn detect() -> Option<Self> {
        let is_wide = is_x86_feature_detected!("avx512vnni");
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"))
            .then_some(Self { is_wide, tries_tiles: is_wide })
    }

    #[cfg(test)]
    pub(super) fn all() -> Vec<Self> {
        Self::detect()
            .into_iter()
            .flat_map(|best| {
                [Self { is_wide: false, tries_tiles: false }, Self { tries_tiles: false, ..best }, best]
            })
            .collect()
    }

    /// How queries are rounded.
    pub(super) fn query_side(self) -> Side {
        if self.is_wide { vnni::QUERY_SIDE } else { avx2::QUERY_SIDE }
    }

    /// Appends the bytes of `values` to `out`.
    pub(super) fn round(self, values: &[f32], side: Side, out: &mut Vec<[u32; 4]>) -> Rounding {
        // SAFETY: the processor has the instructions.
        unsafe { if self.is_wide { vnni::round(values, side, out) } else { avx2::round(values, side, out) } }
    }

    /// Fills `bounds` with a row for each query and a column for each of `rows`.
    pub(in crate::cpu) fn multiply(
        self,
        queries: &ByteQueries,
        rows: &ByteRows,
        dim: usize,
        bounds: &mut [f32],
    ) {
        assert_eq!(bounds.len(), queries.roundings.len() * rows.count);
        let multiply = match self.is_wide {
            true if self.tries_tiles && amx::suits(queries, dim) && amx::is_usable() => amx::multiply_all,
            true => vnni::multiply_all,
            false => avx2::multiply_all,
        };
        // SAFETY: the processor has the instructions.
        unsafe { multiply(queries, rows, dim, bounds) }
    }
}
