//! Searching an index that keeps its originals.

use std::rc::Rc;

use warpnear_core::internal::try_collect;
use warpnear_index::internal::{Searcher, Task, find_in_batches};
use warpnear_kernels::ivf::doubt::Bound;
use warpnear_search::internal::{Goal, Scratch, redo};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::Kept;
use super::bound::{WIDENING, with_margin};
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

    /// A search whose codes choose this many candidates for the originals to rank, and more where their error
    /// bound calls for that.
    pub fn searcher<'a>(
        &'a self,
        index: &'a Index,
        task: Task<'a>,
        probes: Rc<Probes>,
        candidates: usize,
    ) -> Result<Box<dyn Searcher + 'a>> {
        let bound = index.error_bound(task, &probes);
        let candidates = if bound.is_some() { with_margin(candidates) } else { candidates.max(1) };
        if candidates < index.len() {
            let scope = Scope::new(index, Task { k: candidates, ..task }, &probes, Naming::Places)?;
            // RaBitQ cannot copy out the few rows that a filter allows, but the originals can.
            let leaves_copying =
                scope.to_copy().is_some() && bound.is_some() && self.rows.device() == index.device();
            if !leaves_copying {
                let codes = ListSearch { index, scope };
                return Ok(Box::new(Refining { codes, kept: self, task, probes, candidates, bound }));
            }
        }
        let probes = if index.transforms().is_empty() { &*probes } else { &Probes::Fixed(index.lists()) };
        let scope = Scope::new(&self.rows, task, probes, Naming::Ids)?;
        Ok(Box::new(Direct(ListSearch { index: &self.rows, scope })))
    }
}

struct Refining<'a> {
    codes: ListSearch<'a>,
    kept: &'a Kept,
    task: Task<'a>,
    probes: Rc<Probes>,
    candidates: usize,
    bound: Option<Bound>,
}

impl Refining<'_> {
    /// Writes the results, and returns the queries that the error bound leaves in doubt.
    fn rank(
        &self,
        scratch: Scratch<'_>,
        queries: Vectors<'_>,
        mut out: NeighborsMut<'_>,
    ) -> Result<Vec<u32>> {
        let (Index { model, lists, .. }, count, mut copy) = (self.codes.index, queries.rows(), None);
        let inner =
            scratch.less(count * (self.candidates * Neighbors::RESULT_BYTES + model.rotated_row_bytes()));
        let rotated = model.rotate(queries, &mut copy)?;
        let find = |out: NeighborsMut<'_>| self.codes.find_rotated(inner, rotated, Goal::nearest(out));
        let found = Neighbors::filled_by(scratch.device, [count, self.candidates], find)?;
        self.kept.rank(inner, (queries, found.ids.view()), Naming::Ids, out.slice(0..count))?;
        let Some((planes, bound)) = model.planes().zip(self.bound) else { return Ok(Vec::new()) };
        let doubts =
            lists.doubts(model, Candidates { queries: rotated, found: &found, planes, bound }, out)?;
        try_collect((0..).zip(doubts).filter(|&(_, doubt)| doubt != 0).map(|(query, _)| query))
    }
}

impl Searcher for Refining<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, _: usize, held: usize) -> usize {
        self.codes.most_queries(scratch, self.candidates, held + self.candidates * Neighbors::RESULT_BYTES)
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let doubted = self.rank(scratch, queries, goal.reborrow().out)?;
        let copied = doubted.len() * (queries.bytes().columns() + goal.out.k() * Neighbors::RESULT_BYTES);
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
