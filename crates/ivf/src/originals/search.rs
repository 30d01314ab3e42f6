//! Searching an index that keeps its originals.

use warpnear_index::internal::{Searcher, Task, find_in_batches};
use warpnear_search::internal::{Goal, Scratch};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::Kept;
use crate::Index;
use crate::lists::Naming;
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

    /// A search whose codes choose this many candidates for the originals to rank.
    pub fn searcher<'a>(
        &'a self,
        index: &'a Index,
        task: Task<'a>,
        probes: &Probes,
        candidates: usize,
    ) -> Result<Box<dyn Searcher + 'a>> {
        if candidates < index.len() {
            let candidates = candidates.max(1);
            let scope = Scope::new(index, Task { k: candidates, ..task }, probes, Naming::Places)?;
            return Ok(Box::new(Refining { codes: ListSearch { index, scope }, kept: self, candidates }));
        }
        let probes = if index.transforms().is_empty() { probes } else { &Probes::Fixed(index.lists()) };
        let scope = Scope::new(&self.rows, task, probes, Naming::Ids)?;
        Ok(Box::new(Direct(ListSearch { index: &self.rows, scope })))
    }
}

struct Refining<'a> {
    codes: ListSearch<'a>,
    kept: &'a Kept,
    candidates: usize,
}

impl Searcher for Refining<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, _: usize, held: usize) -> usize {
        self.codes.most_queries(scratch, self.candidates, held + self.candidates * Neighbors::RESULT_BYTES)
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        let inner = scratch.less(queries.rows() * self.candidates * Neighbors::RESULT_BYTES);
        let find = |out: NeighborsMut<'_>| self.codes.find(inner, queries, Goal::nearest(out));
        let found = Neighbors::filled_by(scratch.device, [queries.rows(), self.candidates], find)?;
        self.kept.rank(inner, (queries, found.ids.view()), Naming::Ids, goal.out)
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
