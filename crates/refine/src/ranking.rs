//! Ranking rows that lie scattered in the host's memory.
//!
//! The time goes on waiting for memory. So a thread first finds the rows of several queries, and then asks for each well
//! before its turn, with no pause where one query ends.

use rayon::prelude::*;
use warpnear_core::internal::check_host_memory;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::cpu::{RowQuery, bits, distance_of, simd, widen};
use warpnear_tensor::{ElementType, Metric, Result, Vectors};

/// A thread takes queries with about this many candidates at a time.
const GROUP_ROWS: usize = 1024;

/// About this many bytes of rows are asked for ahead of their turn, and no more of one row.
const LEAD_BYTES: usize = 2048;

/// A candidate's tag, of which the lower wins a tie, and its bytes.
pub type Tagged<'a> = (u64, &'a [u8]);

/// The rows that queries are compared with.
pub trait Scattered: Sync {
    /// Appends a query's candidates, each once.
    fn gather<'a>(&'a self, query: usize, rows: &mut Vec<Tagged<'a>>);

    /// What ranks one, as in [`plain_key`]. `wide` has room for a row.
    fn key(&self, query: &RowQuery<'_>, row: Tagged<'_>, wide: &mut [f32]) -> f64;

    /// What the results call one.
    fn name(&self, query: usize, tag: u64) -> i64;
}

/// The key of a row that is stored as its elements.
#[inline]
pub fn plain_key(query: &RowQuery<'_>, element: ElementType, row: &[u8], wide: &mut [f32]) -> f64 {
    match query {
        RowQuery::Numbers(query) if element == ElementType::F32 => query.key(bytemuck::cast_slice(row)),
        RowQuery::Numbers(query) => {
            widen(element, row, wide);
            query.key(wide)
        }
        RowQuery::Bits(query) => bits::counting(
            #[inline(always)]
            || bits::distance(query, row).into(),
        ),
    }
}

/// One thread's.
#[derive(Default)]
struct Buffers<'a> {
    rows: Vec<Tagged<'a>>,
    /// Where each query's rows end.
    ends: Vec<usize>,
    keys: Vec<(f64, u64)>,
    query: Vec<f32>,
    wide: Vec<f32>,
}

/// Writes the nearest of each query's rows, of which there are at most `candidates`. All is in host memory.
pub fn rank_scattered(
    source: &impl Scattered,
    metric: Metric,
    queries: Vectors<'_>,
    candidates: usize,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (k, threads) = (out.k(), rayon::current_num_threads());
    let row_bytes = 2 * (size_of::<Tagged<'_>>() + size_of::<(f64, u64)>());
    check_host_memory(candidates.saturating_mul(row_bytes * threads.min(queries.rows())))?;
    let group = (GROUP_ROWS / candidates.max(1)).min(queries.rows() / (4 * threads)).max(1);
    let (ids, distances) = out.host();
    let groups = ids.par_chunks_mut(group * k).zip(distances.par_chunks_mut(group * k)).enumerate();
    groups.for_each_init(Buffers::default, |buffers, (number, (ids, distances))| {
        let (Buffers { rows, ends, keys, query, wide }, first) = (buffers, number * group);
        rows.clear();
        ends.clear();
        wide.resize(queries.dim(), 0.0);
        for query in first..first + ids.len() / k {
            source.gather(query, rows);
            ends.push(rows.len());
        }
        let lead = rows.first().map_or(0, |(_, row)| LEAD_BYTES.div_ceil(row.len().max(128)));
        rows.iter().take(lead).for_each(ask_for);
        let mut start = 0;
        for (own, (ids, distances)) in ids.chunks_mut(k).zip(distances.chunks_mut(k)).enumerate() {
            keys.clear();
            if let Some(query) = RowQuery::new(metric, queries, first + own, query) {
                for turn in start..ends[own] {
                    rows.get(turn + lead).into_iter().for_each(ask_for);
                    let key = source.key(&query, rows[turn], wide);
                    keys.extend((!key.is_nan()).then_some((key, rows[turn].0)));
                }
            }
            start = ends[own];
            keep_least(keys, k);
            ids.fill(-1);
            distances.fill(metric.padding());
            for ((id, distance), &(key, tag)) in ids.iter_mut().zip(distances).zip(&*keys) {
                (*id, *distance) = (source.name(first + own, tag), distance_of(metric, key));
            }
        }
    });
    Ok(())
}

#[inline]
fn ask_for(&(_, row): &Tagged<'_>) {
    let row = &row[..row.len().min(LEAD_BYTES)];
    simd::prefetch(row);
    // A row that starts within a cache line may end in one more.
    simd::prefetch(&row[row.len() - 1..]);
}

/// Leaves the least `k`, in order.
fn keep_least(keys: &mut Vec<(f64, u64)>, k: usize) {
    // One integer compares without a branch. Adding zero makes the two zeros equal.
    let order = |&(key, tag): &(f64, u64)| {
        let bits = (key + 0.0).to_bits();
        u128::from(bits ^ (((bits as i64 >> 63) as u64) | 1 << 63)) << 64 | u128::from(tag)
    };
    if keys.len() > k {
        keys.select_nth_unstable_by_key(k, order);
        keys.truncate(k);
    }
    keys.sort_unstable_by_key(order);
}
