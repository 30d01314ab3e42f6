//! A search whose candidates are ranked by the caller's original vectors.

use std::ops::Range;

use warpnear_refine::internal::{Doubt, Refinement, WIDENING, overlaps, refine_within};
use warpnear_search::internal::{Goal, Scratch, redo, redone_bytes};
use warpnear_tensor::MatrixView;
use warpnear_tensor::internal::finished;

use crate::search::{Task, searcher};
use crate::{Error, Filters, Index, Neighbors, NeighborsMut, Result, Vectors};

/// How many candidates are ranked for each result, unless a recall needs more.
const OVERSAMPLE: usize = 4;

#[derive(Clone, Copy)]
struct Refined<'a> {
    index: &'a dyn Index,
    scratch: Scratch<'a>,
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
    let is_filtered = task.is_filtered() || filters.is_some();
    let doubt = task.doubt(index.metric()).filter(|_| is_filtered && index.is_lossy());
    let candidates = match task.candidates {
        Some(candidates) => candidates,
        None => index.candidates(task)?.max(OVERSAMPLE * task.k),
    };
    let candidates = if doubt.is_some() { Doubt::with_witnesses(candidates, task.k) } else { candidates };
    Refined { index, scratch: Scratch::of(index.device()), task, filters, originals, candidates, doubt }
        .run(out)
}

impl Refined<'_> {
    fn run(self, mut out: NeighborsMut<'_>) -> Result<()> {
        let doubted = self.rank(out.slice(0..out.queries()))?;
        let filters = self.filters.map(|filters| filters.of_some(&doubted)).transpose()?;
        let redone = redo(self.task.queries, &doubted, &mut out, |queries, out| {
            let (task, candidates) =
                (Task { queries, ..self.task }, self.candidates.saturating_mul(WIDENING));
            queries.device().synchronize()?;
            let scratch = self.scratch.less(queries.rows() * redone_bytes(queries, task.k));
            Refined { scratch, task, filters: filters.as_ref(), candidates, ..self }.run(out)
        });
        if doubted.is_empty() { redone } else { finished(out.device(), redone) }
    }

    /// Writes the results, and returns the queries that are left in doubt.
    fn rank(self, out: NeighborsMut<'_>) -> Result<Vec<u32>> {
        let Self { index, scratch, task, filters, originals, .. } = self;
        let (device, queries, k) =
            (index.device(), task.queries, self.candidates.clamp(1, index.len().max(1)));
        let searcher = searcher(index, Task { k, ..task }, filters)?;
        let (holder, metric) = (originals.device(), index.metric());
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
        let (doubt, mut doubted) = (self.doubt.filter(|_| k < index.len()), Vec::new());
        // What the host ranks goes straight to the caller.
        let target = if is_overlapped { out.device() } else { device };
        out.fill_on(target, queries.rows(), |out| {
            let ample = if is_overlapped { searcher.ample_queries() } else { usize::MAX };
            let refinement = Refinement {
                scratch,
                holder,
                queries,
                doubt,
                most: searcher.most_queries(scratch, k, held).min(ample),
            };
            finished(device, refinement.run(out, choose, rank, |_: (_, ()), _| Ok(Vec::new())))
                .map(|some| doubted = some)
        })?;
        Ok(doubted)
    }
}
