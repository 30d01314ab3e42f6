//! Searching an index.

use warpnear_index::internal::Searcher;
use warpnear_index::tune::{TuneParams, Tuning};
use warpnear_index::{Index as _, Request};
use warpnear_search::internal::{Goal, Scan, Scratch, rename};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{Result, Vectors};

use crate::scope::{Scope, Selection};
use crate::{IdStorage, Index, SearchParams};

impl Index {
    /// Searches for [more](SearchParams::oversample) than `k` candidates, and returns the `k` whose original
    /// vectors are nearest, as [`Request::refine`] describes.
    pub fn search_and_refine<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        params: &SearchParams,
    ) -> Result<Neighbors> {
        self.as_dyn().search(queries.into(), k, &refining(originals.into(), params))
    }

    /// Like [`search_and_refine`](Self::search_and_refine), into the caller's memory on any device.
    pub fn search_and_refine_into<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        params: &SearchParams,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        self.as_dyn().search_into(queries.into(), &refining(originals.into(), params), out)
    }

    /// Measures searches of the sample `queries`, and finds the quickest that reaches a recall.
    ///
    /// The index's ids must be row numbers of `originals`, as for [`search_and_refine`](Self::search_and_refine).
    /// The true neighbours are found among those rows that the index still has.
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
}

fn refining<'a>(originals: Vectors<'a>, params: &SearchParams) -> Request<'a> {
    params.request().refine(originals).oversample(params.oversample)
}

pub(crate) struct ListSearch<'a> {
    pub index: &'a Index,
    pub scope: Scope,
}

impl Searcher for ListSearch<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        let Self { index: Index { model, lists, .. }, scope } = self;
        let held = held + model.rotated_row_bytes();
        match scope.to_copy() {
            Some(_) => (scratch.bytes / 8).checked_div(held).unwrap_or(usize::MAX),
            None => lists.most_queries(model, scope, scratch, [k, held]),
        }
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let (Self { index, scope }, mut rotated) = (self, None);
        let (model, lists) = (&index.model, &index.lists);
        let (scratch, queries) =
            (scratch.less(queries.rows() * model.rotated_row_bytes()), model.rotate(queries, &mut rotated)?);
        match scope.to_copy() {
            None => lists.search(model, scope, scratch, queries, goal.reborrow())?,
            Some(Selection { places, .. }) => {
                let (codes, ids) = (lists.codes(model, places)?, lists.ids(model, places)?);
                let decoded = lists.decode(model, places, &codes)?;
                let scan = Scan::new(decoded.as_ref().map_or(codes.vectors(), Vectors::from), model.metric());
                scan.run(scratch.less(places.len() * model.copied_row_bytes()), queries, goal.reborrow())?;
                rename(&mut goal.out, &ids)?;
            }
        }
        if index.id_storage() != IdStorage::Host {
            return Ok(());
        }
        let mut ids = goal.out.ids().to_vec()?;
        ids.iter_mut().filter(|place| **place != -1).for_each(|place| *place = index.host_id(*place));
        goal.out.write_ids(&ids)
    }
}
