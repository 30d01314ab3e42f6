//! Exact search of a matrix, in batches of queries and chunks of rows that fit the scratch budget.

use std::ops::Range;

use warpnear_core::internal::{Buffer, check_interrupt};
use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::filter::TILE_ROWS;
use warpnear_kernels::tensor::id_set::IdSet;
use warpnear_kernels::tensor::matrix::SEARCHERS;
use warpnear_kernels::tensor::output::Output;
use warpnear_kernels::tensor::source::Slice;

use super::{
    Entries, Frame, PackedRows, Request, Rooms, choose_group, kernel_slice, prepare_filter, scratch_bytes,
    worth_filtering,
};
use crate::Vectors;
use crate::vectors::batches;

const TILE: usize = TILE_ROWS as usize;

/// With this many queries in a batch, packing the rows again for each batch is a small part of the work.
const AMPLE_QUERIES: usize = 16_384;

/// Each chunk of rows brings about k more to measure. For a larger k than this, it is better to cut the queries.
const FEW_CARRIED: usize = 32;

/// A batch of this many keeps the tensor cores busy.
const ENOUGH_QUERIES: usize = 1_024;

/// A range search is planned for at least this many results a query, as a few may have far more than the rest.
const LEAST_GATHERED: usize = 1_024;

/// How a search is cut up.
struct Plan {
    /// The rows of an entry; none for the direct scan.
    group: Option<u32>,
    batch_queries: usize,
    chunk_rows: usize,
}

impl Plan {
    fn new(device: &Device, base: Vectors<'_>, queries: Vectors<'_>, k: usize) -> Self {
        let (rows, count, budget) = (base.rows(), queries.rows(), scratch_bytes(device));
        let row_bytes = base.bytes().columns();
        let filters = worth_filtering(device, count, rows, row_bytes);
        let packed = if filters { PackedRows::row_bytes(base.dim()) } else { 0 };
        let per_row = packed + base.staged_row_bytes(device);
        let group = filters.then(|| {
            let chunk = rows.min(budget / 2 / per_row);
            choose_group(k.min(rows), chunk, chunk, row_bytes)
        });
        let per_tile = group.map_or(0, Entries::tile_bytes);
        let per_query = packed + queries.staged_row_bytes(device) + 8 * k + Rooms::block_bytes(k.min(rows));
        let in_one_chunk = budget / 2 / (per_query + rows.div_ceil(TILE) * per_tile);
        let most = (budget / 4 / (per_query + per_tile)).min(AMPLE_QUERIES).max(in_one_chunk);
        let beside_all_rows = (budget - budget / 8).saturating_sub(rows.next_multiple_of(TILE) * per_row)
            / (per_query + rows.div_ceil(TILE) * per_tile);
        let most = if k > FEW_CARRIED && beside_all_rows >= ENOUGH_QUERIES {
            beside_all_rows.min(most)
        } else {
            most
        };
        let batch_queries = most.clamp(1, count);
        let left = (budget - budget / 8).saturating_sub(batch_queries * per_query);
        let tiles = left / (TILE * per_row + batch_queries * per_tile).max(1);
        Self { group, batch_queries, chunk_rows: tiles.clamp(1, rows.div_ceil(TILE).max(1)) * TILE }
    }

    /// There is one even without rows, so that the output is padded.
    fn chunks(&self, rows: usize) -> Vec<Range<usize>> {
        let tiles = batches(rows.div_ceil(TILE).max(1), self.chunk_rows / TILE);
        tiles.map(|tiles| tiles.start * TILE..rows.min(tiles.end * TILE)).collect()
    }
}

/// Queues an exact search for at least one query. The inputs may be anywhere.
///
/// # Safety
///
/// `output` must be memory of `device`, with a row for each query.
pub unsafe fn search_matrix(
    device: &Device,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    metric: Metric,
    output: Output,
) -> Result<()> {
    // SAFETY: the caller vouches for the output.
    unsafe { search_allowed(device, base, IdSet::ALL, queries, metric, output) }
}

/// Like [`search_matrix`], among the rows whose numbers are `allowed`.
///
/// # Safety
///
/// As for that, and `allowed` must be live memory of `device`.
pub unsafe fn search_allowed(
    device: &Device,
    base: Vectors<'_>,
    allowed: IdSet,
    queries: Vectors<'_>,
    metric: Metric,
    output: Output,
) -> Result<()> {
    let k = output.k as usize;
    let plan = Plan::new(device, base, queries, if output.gathers() { k.max(LEAST_GATHERED) } else { k });
    if plan.group.is_some() {
        prepare_filter(device, metric, &[])?;
    }
    let chunks = plan.chunks(base.rows());
    let carries = chunks.len() > 1 && !output.gathers();
    let carry = Buffer::<u64>::unwritten(device, if carries { plan.batch_queries * k } else { 0 })?;
    let (mut query_staging, mut row_staging, mut base_staging) = Default::default();
    // A lone chunk is copied and packed once for all batches.
    let base = if chunks.len() == 1 { base.on(device, &mut base_staging)? } else { base };
    let (mut frame, mut packed_rows) = (None, None);
    for batch in batches(queries.rows(), plan.batch_queries) {
        let queries = queries.slice_rows(batch.clone())?.on(device, &mut query_staging)?;
        let mut packed_queries = None;
        for chunk in &chunks {
            check_interrupt()?;
            packed_rows.take_if(|_| chunks.len() > 1);
            let rows = base.slice_rows(chunk.clone())?.on(device, &mut row_staging)?;
            let request = Request {
                device,
                kernels: &SEARCHERS,
                source: Slice { allowed, ..kernel_slice(rows, chunk.start) },
                queries,
                metric,
                kept: k.min(base.rows()),
                carried: if carries && chunk.start > 0 { carry.global() } else { Global::NULL },
                output: match chunk.end == base.rows() {
                    true => output.skip(batch.start),
                    false if output.gathers() => Output { ids: Global::NULL, ..output.skip(batch.start) },
                    false => Output { keys: carry.global(), ..Output::of(output.k) },
                },
            };
            let Some(group) = plan.group else {
                // SAFETY: the rows and the carry are live, and the caller vouches for the output.
                unsafe { request.scan(rows.rows())? };
                continue;
            };
            let frame = get_or_make(&mut frame, || Frame::new(device, rows, metric))?;
            let packed_queries = get_or_make(&mut packed_queries, || frame.pack(queries))?.starting_at(0);
            // SAFETY: both sides are packed in one frame; the rest is as for the scan.
            unsafe {
                let pack = || frame.pack_source(SEARCHERS.pack, request.source, chunk.clone());
                let entries =
                    Entries::dense(packed_queries, batch.len(), get_or_make(&mut packed_rows, pack)?, group)?;
                entries.finish(&request, Global::NULL, Global::NULL)?;
            }
        }
    }
    Ok(())
}

/// Like [`search_matrix`], for rows and queries that are on the card, and also packed.
///
/// # Safety
///
/// As for that, and both must be packed in one frame, whose metric ranks rows as `metric` does.
pub unsafe fn search_packed(
    device: &Device,
    (base, packed_base): (Vectors<'_>, &PackedRows),
    (queries, packed_queries): (Vectors<'_>, &PackedRows),
    metric: Metric,
    output: Output,
) -> Result<()> {
    let plan = Plan::new(device, base, queries, output.k as usize);
    let is_whole = plan.batch_queries == queries.rows() && plan.chunk_rows >= base.rows();
    let (source, kept) = (kernel_slice(base, 0), base.rows().min(output.k as usize));
    let request =
        Request { device, kernels: &SEARCHERS, source, queries, metric, kept, carried: Global::NULL, output };
    // SAFETY: the caller vouches for the frame and the output.
    unsafe {
        match plan.group.filter(|_| is_whole) {
            Some(group) => Entries::dense(packed_queries.starting_at(0), queries.rows(), packed_base, group)?
                .finish(&request, Global::NULL, Global::NULL),
            None => search_matrix(device, base, queries, metric, output),
        }
    }
}

fn get_or_make<T>(slot: &mut Option<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot {
        Some(value) => Ok(value),
        None => Ok(slot.insert(make()?)),
    }
}
