//! Sampling on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::quant::kmeans;
use warpnear_kernels::search::transfer::Transfer;
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::{Result, Vectors};

use super::Sample;

/// Queues a copy of row `sample.row(pick, rows.rows())` to place `pick` of `to`, for each pick, without gaps.
pub(super) fn gather(sample: Sample, rows: Vectors<'_>, to: &mut Buffer<u32>) -> Result<()> {
    let (from, bytes) = (kernel_rows(rows), rows.bytes().columns());
    assert!(sample.count * bytes <= to.bytes() && sample.count <= rows.rows());
    // The last word may be only partly a row's.
    to.fill_range(to.len().saturating_sub(1)..to.len(), 0)?;
    let transfer = Transfer::new(bytes as u32, bytes as u32, from.start.address() | from.stride);
    let job = kmeans::Sample {
        transfer,
        rows: from,
        to: to.global().cast(),
        seed: sample.seed,
        count: rows.rows() as u32,
        picks: sample.count as u32,
    };
    // SAFETY: every pick is one of `rows`, and `to` has room for them all.
    unsafe {
        rows.device().launch(
            &kmeans::SAMPLE,
            Launch::covering(sample.count * transfer.lanes() as usize),
            &job,
        )
    }
}
