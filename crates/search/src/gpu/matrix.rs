//! Exact search of a matrix, in batches of queries and chunks of rows that fit the scratch budget.

use std::ops::Range;
use std::sync::OnceLock;

use warpnear_core::internal::{Buffer, check_interrupt};
use warpnear_kernels::search::id_set::IdSet;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::deal::Deal;
use warpnear_kernels::search::source::Slice;
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::batches;

use super::{
    Entries, Frame, Heaps, PackedRows, Pass, Sink, choose_group, kernel_slice, matrix_searchers,
    prepare_screen, worth_screening,
};
use crate::exact::scan::Scan;
use crate::scratch::Scratch;
use crate::{Error, Metric, Result, Vectors};

const TILE: usize = TILE_ROWS as usize;

/// With this many queries in a batch, packing the rows again for each batch is a small part of the work.
const AMPLE_QUERIES: usize = 16_384;

/// Each chunk of rows brings about k more to measure. For a larger k than this, it is better to cut the queries.
const FEW_CARRIED: usize = 32;

/// A batch of this many keeps the tensor cores busy.
const ENOUGH_QUERIES: usize = 1_024;

/// A range search is planned for at least this many results a query, as a few may have far more than the rest.
const LEAST_GATHERED: usize = 1_024;

/// A chunk of rows that stays packed, in a frame of its own.
pub struct Segment {
    frame: Frame,
    rows: PackedRows,
}

impl Segment {
    /// A change has this much packed again, and each more segment is another pass for the queries.
    const BYTES: usize = 256 << 20;

    pub(crate) fn rows(dim: usize) -> usize {
        (Self::BYTES / PackedRows::row_bytes(dim)).next_multiple_of(TILE)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    /// Whether every segment is packed now. Without the memory for that, a search packs the rows in its scratch.
    fn pack_all(segments: &[OnceLock<Self>], scan: Scan<'_>, allowed: IdSet) -> Result<bool> {
        let (base, length) = (scan.base, Self::rows(scan.base.dim()));
        for (slot, first) in
            segments.iter().zip((0..).step_by(length)).filter(|(slot, _)| slot.get().is_none())
        {
            let chunk = first..base.rows().min(first + length);
            let rows = base.slice_rows(chunk.clone())?;
            let (frame, source) =
                (Frame::new(base.device(), rows, scan.metric)?, dealt(rows, first, allowed));
            // SAFETY: the rows and the filter are borrowed memory of the card.
            let rows = match unsafe { frame.pack_source(matrix_searchers(scan.metric).pack, source, chunk) } {
                Err(Error::OutOfMemory { .. }) => return Ok(false),
                rows => rows?,
            };
            // Other threads' streams will read it.
            base.device().synchronize()?;
            slot.get_or_init(|| Self { frame, rows });
        }
        Ok(true)
    }
}

/// How a search is cut up.
struct Plan {
    /// The rows of an entry; none for the direct scan.
    group: Option<u32>,
    batch_queries: usize,
    /// What each takes, but for its entries.
    query_bytes: usize,
    chunk_rows: usize,
}

impl Plan {
    fn new(
        scratch: Scratch<'_>,
        Scan { base, metric, .. }: Scan<'_>,
        queries: Vectors<'_>,
        k: usize,
    ) -> Self {
        let (rows, count, Scratch { device, bytes: budget }) = (base.rows(), queries.rows(), scratch);
        let row_bytes = base.bytes().columns();
        let screens = worth_screening(device, count, rows, row_bytes);
        let packed = if screens { PackedRows::row_bytes(PackedRows::halves(base.dim(), metric)) } else { 0 };
        let per_row = packed + base.staged_row_bytes(device);
        let group = screens.then(|| {
            let chunk = rows.min(budget / 2 / per_row);
            choose_group(k.min(rows), chunk, chunk, row_bytes)
        });
        let per_tile = group.map_or(0, Entries::tile_bytes);
        let per_query = packed + queries.staged_row_bytes(device) + 8 * k + Heaps::block_bytes(k.min(rows));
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
        let even = batches(rows.div_ceil(TILE), tiles).next().map_or(1, |tiles| tiles.len());
        Self { group, batch_queries, query_bytes: per_query, chunk_rows: even * TILE }
    }

    /// The same search of rows that stay packed, unless a segment's entries leave room for too few queries.
    fn for_segments(
        &self,
        scratch: Scratch<'_>,
        base: Vectors<'_>,
        queries: Vectors<'_>,
        k: usize,
    ) -> Option<Self> {
        let chunk_rows = Segment::rows(base.dim());
        let rows = chunk_rows.min(base.rows());
        let group = self.group.map(|_| choose_group(k.min(rows), rows, rows, base.bytes().columns()))?;
        let per_query = self.query_bytes + rows.div_ceil(TILE) * Entries::tile_bytes(group);
        let batch_queries = (scratch.bytes / 4 * 3 / per_query).min(queries.rows());
        let is_enough = batch_queries >= queries.rows().min(ENOUGH_QUERIES);
        is_enough.then_some(Self { group: Some(group), batch_queries, chunk_rows, ..*self })
    }

    /// There is one even without rows, so that the output is padded.
    fn chunks(&self, rows: usize) -> Vec<Range<usize>> {
        let firsts = (0..rows.max(1)).step_by(self.chunk_rows);
        firsts.map(|first| first..rows.min(first + self.chunk_rows)).collect()
    }
}

/// Queues an exact search for at least one query. The inputs may be anywhere.
pub fn search_matrix(
    scratch: Scratch<'_>,
    scan: Scan<'_>,
    queries: Vectors<'_>,
    sink: Sink<'_>,
) -> Result<()> {
    let (device, Scan { base, metric, .. }) = (scratch.device, scan);
    assert_eq!(base.dim(), queries.dim());
    let (output, allowed) =
        (sink.output(device, queries), scan.filter.map_or(Ok(IdSet::ALL), |filter| filter.on(device))?);
    let k = output.k as usize;
    let planned_k = if output.gathers() { k.max(LEAST_GATHERED) } else { k };
    let (mut plan, mut segments) = (Plan::new(scratch, scan, queries, planned_k), &[][..]);
    if plan.group.is_some() {
        prepare_screen(device, metric, &[])?;
    }
    if let Some(copy) = scan.packed
        && let Some(keeping) = plan.for_segments(scratch, base, queries, planned_k)
        && Segment::pack_all(&copy.segments, scan, allowed)?
    {
        (plan, segments) = (keeping, &copy.segments);
    }
    let chunks = plan.chunks(base.rows());
    let carries = chunks.len() > 1 && !output.gathers();
    let carry = Buffer::<u64>::unwritten(device, if carries { plan.batch_queries * k } else { 0 })?;
    let (mut row_staging, mut base_staging) = Default::default();
    // A lone chunk is copied and packed once for all batches.
    let base = if chunks.len() == 1 { base.on(device, &mut base_staging)? } else { base };
    let (mut frame, mut packed_rows) = (None, None);
    scratch.for_each_batch(queries, plan.batch_queries, |batch, queries| {
        let mut packed_queries = None;
        for (number, chunk) in chunks.iter().enumerate() {
            check_interrupt()?;
            packed_rows.take_if(|_| chunks.len() > 1);
            let rows = base.slice_rows(chunk.clone())?.on(device, &mut row_staging)?;
            let pass = Pass {
                scratch,
                kernels: matrix_searchers(metric),
                source: dealt(rows, chunk.start, allowed),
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
                // SAFETY: the rows, the filter and the carry are live, and the sink has a row for each query.
                unsafe { pass.scan(rows.rows())? };
                continue;
            };
            let (frame, rows) = match segments.get(number).and_then(OnceLock::get) {
                Some(Segment { frame, rows }) => {
                    packed_queries = None;
                    (frame, rows)
                }
                None => {
                    let frame = get_or_make(&mut frame, || Frame::new(device, rows, metric))?;
                    // SAFETY: as for the scan.
                    let pack = || unsafe { frame.pack_source(pass.kernels.pack, pass.source, chunk.clone()) };
                    (frame, get_or_make(&mut packed_rows, pack)?)
                }
            };
            let packed_queries = get_or_make(&mut packed_queries, || frame.pack(queries))?;
            // SAFETY: the entries are those of these queries and rows; the rest is as for the scan.
            unsafe {
                Entries::dense(packed_queries, 0..batch.len(), rows, group)?.finish(
                    &pass,
                    Global::NULL,
                    Global::NULL,
                )?
            };
        }
        Ok(())
    })
}

/// Like [`search_matrix`], for rows and queries that are on the card, and also packed: in one frame, whose metric
/// ranks rows as `metric` does.
pub fn search_packed(
    scratch: Scratch<'_>,
    (base, packed_base): (Vectors<'_>, &PackedRows),
    (queries, packed_queries): (Vectors<'_>, &PackedRows),
    metric: Metric,
    sink: Sink<'_>,
) -> Result<()> {
    let output = sink.output(scratch.device, queries);
    let plan = Plan::new(scratch, Scan::new(base, metric), queries, output.k as usize);
    let is_whole = plan.batch_queries == queries.rows() && plan.chunk_rows >= base.rows();
    let Some(group) = plan.group.filter(|_| is_whole) else {
        return search_matrix(scratch, Scan::new(base, metric), queries, sink);
    };
    assert!(packed_base.tiles() == base.rows().div_ceil(TILE) && base.dim() == queries.dim());
    let (source, kept) = (kernel_slice(base, 0), base.rows().min(output.k as usize));
    let kernels = matrix_searchers(metric);
    let pass = Pass { scratch, kernels, source, queries, metric, kept, carried: Global::NULL, output };
    let entries = Entries::dense(packed_queries, 0..queries.rows(), packed_base, group)?;
    // SAFETY: the entries are those of these queries and rows, and the sink has a row for each query.
    unsafe { entries.finish(&pass, Global::NULL, Global::NULL) }
}

/// A chunk of rows that starts at `first`, to be packed with its neighbours apart.
fn dealt(rows: Vectors<'_>, first: usize, allowed: IdSet) -> Slice {
    Slice { allowed, deal: Deal::of(rows.rows() as u32), ..kernel_slice(rows, first) }
}

fn get_or_make<T>(slot: &mut Option<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot {
        Some(value) => Ok(value),
        None => Ok(slot.insert(make()?)),
    }
}
