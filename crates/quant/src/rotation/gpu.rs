//! Rotates rows on a card.

use warpnear_core::Result;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::quant::codecs::ROTATE;
use warpnear_kernels::quant::codecs::rotate::{Rotate, SHARED_BYTES, TILE_COLUMNS, TILE_ROWS};
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::{Matrix, Vectors};

pub(super) fn multiply(rows: Vectors, factor: &Buffer<f32>, product: &mut Matrix<f32>) -> Result<()> {
    let job = Rotate {
        rows: kernel_rows(rows),
        count: rows.rows() as u32,
        factor: factor.global().cast(),
        product: product.buffer().global(),
    };
    let blocks = rows.rows().div_ceil(TILE_ROWS as usize) * rows.dim().div_ceil(TILE_COLUMNS as usize);
    // SAFETY: the factor is padded to whole tiles, and the product has the rows' shape.
    unsafe { factor.device().launch(&ROTATE, Launch::new(blocks, TILE_ROWS).shared(SHARED_BYTES), &job) }
}
