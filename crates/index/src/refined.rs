//! A search whose candidates are ranked by the caller's original vectors.

use std::ops::Range;

use warpnear_core::internal::try_extend;
use warpnear_refine::internal::{Doubt, Refinement, WIDENING, overlaps, refine_within};
use warpnear_search::internal::{Goal, Scratch, redo};
use warpnear_tensor::MatrixView;
use warpnear_tensor::internal::finished;

use crate::search::{Effort, Task, searcher};
use crate::{Error, Filters, Index, Neighbors, NeighborsMut, Result, Vectors};

/// How many candidates are ranked for each result, unless a recall needs more.
const OVERSAMPLE: usize = 4;

#[derive(Clone, Copy)]
struct Refined<'a> {
    index: &'a dyn Index,
    task: Task<'a>,
    filters: Option<&'a Filters>,
    originals: Vectors<'a>,
    candidates: usize,
    doubt: Option<Doubt>,
}

pub(crate) fn nearest(
    index: &dyn Index,
    (task, filters): (Task<'_>, Option<&Filters>),
    originals: Vectors<'_>,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let task = Task { originals: Some(originals), ..task };
    let is_doubtful = (task.filter.is_some() || filters.is_some())
        && index.is_lossy()
        && task.candidates.is_none()
        && !matches!(task.effort, Effort::Fixed(_));
    let doubt = is_doubtful.then(|| Doubt { metric: index.metric(), recall: task.effort.recall() });
    let candidates = match task.candidates {
        Some(candidates) => candidates,
        None => index.candidates(task)?.max(OVERSAMPLE * task.k),
    };
    let candidates = if is_doubtful { Doubt::with_witnesses(candidates, task.k) } else { candidates };
    Refined { index, task, filters, originals, candidates, doubt }.run(out)
}

impl Refined<'_> {
    fn run(self, mut out: NeighborsMut<'_>) -> Result<()> {
        let doubted = self.rank(out.slice(0..out.queries()))?;
        let filters = self.filters.map(|filters| filters.of_some(&doubted)).transpose()?;
        let redone = redo(self.task.queries, &doubted, &mut out, |queries, out| {
            let (task, candidates) =
                (Task { queries, ..self.task }, self.candidates.saturating_mul(WIDENING));
            queries.device().synchronize()?;
            Refined { task, filters: filters.as_ref(), candidates, ..self }.run(out)
        });
        if doubted.is_empty() { redone } else { finished(out.device(), redone) }
    }

    /// Writes the results, and returns the queries that are left in doubt.
    fn rank(self, out: NeighborsMut<'_>) -> Result<Vec<u32>> {
        let Self { index, task, filters, originals, .. } = self;
        let (device, queries, k) =
            (index.device(), task.queries, self.candidates.clamp(1, index.len().max(1)));
        let searcher = searcher(index, Task { k, ..task }, filters)?;
        let (scratch, holder, metric) = (Scratch::of(device), originals.device(), index.metric());
        let is_overlapped = overlaps(device, holder);
        let held =
            queries.staged_row_bytes(device) + (1 + usize::from(is_overlapped)) * k * Neighbors::RESULT_BYTES;
        let choose = |batch: Range<usize>, queries: Vectors<'_>| {
            let scratch = scratch.less(batch.len() * held);
            let find = |out: NeighborsMut<'_>| {
                searcher.find_batch(scratch, batch.clone(), queries, Goal::nearest(out))
            };
            Neighbors::filled_by(device, [batch.len(), k], find).map(|found| (found, ()))
        };
        let rank =
            |batch: Range<usize>, queries: Vectors<'_>, found: MatrixView<'_, i64>, out: NeighborsMut<'_>| {
                let scratch = scratch.less(batch.len() * held);
                let mut refined = refine_within(scratch, originals, queries, found.into(), metric, out);
                if let Err(Error::NoSuchCandidate { query, .. }) = &mut refined {
                    *query += batch.start;
                }
                refined
            };
        let mut doubted = Vec::new();
        let review = |batch: Range<usize>, (found, ()): (Neighbors, ()), out: NeighborsMut<'_>| {
            let Some(doubt) = self.doubt.filter(|_| k < index.len()) else { return Ok(()) };
            let own = queries.slice_rows(batch.clone())?;
            let rank = |ids: MatrixView<'_, i64>, out: NeighborsMut<'_>| rank(batch.clone(), own, ids, out);
            let some = doubt.queries(found.ids.view(), &out, rank)?;
            try_extend(&mut doubted, some.into_iter().map(|query| (batch.start + query) as u32))
        };
        // What the host ranks goes straight to the caller.
        let target = if is_overlapped { out.device() } else { device };
        out.fill_on(target, queries.rows(), |out| {
            let ample = if is_overlapped { searcher.ample_queries() } else { usize::MAX };
            let refinement = Refinement {
                scratch,
                holder,
                queries,
                most: searcher.most_queries(scratch, k, held).min(ample),
            };
            finished(device, refinement.run(out, choose, rank, review))
        })?;
        Ok(doubted)
    }
}
