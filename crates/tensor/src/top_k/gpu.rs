//! Top-k on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Device, Result};
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::TOP_K;
use warpnear_kernels::tensor::id_set::IdSet;
use warpnear_kernels::tensor::matrix::MERGE;
use warpnear_kernels::tensor::output::Output;
use warpnear_kernels::tensor::rows::Rows;
use warpnear_kernels::tensor::scan::Scan;
use warpnear_kernels::tensor::search::Search;
use warpnear_kernels::tensor::source::Slice;
use warpnear_kernels::tensor::top_k::{TopK, order};

use crate::gpu::{Rooms, kernel_output, multiprocessors, scratch_bytes};
use crate::vectors::batches;
use crate::{MatrixView, NeighborsMut};

const THREADS: u32 = 256;

/// There is at least one row and `k` is not zero; there may be no columns. `out` is on `device`.
pub(super) fn select(
    device: &Device,
    scores: MatrixView<'_, f32>,
    largest: bool,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (output, kept) = (kernel_output(&mut out), out.k().min(scores.columns()));
    // A few long rows are shared out, to keep the card busy.
    let shares =
        (4 * multiprocessors(device) / scores.rows()).min(scores.columns() / (4096 + 8 * kept)).max(1);
    let staged = if scores.device() == device { 0 } else { 4 * scores.columns() };
    let per_row = staged + (shares + 1) * (Rooms::block_bytes(kept) + 8 * kept);
    for batch in batches(scores.rows(), scratch_bytes(device) / per_row.max(8)) {
        let (mut copy, rows) = (None, batch.len());
        let scores = scores.slice_rows(batch.clone())?.on(device, &mut copy)?;
        let rooms = Rooms::new(device, kept, rows * shares, THREADS)?;
        let partial = Buffer::<u64>::unwritten(device, if shares > 1 { rows * shares * kept } else { 0 })?;
        let (room, output) = (rooms.room, output.skip(batch.start));
        let job = TopK {
            scores: scores.global(),
            stride: scores.stride() as u64,
            columns: scores.columns() as u32,
            shares: shares as u32,
            largest,
            room,
            output: if shares > 1 { Output { keys: partial.global(), ..Output::of(room.k) } } else { output },
        };
        let shape = |blocks| Launch::new(blocks, THREADS).shared(room.shared_bytes());
        // SAFETY: the scores are on the card, and there is a room and an output row for each block.
        unsafe { device.launch(&TOP_K, shape(rows * shares), &job)? };
        if shares > 1 {
            let unread = Rows::floats(Global::NULL, 0);
            let source = Slice { rows: unread, first: 0, count: 0, allowed: IdSet::ALL };
            let search = Search {
                source,
                queries: unread,
                metric: order(largest),
                room,
                carried: Global::NULL,
                output,
            };
            let job = Scan {
                search,
                queries: rows as u32,
                shares: job.shares,
                share_k: room.k,
                partial: partial.global(),
            };
            // SAFETY: a merge reads only the partial keys, which are written.
            unsafe { device.launch(&MERGE, shape(rows), &job)? };
        }
    }
    Ok(())
}
