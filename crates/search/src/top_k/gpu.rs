//! Top-k on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Device, Result};
use warpnear_kernels::search::TOP_K;
use warpnear_kernels::search::id_set::IdSet;
use warpnear_kernels::search::job::Search;
use warpnear_kernels::search::matrix::MERGE;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::rows::Rows;
use warpnear_kernels::search::scan::Scan;
use warpnear_kernels::search::screen::deal::Deal;
use warpnear_kernels::search::source::Slice;
use warpnear_kernels::search::top_k::{TopK, order};
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::batches;

use crate::gpu::{Heaps, kernel_output, multiprocessors};
use crate::scratch::Scratch;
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
    let per_row = staged + (shares + 1) * (Heaps::block_bytes(kept) + 8 * kept);
    for batch in batches(scores.rows(), Scratch::of(device).bytes / per_row.max(8)) {
        let (mut copy, rows) = (None, batch.len());
        let scores = scores.slice_rows(batch.clone())?.on(device, &mut copy)?;
        let heaps = Heaps::new(device, kept, rows * shares, THREADS)?;
        let partial = Buffer::<u64>::unwritten(device, if shares > 1 { rows * shares * kept } else { 0 })?;
        let (heap, output) = (heaps.heap, output.skip(batch.start));
        let job = TopK {
            scores: scores.global(),
            stride: scores.stride() as u64,
            columns: scores.columns() as u32,
            shares: shares as u32,
            largest,
            heap,
            output: if shares > 1 { Output { keys: partial.global(), ..Output::of(heap.k) } } else { output },
        };
        let shape = |blocks| Launch::new(blocks, THREADS).shared(heap.shared_bytes());
        // SAFETY: the scores are on the card, and there is a heap and an output row for each block.
        unsafe { device.launch(&TOP_K, shape(rows * shares), &job)? };
        if shares > 1 {
            let unread = Rows::floats(Global::NULL, 0);
            let source =
                Slice { rows: unread, first: 0, count: 0, allowed: IdSet::ALL, deal: Deal::IN_ORDER };
            let search = Search {
                source,
                queries: unread,
                metric: order(largest),
                heap,
                carried: Global::NULL,
                output,
            };
            let job = Scan {
                search,
                queries: rows as u32,
                shares: job.shares,
                share_k: heap.k,
                partial: partial.global(),
            };
            // SAFETY: a merge reads only the partial keys, which are written.
            unsafe { device.launch(&MERGE, shape(rows), &job)? };
        }
    }
    Ok(())
}
