//! Refinement on the CPU.

use warpnear_search::NeighborsMut;
use warpnear_search::internal::Scratch;
use warpnear_search::internal::cpu::RowQuery;
use warpnear_tensor::{ElementType, Error, MatrixView, Metric, Result, Value, Vectors};

use crate::candidates::{CandidateRows, Candidates};
use crate::ranking::{Scattered, Tagged, plain_keys, rank_scattered};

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
        let device = scratch.device;
        let staged_bytes = queries.staged_row_bytes(device) + candidates.columns() * size_of::<T>();
        let most = scratch.short(scratch.bytes / staged_bytes.max(1));
        scratch.for_each_batch(queries, most, |batch, queries| {
            let mut copy = None;
            let candidates = candidates.slice_rows(batch.clone())?.on(device, &mut copy)?;
            let numbered = Numbered { base, candidates, none };
            for query in 0..batch.len() {
                if let Some(candidate) = numbered.of(query).find(|&row| row as u64 >= base.rows() as u64) {
                    return Err(Error::no_such_candidate(batch.start + query, candidate, base.rows()));
                }
            }
            rank_scattered(&numbered, metric, queries, candidates.columns(), out.slice(batch))
        })
    }
}

/// Candidates that are row numbers, which are their tags too.
struct Numbered<'a, T> {
    base: Vectors<'a>,
    candidates: MatrixView<'a, T>,
    none: T,
}

impl<T: Value + Into<i64>> Numbered<'_, T> {
    fn of(&self, query: usize) -> impl Iterator<Item = i64> {
        let row = if self.candidates.columns() == 0 { &[] } else { self.candidates.host_row(query) };
        row.iter().filter(|&&candidate| candidate != self.none).map(|&candidate| candidate.into())
    }
}

impl<T: Value + Into<i64>> Scattered for Numbered<'_, T> {
    fn gather<'a>(&'a self, query: usize, rows: &mut Vec<Tagged<'a>>) {
        let (bytes, start) = (self.base.bytes(), rows.len());
        rows.extend(self.of(query).map(|row| (row as u64, bytes.host_row(row as usize))));
        if may_repeat(&rows[start..]) {
            let mut own = rows.split_off(start);
            own.sort_unstable_by_key(|&(row, _)| row);
            own.dedup_by_key(|&mut (row, _)| row);
            rows.append(&mut own);
        }
    }

    #[inline]
    fn keys<const N: usize>(
        &self,
        query: &RowQuery<'_>,
        rows: [Tagged<'_>; N],
        wide: &mut [f32],
    ) -> [f64; N] {
        plain_keys(query, self.base.element_type(), rows, wide)
    }

    fn is_of_bytes(&self) -> bool {
        matches!(self.base.element_type(), ElementType::U8 | ElementType::I8)
    }

    fn name(&self, _: usize, tag: u64) -> i64 {
        tag as i64
    }
}

/// False only if the tags all differ. An index's candidates do, and hashing shows that sooner than sorting.
fn may_repeat(rows: &[Tagged<'_>]) -> bool {
    let mut seen = [0u64; 256];
    rows.iter().any(|&(row, _)| {
        let slot = (row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 50) as usize;
        let was_seen = seen[slot / 64] >> (slot % 64) & 1 != 0;
        seen[slot / 64] |= 1 << (slot % 64);
        was_seen
    })
}
