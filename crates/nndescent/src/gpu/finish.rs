//! Exact distances on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::nndescent as kernels;
use warpnear_kernels::nndescent::results::Finish;
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::matrix::SEARCHERS;
use warpnear_tensor::internal::batches;
use warpnear_tensor::internal::gpu::{Request, Rooms, kernel_output, kernel_slice, scratch_bytes};
use warpnear_tensor::{NeighborsMut, Result, Vectors};

use crate::{Draft, GraphParams};

/// Measures each row's candidates exactly, and writes the best. Everything is on the card.
pub(crate) fn finish(
    rows: Vectors<'_>,
    draft: &Draft,
    params: &GraphParams<'_>,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (device, width) = (draft.candidates.device(), draft.candidates.columns());
    let request = Request {
        device,
        kernels: &SEARCHERS,
        source: kernel_slice(rows, 0),
        queries: rows,
        metric: params.metric,
        kept: width.min(out.k()),
        carried: Global::NULL,
        output: kernel_output(&mut out),
    };
    let threads = if width <= 64 { 64 } else { 128 };
    for batch in batches(rows.rows(), scratch_bytes(device) / Rooms::block_bytes(request.kept).max(8)) {
        let rooms = Rooms::new(device, request.kept, batch.len(), threads)?;
        let job = Finish {
            search: request.search(&rooms),
            candidates: draft.candidates.view().global(),
            width: width as u32,
            order: draft.order.as_ref().map_or(Global::NULL, Buffer::global),
            first: batch.start as u32,
            selves: params.include_self.into(),
        };
        let shape = Launch::new(batch.len(), threads).shared(rooms.room.shared_bytes());
        // SAFETY: the candidates and the output have a row for each row, and `rooms` is sized for this grid.
        unsafe { device.launch(&kernels::FINISH, shape, &job)? };
    }
    Ok(())
}
