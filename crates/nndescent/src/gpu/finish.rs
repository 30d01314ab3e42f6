//! Exact distances on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::nndescent as kernels;
use warpnear_kernels::nndescent::results::Finish;
use warpnear_kernels::simt::Global;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::Scratch;
use warpnear_search::internal::gpu::{Heaps, Pass, kernel_output, kernel_slice, matrix_searchers};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Result, Vectors};

use crate::{Draft, GraphParams};

/// Measures each row's candidates exactly, and writes the best. Everything is on the card.
pub(crate) fn finish(
    rows: Vectors<'_>,
    draft: &Draft,
    params: &GraphParams<'_>,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (device, width) = (draft.candidates.device(), draft.candidates.columns());
    let pass = Pass {
        scratch: Scratch::of(device),
        kernels: matrix_searchers(params.metric),
        source: kernel_slice(rows, 0),
        queries: rows,
        metric: params.metric,
        kept: width.min(out.k()),
        carried: Global::NULL,
        output: kernel_output(&mut out),
    };
    let kernel = if params.metric.reads_bits() { &kernels::FINISH_BITS } else { &kernels::FINISH };
    let threads = if width <= 64 { 64 } else { 128 };
    for batch in batches(rows.rows(), pass.scratch.bytes / Heaps::block_bytes(pass.kept).max(8)) {
        let heaps = Heaps::new(device, pass.kept, batch.len(), threads)?;
        let job = Finish {
            search: pass.search(&heaps),
            candidates: draft.candidates.view().global(),
            width: width as u32,
            order: draft.order.as_ref().map_or(Global::NULL, Buffer::global),
            first: batch.start as u32,
            selves: params.include_self.into(),
        };
        let shape = Launch::new(batch.len(), threads).shared(heaps.heap.shared_bytes());
        // SAFETY: the candidates and the output have a row for each row, and `heaps` is sized for this grid.
        unsafe { device.launch(kernel, shape, &job)? };
    }
    Ok(())
}
