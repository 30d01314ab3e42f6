//! Searching an index.

use warpnear_refine::{RefineParams, refine_into};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Error, Neighbors, NeighborsMut, Result, Vectors};

use crate::ids::locate;
use crate::{IdStorage, Index, SearchParams};

/// The bytes of an id and its distance.
const RESULT_BYTES: usize = size_of::<i64>() + size_of::<f32>();

impl Index {
    /// Finds the `k` nearest rows of each query in the lists that it probes.
    ///
    /// The queries may be on any device and of any element type. Distances are those to the stored rows, as
    /// [`reconstruct`](Self::reconstruct) gives them. Ties go to the nearer list, then to its earlier row.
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
        let (queries, probes) = (queries.into(), params.probes_among(self.lists())?);
        queries.check_dim("queries", self.dim())?;
        out.fill_on(self.device(), queries.rows(), |out| self.find(queries, probes, out))
    }

    /// Searches for [more](SearchParams::oversample) than `k` candidates, and returns the `k` whose original
    /// vectors are nearest, with their exact distances.
    ///
    /// The index's ids must be row numbers of `originals`, which may be on the device, in host memory or in a
    /// mapped file. They are not copied.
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
        originals.check_dim("original vectors", self.dim())?;
        queries.check_dim("queries", self.dim())?;
        if self.id_storage() == IdStorage::None {
            return Err(Error::InvalidInput(
                "this index keeps no ids to find the original vectors by; choose another id storage".into(),
            ));
        }
        let probes = params.probes_among(self.lists())?;
        let candidates = params.candidates_for(out.k())?.clamp(1, self.len.max(1));
        let exactly = RefineParams::new().metric(self.metric());
        out.fill_on(device, queries.rows(), |mut out| {
            batches(queries.rows(), device.scratch_budget() / (candidates * RESULT_BYTES)).try_for_each(
                |batch| {
                    let queries = queries.slice_rows(batch.clone())?;
                    let found = Neighbors::filled_by(device, [batch.len(), candidates], |out| {
                        self.find(queries, probes, out)
                    })?;
                    refine_into(device, originals, queries, &found.ids, &exactly, out.slice(batch.clone()))
                        .map_err(|mut error| {
                            if let Error::NoSuchCandidate { query, .. } = &mut error {
                                *query += batch.start;
                            }
                            error
                        })
                },
            )
        })
    }

    /// Writes results on the index's device. It may only queue the work.
    fn find(&self, queries: Vectors<'_>, probes: usize, mut out: NeighborsMut<'_>) -> Result<()> {
        let (device, k) = (self.device(), out.k());
        if self.id_storage() != IdStorage::Host {
            return self.find_in_lists(queries, probes, out);
        }
        batches(queries.rows(), device.scratch_budget() / (k * RESULT_BYTES)).try_for_each(|batch| {
            let queries = queries.slice_rows(batch.clone())?;
            let found = Neighbors::filled_by(device, [batch.len(), k], |out| {
                self.find_in_lists(queries, probes, out)
            })?;
            let mut ids = found.ids.to_vec()?;
            for id in ids.iter_mut().filter(|place| **place != -1) {
                let (list, offset) = locate(*id);
                *id = self.host_ids[list][offset];
            }
            out.slice(batch).write(&ids, &found.distances.to_vec()?)
        })
    }

    fn find_in_lists(&self, queries: Vectors<'_>, probes: usize, mut out: NeighborsMut<'_>) -> Result<()> {
        let model = &self.model;
        if !model.changes_input() {
            return self.lists.search(model, queries, probes, out);
        }
        let row_bytes = queries.staged_row_bytes(&model.device) + model.rotated_row_bytes();
        batches(queries.rows(), model.device.scratch_budget() / row_bytes).try_for_each(|batch| {
            let mut rotated = None;
            let queries = model.rotate(queries.slice_rows(batch.clone())?, &mut rotated)?;
            self.lists.search(model, queries, probes, out.slice(batch))
        })
    }
}
