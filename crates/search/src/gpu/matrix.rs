//! Exact search of a matrix, in batches of queries and chunks of rows that fit the scratch budget.

use std::ops::Range;

use warpnear_core::internal::{Buffer, check_interrupt};
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::bounds::Operand;
use warpnear_kernels::search::screen::deal::Deal;
use warpnear_kernels::search::source::Slice;
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::batches;

use super::doubt::{Load, group_of_bytes};
use super::kept::{Kept, segment_tiles};
use super::{
    Entries, Frame, Heaps, PackedRows, Pass, Sink, choose_group, kernel_slice, matrix_searchers,
    prepare_screen_of, worth_screening,
};
use crate::exact::scan::Scan;
use crate::scratch::Scratch;
use crate::{Metric, Result, Vectors};

const TILE: usize = TILE_ROWS as usize;

/// With this many queries in a batch, packing the rows again for each batch is a small part of the work.
const AMPLE_QUERIES: usize = 16_384;

/// Each chunk of rows brings about k more to measure. For a larger k than this, it is better to cut the queries.
const FEW_CARRIED: usize = 32;

/// A batch of this many keeps the tensor cores busy.
const ENOUGH_QUERIES: usize = 1_024;

/// A range search is planned for at least this many results a query, as a few may have far more than the rest.
const LEAST_GATHERED: usize = 1_024;

/// The results that a search is planned for, if it has room for `k`.
pub(super) fn planned_k(k: usize, is_range: bool) -> usize {
    if is_range { k.max(LEAST_GATHERED) } else { k }
}

/// How a search is cut up.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    /// The rows of an entry; none for the direct scan.
    group: Option<u32>,
    operand: Operand,
    batch_queries: usize,
    chunk_rows: usize,
    /// The tiles whose rows are dealt together, unless a chunk has fewer.
    segment_tiles: usize,
    /// The rows, if they are packed already.
    pub kept: Option<&'a Kept>,
}

/// What a query takes, but for its packed copy and its entries.
fn query_bytes(scratch: Scratch<'_>, base: Vectors<'_>, queries: Vectors<'_>, k: usize) -> usize {
    queries.staged_row_bytes(scratch.device) + 8 * k + Heaps::block_bytes(k.min(base.rows()))
}

fn group_for(base: Vectors<'_>, k: usize, [chunk, crowded]: [usize; 2], operand: Operand) -> u32 {
    match operand {
        Operand::Bytes => group_of_bytes(base, k, [chunk, crowded]),
        Operand::Halves | Operand::Bits => {
            choose_group(k.min(base.rows()), chunk, crowded, base.bytes().columns())
        }
    }
}

impl Plan<'_> {
    pub fn new(
        scratch: Scratch<'_>,
        Scan { base, .. }: Scan<'_>,
        queries: Vectors<'_>,
        k: usize,
        operand: Operand,
    ) -> Self {
        let (rows, count, Scratch { device, bytes: budget }) = (base.rows(), queries.rows(), scratch);
        let screens = worth_screening(device, count, rows, base.bytes().columns());
        let packed = if screens { PackedRows::row_bytes(PackedRows::halves(base.dim(), operand)) } else { 0 };
        let per_row = packed + base.staged_row_bytes(device);
        let group = screens.then(|| group_for(base, k, [rows.min(budget / 2 / per_row); 2], operand));
        let per_tile = group.map_or(0, Entries::tile_bytes);
        let per_query = packed + query_bytes(scratch, base, queries, k);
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
        Self { group, operand, batch_queries, chunk_rows: even * TILE, segment_tiles: 1 << 31, kept: None }
    }

    /// For rows that stay packed, unless a segment's entries leave room for too few queries.
    pub fn on_copy(
        scratch: Scratch<'_>,
        Scan { base, .. }: Scan<'_>,
        queries: Vectors<'_>,
        k: usize,
        operand: Operand,
    ) -> Option<Self> {
        let (tiles, segment_tiles) = (base.rows().div_ceil(TILE), segment_tiles(scratch.device, base.dim()));
        let group = group_for(base, k, [base.rows(), base.rows().min(segment_tiles * TILE)], operand);
        let (budget, per_tile) = (scratch.bytes / 4 * 3, Entries::tile_bytes(group));
        let per_query = PackedRows::row_bytes(PackedRows::halves(base.dim(), operand))
            + query_bytes(scratch, base, queries, k);
        let most = (budget / queries.rows().min(ENOUGH_QUERIES)).checked_sub(per_query)? / per_tile;
        let chunk_tiles = if most >= tiles { tiles } else { most - most % segment_tiles };
        let batch_queries = (budget / (per_query + chunk_tiles * per_tile)).min(queries.rows());
        let chunk_rows = chunk_tiles * TILE;
        (chunk_rows > 0).then_some(Self {
            group: Some(group),
            operand,
            batch_queries,
            chunk_rows,
            segment_tiles,
            kept: None,
        })
    }

    /// The same plan, with the copy that it is for.
    pub fn with(self, kept: Option<&Kept>) -> Plan<'_> {
        Plan { kept, ..self }
    }

    /// What is to be expected of bytes, if it screens on those.
    pub fn load<'b>(&self, base: Vectors<'b>, k: usize) -> Option<Load<'b>> {
        let crowded = base.rows().min(self.chunk_rows).min(self.segment_tiles * TILE);
        self.group.filter(|_| self.operand == Operand::Bytes).map(|group| Load {
            base,
            k: k.min(base.rows()),
            group,
            crowded,
        })
    }

    /// There is one even without rows, so that the output is padded.
    fn chunks(&self, rows: usize) -> Vec<Range<usize>> {
        let firsts = (0..rows.max(1)).step_by(self.chunk_rows);
        firsts.map(|first| first..rows.min(first + self.chunk_rows)).collect()
    }

    /// Queues the search. One on bytes has a `tally`, which gets the rows that were measured for each query.
    pub fn run(
        &self,
        scratch: Scratch<'_>,
        scan: Scan<'_>,
        queries: Vectors<'_>,
        sink: Sink<'_>,
        tally: Option<(Load<'_>, &Buffer<u32>)>,
    ) -> Result<()> {
        let (device, Scan { base, metric, .. }) = (scratch.device, scan);
        assert!(
            base.dim() == queries.dim() && tally.is_none_or(|(_, measured)| measured.len() == queries.rows())
        );
        let (output, allowed) = (sink.output(device, queries), scan.allowed_on(device)?);
        let (k, chunks) = (output.k as usize, self.chunks(base.rows()));
        if self.group.is_some() {
            prepare_screen_of(device, metric, self.operand, &[])?;
        }
        let carries = chunks.len() > 1 && !output.gathers();
        let carry = Buffer::<u64>::unwritten(device, if carries { self.batch_queries * k } else { 0 })?;
        let (mut row_staging, mut base_staging) = Default::default();
        // A lone chunk is copied and packed once for all batches.
        let base = if chunks.len() == 1 { base.on(device, &mut base_staging)? } else { base };
        let (mut frame, mut packed_rows) = (None, None);
        scratch.for_each_batch(queries, self.batch_queries, |batch, queries| {
            let mut packed_queries = None;
            for chunk in &chunks {
                check_interrupt()?;
                packed_rows.take_if(|_| chunks.len() > 1);
                let rows = base.slice_rows(chunk.clone())?.on(device, &mut row_staging)?;
                let deal = Deal::in_segments(rows.rows() as u32, self.segment_tiles as u32);
                let pass = Pass {
                    scratch,
                    kernels: matrix_searchers(metric),
                    source: Slice { allowed, deal, ..kernel_slice(rows, chunk.start) },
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
                let Some(group) = self.group else {
                    // SAFETY: the rows, the filter and the carry are live, and the sink has a row for each query.
                    unsafe { pass.scan(rows.rows())? };
                    continue;
                };
                let (frame, rows, within) = match self.kept {
                    Some(Kept { frame, rows }) => (frame, rows, chunk.clone()),
                    None => {
                        let in_bytes = self.operand == Operand::Bytes;
                        let frame = get_or_make(&mut frame, || {
                            Ok(Frame::new(device, rows, metric)?.in_bytes_if(in_bytes))
                        })?;
                        // SAFETY: as for the scan.
                        let pack = || unsafe { frame.pack_slice(pass.source) };
                        (frame, get_or_make(&mut packed_rows, pack)?, 0..chunk.len())
                    }
                };
                let packed_queries = get_or_make(&mut packed_queries, || frame.pack(queries))?;
                let entries = Entries::dense_within(packed_queries, 0..batch.len(), rows, within, group)?;
                // SAFETY: the entries are those of these queries and rows; the rest is as for the scan.
                unsafe {
                    match tally {
                        Some((load, measured)) => entries.attempt(
                            &pass,
                            load.patience(chunk.len()),
                            measured.global().offset(batch.start as u64),
                        )?,
                        None => entries.finish(&pass, Global::NULL, Global::NULL)?,
                    }
                }
            }
            Ok(())
        })
    }
}

/// Queues an exact search for at least one query, without a kept copy or bytes. The inputs may be anywhere.
pub fn search_matrix(
    scratch: Scratch<'_>,
    scan: Scan<'_>,
    queries: Vectors<'_>,
    sink: Sink<'_>,
) -> Result<()> {
    let output = sink.output(scratch.device, queries);
    let (k, operand) =
        (planned_k(output.k as usize, output.gathers()), PackedRows::usual_operand(scan.metric));
    Plan::new(scratch, scan, queries, k, operand).run(scratch, scan, queries, sink, None)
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
    let plan = Plan::new(scratch, Scan::new(base, metric), queries, output.k as usize, packed_base.operand);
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

fn get_or_make<T>(slot: &mut Option<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot {
        Some(value) => Ok(value),
        None => Ok(slot.insert(make()?)),
    }
}
