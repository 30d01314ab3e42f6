//! Ranking rows that lie scattered in the host's memory.
//!
//! The time goes on waiting for memory. So a thread first finds the rows of several queries, and then asks for each well
//! before its turn, with no pause where one query ends.

use rayon::prelude::*;
use warpnear_core::internal::{Spare, check_host_memory};
use warpnear_search::NeighborsMut;
use warpnear_search::internal::cpu::{RowQuery, bits, distance_of, simd, widen};
use warpnear_tensor::{ElementType, Metric, Result, Vectors};

/// A thread takes queries with about this many candidates at a time.
const GROUP_ROWS: usize = 1024;

/// About this many bytes of rows are asked for ahead of their turn, and no more of one row.
const LEAD_BYTES: usize = 2048;

/// This many rows are measured at once, so that no sum waits for its own last step.
const SIDE_BY_SIDE: usize = 4;

/// Up to this many results are sorted by insertion.
const FEW_RESULTS: usize = 32;

/// A candidate's tag, of which the lower wins a tie, and its bytes.
pub type Tagged<'a> = (u64, &'a [u8]);

/// The rows that queries are compared with.
pub trait Scattered: Sync {
    /// Appends a query's candidates, each once.
    fn gather<'a>(&'a self, query: usize, rows: &mut Vec<Tagged<'a>>);

    /// What ranks each of these, as in [`plain_keys`]. `wide` has room for them all.
    fn keys<const N: usize>(&self, query: &RowQuery<'_>, rows: [Tagged<'_>; N], wide: &mut [f32])
    -> [f64; N];

    /// Whether each value is a byte. Such rows take longer to widen than to measure, so they go one by one, which spreads
    /// the requests to memory evenly.
    fn is_of_bytes(&self) -> bool {
        false
    }

    /// What the results call one.
    fn name(&self, query: usize, tag: u64) -> i64;
}

/// The keys of rows that are stored as their elements.
#[inline]
pub fn plain_keys<const N: usize>(
    query: &RowQuery<'_>,
    element: ElementType,
    rows: [Tagged<'_>; N],
    wide: &mut [f32],
) -> [f64; N] {
    match query {
        RowQuery::Numbers(query) if element == ElementType::F32 => {
            query.keys(rows.map(|(_, row)| bytemuck::cast_slice(row)))
        }
        RowQuery::Numbers(query) => {
            let dim = query.values().len();
            rows.iter()
                .zip(wide.chunks_exact_mut(dim))
                .for_each(|((_, row), wide)| widen(element, row, wide));
            query.keys(std::array::from_fn(|at| &wide[at * dim..][..dim]))
        }
        RowQuery::Bits(query) => bits::counting(
            #[inline(always)]
            || {
                let mut keys = [0.0; N];
                for (key, (_, row)) in keys.iter_mut().zip(rows) {
                    *key = bits::distance(query, row).into();
                }
                keys
            },
        ),
    }
}

/// One thread's.
struct Buffers<'a> {
    rows: Spare<Tagged<'a>>,
    /// Where each query's rows end.
    ends: Spare<usize>,
    keys: Spare<(f64, u64)>,
    query: Spare<f32>,
    wide: Spare<f32>,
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
    let new_buffers = || Buffers {
        rows: Spare::with_capacity((group * candidates).min(GROUP_ROWS)),
        ends: Spare::with_capacity(group),
        keys: Spare::with_capacity(candidates.min(GROUP_ROWS)),
        query: Spare::with_capacity(queries.dim()),
        wide: Spare::with_capacity(SIDE_BY_SIDE * queries.dim()),
    };
    groups.for_each_init(new_buffers, |buffers, (number, (ids, distances))| {
        let (Buffers { rows, ends, keys, query, wide }, first) = (buffers, number * group);
        rows.clear();
        ends.clear();
        wide.resize(SIDE_BY_SIDE * queries.dim(), 0.0);
        for query in first..first + ids.len() / k {
            source.gather(query, rows);
            ends.push(rows.len());
        }
        let lead =
            rows.first().map_or(0, |(_, row)| LEAD_BYTES.div_ceil(row.len().max(128)).max(SIDE_BY_SIDE));
        rows.iter().take(lead).for_each(ask_for);
        let mut start = 0;
        for (own, (ids, distances)) in ids.chunks_mut(k).zip(distances.chunks_mut(k)).enumerate() {
            keys.clear();
            if let Some(query) = RowQuery::new(metric, queries, first + own, query) {
                let (all, count) = (&rows[start..ends[own]], ends[own] - start);
                let (grouped, rest) =
                    all.split_at(if source.is_of_bytes() { 0 } else { count - count % SIDE_BY_SIDE });
                let mut upcoming = rows.iter().skip(start + lead);
                for &group in grouped.as_chunks::<SIDE_BY_SIDE>().0 {
                    upcoming.by_ref().take(SIDE_BY_SIDE).for_each(ask_for);
                    keys.extend(source.keys(&query, group, wide).into_iter().zip(group).filter_map(ranked));
                }
                for &row in rest {
                    upcoming.next().into_iter().for_each(ask_for);
                    keys.extend(ranked((source.keys(&query, [row], wide)[0], row)));
                }
            }
            start = ends[own];
            keep_least(keys, k);
            ids.fill(-1);
            distances.fill(metric.padding());
            for ((id, distance), &(key, tag)) in ids.iter_mut().zip(distances).zip(keys.iter()) {
                (*id, *distance) = (source.name(first + own, tag), distance_of(metric, key));
            }
        }
    });
    Ok(())
}

/// A row that is not finite has no rank.
#[inline]
fn ranked((key, (tag, _)): (f64, Tagged<'_>)) -> Option<(f64, u64)> {
    (!key.is_nan()).then_some((key, tag))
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
    // An index's candidates are nearly in order already, so few have to move.
    if k <= FEW_RESULTS {
        for turn in 1..keys.len() {
            let (key, mut place) = (keys[turn], turn.min(k));
            while place > 0 && key < keys[place - 1] {
                keys[place] = keys[place - 1];
                place -= 1;
            }
            keys[place] = key;
        }
        return keys.truncate(k);
    }
    let order = |a: &(f64, u64), b: &(f64, u64)| a.partial_cmp(b).expect("no key is NaN");
    if keys.len() > k {
        keys.select_nth_unstable_by(k, order);
        keys.truncate(k);
    }
    keys.sort_unstable_by(order);
}
