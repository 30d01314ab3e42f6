//! Searching an index.

use warpnear_refine::{RefineParams, refine_into};
use warpnear_tensor::internal::{RangeSearch, batches, rename};
use warpnear_tensor::{Error, Neighbors, NeighborsMut, RangeNeighbors, Result, Vectors, exact};

use crate::scope::{Scope, Selection};
use crate::{IdStorage, Index, SearchParams};

impl Index {
    /// Finds the `k` nearest rows of each query in the lists that it probes.
    ///
    /// The queries may be on any device and of any element type. Distances are those to the stored rows, as
    /// [`reconstruct`](Self::reconstruct) gives them. Without a filter, ties go to the nearer list, then to its
    /// earlier row.
    pub fn search<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        params: &SearchParams,
    ) -> Result<Neighbors> {
        let queries = queries.into();
        Neighbors::filled_by(self.device(), [queries.rows(), k], |out| self.search_into(queries, params, out))
    }

    /// Like [`search`](Self::search), into the caller's memory on any device. The shape of `out` gives `k`.
    pub fn search_into<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        params: &SearchParams,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        let queries = queries.into();
        queries.check_dim("queries", self.dim())?;
        let scope = Scope::new(self, params, out.k())?;
        out.fill_on(self.device(), queries.rows(), |out| self.find(queries, &scope, out))
    }

    /// Finds every row in the probed lists whose distance from a query is at most `radius`, or under `ip` at
    /// least that.
    ///
    /// The radius is in the metric's own units: under `l2` it is squared.
    pub fn range_search<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        radius: f32,
        params: &SearchParams,
    ) -> Result<RangeNeighbors> {
        let (queries, device) = (queries.into(), self.device());
        queries.check_dim("queries", self.dim())?;
        let mut scope = Scope::new(self, params, 1)?;
        scope.device = RangeSearch::searcher(device);
        let name = |id| if self.id_storage() == IdStorage::Host { self.host_id(id) } else { id };
        RangeSearch { device, metric: self.metric(), radius, name: &name }
            .run(queries, |queries, out| self.find_in_lists(queries, &scope, out))
    }

    /// Searches for [more](SearchParams::oversample) than `k` candidates, and returns the `k` whose original
    /// vectors are nearest, with their exact distances.
    ///
    /// The index's ids must be row numbers of `originals`, which may be on the device, in host memory or in a
    /// mapped file. They are not copied. A sample of them is compared with the index's rows, and other vectors are
    /// an error.
    pub fn search_and_refine<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        params: &SearchParams,
    ) -> Result<Neighbors> {
        let queries = queries.into();
        Neighbors::filled_by(self.device(), [queries.rows(), k], |out| {
            self.search_and_refine_into(originals, queries, params, out)
        })
    }

    /// Like [`search_and_refine`](Self::search_and_refine), into the caller's memory on any device.
    pub fn search_and_refine_into<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        params: &SearchParams,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        let (originals, queries, device) = (originals.into(), queries.into(), self.device());
        self.check_originals(originals)?;
        queries.check_dim("queries", self.dim())?;
        let candidates = params.candidates_for(out.k())?.clamp(1, self.len.max(1));
        let (scope, bytes) = (Scope::new(self, params, candidates)?, candidates * Neighbors::RESULT_BYTES);
        let exactly = RefineParams::new().metric(self.metric());
        out.fill_on(device, queries.rows(), |mut out| {
            batches(queries.rows(), scope.batch(bytes)).try_for_each(|batch| {
                let (queries, scope) = (queries.slice_rows(batch.clone())?, scope.less(batch.len() * bytes));
                let found = Neighbors::filled_by(device, [batch.len(), candidates], |out| {
                    self.find(queries, &scope, out)
                })?;
                refine_into(&scope.device, originals, queries, &found.ids, &exactly, out.slice(batch.clone()))
                    .map_err(|mut error| {
                        if let Error::NoSuchCandidate { query, .. } = &mut error {
                            *query += batch.start;
                        }
                        error
                    })
            })
        })
    }

    /// Writes results on the index's device. It may only queue the work.
    fn find(&self, queries: Vectors<'_>, scope: &Scope, mut out: NeighborsMut<'_>) -> Result<()> {
        if self.id_storage() != IdStorage::Host {
            return self.find_in_lists(queries, scope, out);
        }
        let (k, bytes) = (out.k(), out.k() * Neighbors::RESULT_BYTES);
        batches(queries.rows(), scope.batch(bytes)).try_for_each(|batch| {
            let (queries, scope) = (queries.slice_rows(batch.clone())?, scope.less(batch.len() * bytes));
            let found = Neighbors::filled_by(self.device(), [batch.len(), k], |out| {
                self.find_in_lists(queries, &scope, out)
            })?;
            let mut ids = found.ids.to_vec()?;
            ids.iter_mut().filter(|place| **place != -1).for_each(|place| *place = self.host_id(*place));
            out.slice(batch).write(&ids, &found.distances.to_vec()?)
        })
    }

    fn find_in_lists(&self, queries: Vectors<'_>, scope: &Scope, mut out: NeighborsMut<'_>) -> Result<()> {
        let model = &self.model;
        let search = |queries: Vectors<'_>, scope: &Scope, out: NeighborsMut<'_>| match scope
            .to_copy(queries.rows())
        {
            Some(selection) => self.find_in_copy(queries, scope, selection, out),
            None => self.lists.search(model, queries, scope, out),
        };
        if !model.changes_input() {
            return search(queries, scope, out);
        }
        let bytes = queries.staged_row_bytes(&model.device) + model.rotated_row_bytes();
        batches(queries.rows(), scope.batch(bytes)).try_for_each(|batch| {
            let mut rotated = None;
            let queries = model.rotate(queries.slice_rows(batch.clone())?, &mut rotated)?;
            search(queries, &scope.less(batch.len() * bytes), out.slice(batch))
        })
    }

    /// An exact search of a decoded copy of the selected rows.
    fn find_in_copy(
        &self,
        queries: Vectors<'_>,
        scope: &Scope,
        Selection { places, .. }: &Selection,
        mut out: NeighborsMut<'_>,
    ) -> Result<()> {
        let (model, lists) = (&self.model, &self.lists);
        let (codes, ids) = (lists.codes(model, places)?, lists.ids(model, places)?);
        let decoded = lists.decode(model, places, &codes)?;
        let rows = decoded.as_ref().map_or(codes.vectors(), Vectors::from);
        let device = scope.less(places.len() * model.copied_row_bytes()).device;
        let exactly = exact::SearchParams::new().metric(model.metric());
        exact::search_into(&device, rows, queries, &exactly, out.slice(0..queries.rows()))?;
        // SAFETY: the search has written the results, and each copied row has an id.
        unsafe { rename(out, &ids) }
    }
}
