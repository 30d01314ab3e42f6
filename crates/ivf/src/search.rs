//! Searching an index.

use warpnear_index::Index as _;
use warpnear_index::internal::{AnySearcher, Searcher, Task, any_searcher};
use warpnear_index::tune::{TuneParams, Tuning};
use warpnear_search::internal::{Goal, Scan, Scratch, redo, rename};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{Result, Vectors};

use crate::lists::Naming;
use crate::recall::Plan;
use crate::scope::Scope;
use crate::selection::Selection;
use crate::{IdStorage, Index, SearchParams};

/// With half this many visits to each list, and half this many queries, a card takes no longer for each query than in a
/// larger batch.
const AMPLE_VISITS: usize = 80;
const AMPLE_QUERIES: usize = 16_384;

impl Index {
    /// Searches for [more](SearchParams::oversample) than `k` candidates, and returns the `k` whose original
    /// vectors are nearest, as [`Request::refine`](warpnear_index::Request::refine) describes.
    pub fn search_and_refine<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        params: &SearchParams,
    ) -> Result<Neighbors> {
        self.as_dyn().search(queries.into(), k, &params.request().refine(originals))
    }

    /// Like [`search_and_refine`](Self::search_and_refine), into the caller's memory on any device.
    pub fn search_and_refine_into<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        params: &SearchParams,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        self.as_dyn().search_into(queries.into(), &params.request().refine(originals), out)
    }

    /// Measures searches of the sample `queries`, and finds the quickest that reaches a recall.
    ///
    /// The index's ids must be row numbers of `originals`, as for [`search_and_refine`](Self::search_and_refine).
    /// The true neighbours are found among those rows that the index still has. [`Index::tune`](warpnear_index::Index::tune)
    /// says what the index remembers, and needs no originals.
    pub fn tune<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        params: &TuneParams,
    ) -> Result<Tuning<SearchParams>> {
        Ok(self.as_dyn().tune(Some(originals.into()), queries.into(), params)?.with(
            |probes, oversample, filter| {
                let params = SearchParams { filter, ..SearchParams::new().probes(probes) };
                oversample.into_iter().fold(params, SearchParams::oversample)
            },
        ))
    }

    pub(crate) fn planned<'a>(
        &'a self,
        task: Task<'a>,
        (probes, candidates): Plan,
    ) -> Result<AnySearcher<'a>> {
        Ok(match &self.originals {
            Some(kept) => kept.searcher(self, task, probes, candidates)?,
            None => {
                any_searcher(ListSearch { index: self, scope: Scope::new(self, task, &probes, Naming::Ids)? })
            }
        })
    }
}

pub(crate) struct ListSearch<'a> {
    pub index: &'a Index,
    pub scope: Scope,
}

impl Searcher for ListSearch<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        let Self { index: Index { model, lists, .. }, scope } = self;
        // A query that is redone is copied, and so are its results.
        let redone =
            scope.far.as_ref().map_or(0, |_| model.dim() * size_of::<f32>() + k * Neighbors::RESULT_BYTES);
        let held = held + model.rotated_row_bytes() + redone;
        let most = |scope: &Scope| match self.to_copy(scope) {
            Some(_) => (scratch.bytes / 8).checked_div(held).unwrap_or(usize::MAX),
            None => lists.most_queries(model, scope, scratch, [k, held]),
        };
        scope.far.as_deref().map_or(usize::MAX, most).min(most(scope))
    }

    fn ample_queries(&self) -> usize {
        (AMPLE_VISITS * self.index.lists() / self.scope.typical_probes.max(1)).max(AMPLE_QUERIES)
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        let (model, mut rotated) = (&self.index.model, None);
        let scratch = scratch.less(queries.rows() * model.rotated_row_bytes());
        self.find_rotated(scratch, model.rotate(queries, &mut rotated)?, goal)
    }
}

impl ListSearch<'_> {
    /// [`find`](Searcher::find), for queries in the space of the centroids.
    pub fn find_rotated(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let (Self { index, scope }, model) = (self, &self.index.model);
        match scope.far.as_deref() {
            None => self.scan(scope, scratch, queries, goal.reborrow())?,
            Some(far) => {
                let chosen = scope.far_queries(model, scratch, queries)?;
                if chosen.len() == queries.rows() || !goal.is_nearest() {
                    self.scan(far, scratch, queries, goal.reborrow())?;
                } else {
                    self.scan(scope, scratch, queries, goal.reborrow())?;
                    redo(queries, &chosen, &mut goal.out, |queries, out| {
                        self.scan(far, scratch, queries, Goal::nearest(out))
                    })?;
                }
            }
        }
        if index.id_storage() != IdStorage::Host || scope.naming == Naming::Places {
            return Ok(());
        }
        let mut ids = goal.out.ids().to_vec()?;
        ids.iter_mut().filter(|place| **place != -1).for_each(|place| *place = index.host_id(*place));
        goal.out.write_ids(&ids)
    }

    /// Decoded rows lack RaBitQ's corrections, so its codes are read where they are.
    fn to_copy<'s>(&self, scope: &'s Scope) -> Option<&'s Selection> {
        scope.to_copy().filter(|_| self.index.model.planes().is_none())
    }

    fn scan(
        &self,
        scope: &Scope,
        scratch: Scratch<'_>,
        queries: Vectors<'_>,
        mut goal: Goal<'_>,
    ) -> Result<()> {
        let Index { model, lists, .. } = self.index;
        let Some(Selection { places, .. }) = self.to_copy(scope) else {
            return lists.search(model, scope, scratch, queries, goal);
        };
        let ids = (scope.naming == Naming::Ids).then(|| lists.ids(model, places)).transpose()?;
        let scratch = scratch.less(places.len() * model.copied_row_bytes());
        Scan::new(self.index.copies(places)?.vectors(), model.metric()).run(
            scratch,
            queries,
            goal.reborrow(),
        )?;
        rename(&mut goal.out, ids.as_ref().unwrap_or(places))
    }
}
