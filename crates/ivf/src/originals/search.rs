//! Searching an index that keeps its originals.

use std::ops::Range;

use warpnear_core::internal::{Spare, try_collect};
use warpnear_index::internal::{AnySearcher, Searcher, Task, any_searcher, find_in_batches};
use warpnear_kernels::ivf::doubt::Bound;
use warpnear_refine::internal::{Doubt, Refinement, WIDENING, overlaps};
use warpnear_search::internal::{Goal, Scratch, redo, redone_bytes};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{Matrix, MatrixView, Result, Vectors};

use super::Kept;
use super::bound::with_margin;
use crate::Index;
use crate::lists::{Candidates, Naming};
use crate::recall::Probes;
use crate::scope::Scope;
use crate::search::ListSearch;

impl Kept {
    /// Writes the nearest of each query's `places`, which may be −1. All may be on any device.
    pub fn rank(
        &self,
        scratch: Scratch<'_>,
        (queries, places): (Vectors<'_>, MatrixView<'_, i64>),
        naming: Naming,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        let (Index { model, lists, .. }, device) = (&*self.rows, self.rows.device());
        let scratch = Scratch { device, ..scratch };
        let most = scratch.short(scratch.bytes / (queries.bytes().columns() + 32 * places.columns()));
        out.fill_on(device, queries.rows(), |mut out| {
            scratch.for_each_batch(queries, most, |batch, queries| {
                let mut copy = None;
                let places = places.slice_rows(batch.clone())?.on(device, &mut copy)?;
                lists.rank(model, queries, places, naming, out.slice(batch))
            })
        })
    }

    /// A search whose codes choose this many candidates for the originals to rank, and more where their errors
    /// call for that.
    pub fn searcher<'a>(
        &'a self,
        index: &'a Index,
        task: Task<'a>,
        probes: Probes,
        candidates: usize,
    ) -> Result<AnySearcher<'a>> {
        let (bound, doubt) = (index.error_bound(task, &probes), index.doubt(task));
        let candidates = match (bound, doubt) {
            (Some(_), _) => with_margin(candidates),
            (_, Some(_)) => Doubt::with_witnesses(candidates, task.k),
            _ => candidates.max(1),
        };
        if candidates < index.len() {
            let scope = Scope::new(index, Task { k: candidates, ..task }, &probes, Naming::Places)?;
            // RaBitQ cannot copy out the few rows that a filter allows, but the originals can.
            let leaves_copying =
                scope.to_copy().is_some() && bound.is_some() && self.rows.device() == index.device();
            if !leaves_copying {
                let codes = ListSearch { index, scope };
                return Ok(any_searcher(Refining {
                    codes,
                    kept: self,
                    task,
                    probes,
                    candidates,
                    bound,
                    doubt,
                }));
            }
        }
        let probes = if index.transforms().is_empty() { &probes } else { &Probes::Fixed(index.lists()) };
        let scope = Scope::new(&self.rows, task, probes, Naming::Ids)?;
        Ok(any_searcher(Direct(ListSearch { index: &self.rows, scope })))
    }
}

struct Refining<'a> {
    codes: ListSearch<'a>,
    kept: &'a Kept,
    task: Task<'a>,
    probes: Probes,
    candidates: usize,
    bound: Option<Bound>,
    doubt: Option<Doubt>,
}

impl Refining<'_> {
    /// Whether the host ranks one batch while a card searches for the next.
    fn overlaps(&self) -> bool {
        overlaps(self.codes.index.device(), self.kept.rows.device())
    }

    /// What is held for each query of a batch.
    fn candidate_bytes(&self) -> usize {
        let waiting = self.candidates * Neighbors::RESULT_BYTES + self.codes.index.model.rotated_row_bytes();
        self.candidates * Neighbors::RESULT_BYTES + if self.overlaps() { waiting } else { 0 }
    }

    /// Writes the results, and returns the queries that are left in doubt.
    fn rank(&self, scratch: Scratch<'_>, queries: Vectors<'_>, out: NeighborsMut<'_>) -> Result<Vec<u32>> {
        let (Index { model, lists, .. }, kept, held) = (self.codes.index, self.kept, self.candidate_bytes());
        let inner = |batch: Range<usize>| scratch.less(batch.len() * (held + model.rotated_row_bytes()));
        let choose = |batch: Range<usize>, queries: Vectors<'_>| {
            let (shape, mut copy) = ([batch.len(), self.candidates], None);
            let rotated = model.rotate(queries, &mut copy)?;
            let find =
                |out: NeighborsMut<'_>| self.codes.find_rotated(inner(batch), rotated, Goal::nearest(out));
            Ok((Neighbors::filled_by(scratch.device, shape, find)?, copy))
        };
        let rank = |batch, queries: Vectors<'_>, places: MatrixView<'_, i64>, out: NeighborsMut<'_>| {
            kept.rank(inner(batch), (queries, places), Naming::Ids, out)
        };
        let review = |(found, rotated): (Neighbors, Option<Matrix<f32>>), out: NeighborsMut<'_>| {
            let Some(((planes, bound), rotated)) = model.planes().zip(self.bound).zip(rotated) else {
                return Ok(Vec::new());
            };
            let candidates = Candidates { queries: (&rotated).into(), found: &found, planes, bound };
            let doubts = Spare::from(lists.doubts(model, candidates, out)?);
            try_collect((0..doubts.len()).filter(|&query| doubts[query] != 0))
        };
        // Otherwise the caller has cut the batch.
        let most = if self.overlaps() {
            self.codes.most_queries(scratch, self.candidates, held).min(self.codes.ample_queries())
        } else {
            usize::MAX
        };
        Refinement { scratch, holder: kept.rows.device(), queries, most, doubt: self.doubt }
            .run(out, choose, rank, review)
    }
}

impl Searcher for Refining<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        let most = self.codes.most_queries(scratch, self.candidates, held + self.candidate_bytes());
        // It takes several batches at once, to have them overlap.
        let several = scratch.bytes / 8 / (held + k * Neighbors::RESULT_BYTES).max(1) / most.max(1);
        most.saturating_mul(if self.overlaps() { several.max(1) } else { 1 })
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let doubted = self.rank(scratch, queries, goal.reborrow().out)?;
        let copied = doubted.len() * redone_bytes(queries, goal.out.k());
        redo(queries, &doubted, &mut goal.out, |queries, out| {
            let (ListSearch { index, scope }, task) = (&self.codes, Task { queries, ..self.task });
            let candidates = index.unless_dearer(task, scope.typical_probes, WIDENING * self.candidates);
            let wider = self.kept.searcher(index, task, self.probes.clone(), candidates)?;
            find_in_batches(&*wider, scratch.less(copied), queries, Goal::nearest(out))
        })
    }
}

/// Where every row would be a candidate, the originals are searched without the codes.
struct Direct<'a>(ListSearch<'a>);

impl Searcher for Direct<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        scratch.bytes / 8 / (held + k * Neighbors::RESULT_BYTES).max(1)
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        let device = self.0.index.device();
        goal.out.fill_on(device, queries.rows(), |out| {
            find_in_batches(&self.0, Scratch { device, ..scratch }, queries, Goal::nearest(out))
        })
    }
}
