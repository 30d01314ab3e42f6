//! Refinement on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::refine::{REFINE, REFINE_BITS, Refine};
use warpnear_kernels::simt::Global;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::Scratch;
use warpnear_search::internal::gpu::{
    Heaps, Pass, kernel_output, kernel_slice, matrix_searchers, ranking_threads,
};
use warpnear_tensor::{Error, MAX_ROWS, MatrixView, Metric, Result, Value, Vectors};

use crate::Candidates;
use crate::candidates::CandidateRows;

/// `base` and `out` are on the device; the queries and candidates may be anywhere. There is at least one query
/// and `k` is not zero, but there may be no rows or no candidates.
pub(crate) fn refine(
    scratch: Scratch<'_>,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    candidates: Candidates<'_>,
    metric: Metric,
    out: NeighborsMut<'_>,
) -> Result<()> {
    match candidates.0 {
        CandidateRows::I64(candidates) => refine_typed(scratch, base, queries, candidates, metric, out, true),
        CandidateRows::U32(candidates) => refine_typed(scratch, base, queries, candidates, metric, out, true),
    }
}

/// Unless it `checks` the candidates, it does not wait.
pub(crate) fn refine_typed<T: Value + Into<i64>>(
    scratch: Scratch<'_>,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    candidates: MatrixView<'_, T>,
    metric: Metric,
    mut out: NeighborsMut<'_>,
    checks: bool,
) -> Result<()> {
    let (device, count) = (scratch.device, candidates.columns());
    assert!(base.device() == device && out.device() == device && base.dim() == queries.dim());
    assert!(candidates.rows() == queries.rows() && out.queries() == queries.rows());
    Error::check_range("the number of candidates for one query", count, 0..=MAX_ROWS)?;
    let (output, kept) = (kernel_output(&mut out), out.k().min(count));
    let staged = if candidates.device() == device { 0 } else { count * size_of::<T>() };
    let per_query = staged + queries.staged_row_bytes(device) + Heaps::block_bytes(kept);
    let threads = ranking_threads(device, queries.rows(), count, kept);
    let kernel = if metric.reads_bits() { &REFINE_BITS } else { &REFINE };
    scratch.for_each_batch(queries, scratch.bytes / per_query.max(8), |batch, queries| {
        let mut copy = None;
        let candidates = candidates.slice_rows(batch.clone())?.on(device, &mut copy)?;
        let first_fault =
            if checks { Buffer::<u64>::filled(device, 1, 0xff)? } else { Buffer::unwritten(device, 1)? };
        let heaps = Heaps::new(device, kept, batch.len(), threads)?;
        let (source, output) = (kernel_slice(base, 0), output.skip(batch.start));
        let pass = Pass {
            scratch,
            kernels: matrix_searchers(metric),
            source,
            queries,
            metric,
            kept,
            carried: Global::NULL,
            output,
        };
        let job = Refine {
            search: pass.search(&heaps),
            candidates: candidates.global().cast(),
            stride: (candidates.stride() * size_of::<T>()) as u64,
            count: count as u32,
            wide: size_of::<T>() == 8,
            first_fault: first_fault.global(),
        };
        let shape = Launch::new(batch.len(), threads).shared(heaps.heap.shared_bytes());
        // SAFETY: every matrix is on the card with a row for each block, and the kernel checks each candidate.
        unsafe { device.launch(kernel, shape, &job)? };
        let fault = if checks { first_fault.to_vec()?[0] } else { u64::MAX };
        if fault != u64::MAX {
            let (query, column) = ((fault >> 32) as usize, fault as u32 as usize);
            let candidate = candidates.slice_rows(query..query + 1)?.to_vec()?[column].into();
            return Err(Error::no_such_candidate(batch.start + query, candidate, base.rows()));
        }
        Ok(())
    })
}
