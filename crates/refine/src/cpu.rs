//! Refinement on the CPU.

use rayon::prelude::*;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::Scratch;
use warpnear_search::internal::cpu::{Best, RowQuery, distance_of, simd};
use warpnear_tensor::{Error, MatrixView, Metric, Result, Value, Vectors};

use crate::candidates::{CandidateRows, Candidates};

/// About this many bytes of rows are asked for ahead of their turn.
const PREFETCH_BYTES: usize = 2048;

pub(crate) fn refine(
    scratch: Scratch<'_>,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    candidates: Candidates<'_>,
    metric: Metric,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let job = Job { scratch, base, queries, metric };
    match candidates.0 {
        CandidateRows::I64(view) => job.run(view, -1, out),
        CandidateRows::U32(view) => job.run(view, u32::MAX, out),
    }
}

struct Job<'a> {
    scratch: Scratch<'a>,
    base: Vectors<'a>,
    queries: Vectors<'a>,
    metric: Metric,
}

impl Job<'_> {
    fn run<T: Value + Into<i64>>(
        &self,
        candidates: MatrixView<'_, T>,
        none: T,
        mut out: NeighborsMut<'_>,
    ) -> Result<()> {
        let Self { scratch, base, queries, metric } = *self;
        let (device, k) = (scratch.device, out.k());
        let staged_bytes = queries.staged_row_bytes(device) + candidates.columns() * size_of::<T>();
        scratch.for_each_batch(
            queries,
            scratch.short(scratch.bytes / staged_bytes.max(1)),
            |batch, queries| {
                let mut copy = None;
                let candidates = candidates.slice_rows(batch.clone())?.on(device, &mut copy)?;
                let named = |query| {
                    let row = if candidates.columns() == 0 { &[] } else { candidates.host_row(query) };
                    row.iter().filter(move |&&candidate| candidate != none).map(|&candidate| candidate.into())
                };
                for query in 0..batch.len() {
                    if let Some(candidate) = named(query).find(|&row: &i64| row as u64 >= base.rows() as u64)
                    {
                        return Err(Error::no_such_candidate(batch.start + query, candidate, base.rows()));
                    }
                }
                Best::check_memory(candidates.columns())?;
                let mut out = out.slice(batch);
                let (ids, distances) = out.host();
                ids.par_chunks_mut(k).zip(distances.par_chunks_mut(k)).enumerate().for_each_init(
                    <(Vec<u32>, Vec<f32>, Vec<f32>)>::default,
                    |(rows, query_buffer, row_buffer), (query, result)| {
                        rows.clear();
                        rows.extend(named(query).map(|row| row as u32));
                        rows.sort_unstable();
                        rows.dedup();
                        let mut best = Best::new(k);
                        if let Some(query) = RowQuery::new(metric, queries, query, query_buffer) {
                            offer_rows(base, rows, query, row_buffer, &mut best);
                        }
                        best.write(result, |row| row as i64, |key| distance_of(metric, key));
                    },
                );
                Ok(())
            },
        )
    }
}

fn offer_rows(base: Vectors<'_>, rows: &[u32], query: RowQuery<'_>, buffer: &mut Vec<f32>, best: &mut Best) {
    let bytes = base.bytes();
    let mut upcoming = rows.iter().map(|&row| bytes.host_row(row as usize));
    let mut prefetch = |count| {
        upcoming.by_ref().take(count).for_each(|row| simd::prefetch(&row[..row.len().min(PREFETCH_BYTES)]));
    };
    prefetch(PREFETCH_BYTES.div_ceil(bytes.columns()));
    for &row in rows {
        prefetch(1);
        best.offer(query.key(base, row as usize, buffer), row.into());
    }
}
