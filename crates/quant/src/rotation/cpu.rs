//! Rotates rows on the CPU. A matrix-product library would sum in an order that depends on the batch's shape.

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;
use warpnear_core::internal::Spare;
use warpnear_tensor::Vectors;

use crate::batch::Batch;

/// With two SIMD vectors of columns, these rows' sums fill most of AVX2's registers.
const GROUP_ROWS: usize = 6;
const TILE_ROWS: usize = 16 * GROUP_ROWS;

pub(super) fn multiply(rows: Vectors, factor: &[f32], product: &mut [f32]) {
    let (batch, dim) = (Batch::new(rows), rows.dim());
    product.par_chunks_mut(TILE_ROWS * dim).enumerate().for_each_init(
        || Spare::with_capacity(GROUP_ROWS * dim),
        |rows, (tile, product)| {
            rows.resize(product.len().next_multiple_of(GROUP_ROWS * dim), 0.0);
            for (row, values) in rows[..product.len()].chunks_mut(dim).enumerate() {
                batch.prepare(tile * TILE_ROWS + row, values);
            }
            Arch::new().dispatch(Tile { dim, rows, factor, product });
        },
    );
}

struct Tile<'a> {
    dim: usize,
    /// Padded to whole groups.
    rows: &'a [f32],
    factor: &'a [f32],
    product: &'a mut [f32],
}

impl WithSimd for Tile<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { dim, rows, factor, product } = self;
        let panel_columns = 2 * size_of::<S::f32s>() / size_of::<f32>();
        let mut panel = Spare::filled([simd.splat_f32s(0.0); 2], dim);
        for first in (0..dim).step_by(panel_columns) {
            for (to, from) in panel.iter_mut().zip(factor.chunks_exact(factor.len() / dim)) {
                bytemuck::cast_slice_mut(to).copy_from_slice(&from[first..][..panel_columns]);
            }
            for (group, product) in rows.chunks(GROUP_ROWS * dim).zip(product.chunks_mut(GROUP_ROWS * dim)) {
                let group: [&[f32]; GROUP_ROWS] = std::array::from_fn(|row| &group[row * dim..][..dim]);
                let mut sums = [[simd.splat_f32s(0.0); 2]; GROUP_ROWS];
                for (column, factors) in panel.iter().enumerate() {
                    for (sums, row) in sums.iter_mut().zip(group) {
                        for (sum, &factor) in sums.iter_mut().zip(factors) {
                            *sum = simd.mul_add_f32s(simd.splat_f32s(row[column]), factor, *sum);
                        }
                    }
                }
                let columns = panel_columns.min(dim - first);
                for (row, sums) in product.chunks_mut(dim).zip(sums) {
                    row[first..][..columns].copy_from_slice(&bytemuck::cast_slice(&sums)[..columns]);
                }
            }
        }
    }
}
