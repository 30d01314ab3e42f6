//! Searching an index, and tuning its searches.

use warpnear_core::internal::Buffer;
use warpnear_refine::internal::queue_refine;
use warpnear_tensor::internal::{Picked, Staging, Tuner, batches, rename};
use warpnear_tensor::tune::{TuneParams, Tuning};
use warpnear_tensor::{Device, Filter, Metric, Neighbors, NeighborsMut, Result, Vectors, exact};

use crate::table::{copy_rows, side};
use crate::walk::Walk;
use crate::{Index, SearchParams};

/// A filter that allows at most one row in this many may be quicker without the graph.
const SPARSE: usize = 4;

/// How many rows an exact search gets through while a walk follows one link: with tensor cores, and without.
const SCANNED_BY_TENSOR_CORES: usize = 64;
const SCANNED_OTHERWISE: usize = 4;

/// Codes rank rows roughly, so twice `k` and this many more are measured exactly.
const SPARE: usize = 8;

/// The widest walk that tuning tries.
const MOST_TUNED_WIDTH: usize = 4096;

/// A walk, and how many wanted rows it must end with to be believed.
struct Plan<'a> {
    walk: Walk<'a>,
    enough: usize,
}

impl Index {
    /// Finds about the `k` nearest rows of each query, with their exact distances.
    ///
    /// The queries may be on any device and of any element type. Each gets `k` rows if the index has that many for
    /// the filter: where a walk finds too few, or would be slower, the search is exact. Ties go to the earlier row.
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
        let (queries, width) = (queries.into(), params.width_for(out.k(), self.len(), self.degree())?);
        queries.check_dim("queries", self.dim())?;
        let (filter, ids) = (params.filter.as_ref(), Some(&self.store.ids.buffer));
        out.fill_on(self.device(), queries.rows(), |out| self.find(queries, width, filter, ids, out))
    }

    /// Finds the narrowest search that reaches a recall on these sample queries.
    pub fn tune<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        params: &TuneParams,
    ) -> Result<Tuning<SearchParams>> {
        let (device, queries, k, filter) =
            (self.device(), queries.into(), params.neighbors(), params.chosen_filter());
        queries.check_dim("queries", self.dim())?;
        let mut staging = Staging::default();
        let queries = queries.on(device, &mut staging)?;
        // Ids may repeat, so the trials are judged by row numbers.
        let tuner = Tuner {
            device,
            metric: self.metric(),
            originals: self.store.rows(),
            queries,
            params: &params.clone().filter(&*self.row_filter(filter)?),
            present: None,
            efforts: k..=MOST_TUNED_WIDTH.min(self.len()).max(k),
            lossy: false,
        };
        tuner.run(|width, _| {
            let found = Neighbors::filled_by(device, [queries.rows(), k], |out| {
                out.fill_on(device, queries.rows(), |out| self.find(queries, width, filter, None, out))
            })?;
            Ok((filter.into_iter().fold(SearchParams::new().width(width), SearchParams::filter), found))
        })
    }

    /// `None` where an exact search is better.
    fn plan<'a>(&'a self, k: usize, width: usize, filter: Option<&'a Filter>) -> Result<Option<Plan<'a>>> {
        let (rows, wanted) = (self.store.count, self.count_wanted(filter)?);
        if wanted <= width {
            return Ok(None);
        }
        // A beam this much wider holds `width` wanted rows, and hardly ever fewer than k, if they are evenly spread.
        let share = wanted as f64 / rows as f64;
        let held = (width as f64).max(k as f64 + 4.0 * (k as f64 * (1.0 - share)).sqrt());
        let widened = (held / share).round() as usize;
        let is_plain = self.device().is_cpu() || self.metric() == Metric::L1;
        let scanned =
            if is_plain { SCANNED_OTHERWISE } else { SCANNED_BY_TENSOR_CORES } * self.degree() * widened;
        let walk = Walk {
            rows: self.store.rows(),
            links: &self.graph.links,
            entries: &self.graph.entries,
            codes: self.graph.codes.as_ref(),
            metric: self.metric(),
            wanted: (wanted < rows).then(|| self.wanted(filter)),
            width: widened,
            kept: if self.graph.codes.is_some() { widened.min(2 * k + SPARE) } else { k },
        };
        let is_better = widened < rows && (SPARSE * wanted > rows || wanted > scanned) && walk.is_possible(0);
        let enough = if wanted < rows { k.max(width / 2) } else { k };
        Ok(is_better.then_some(Plan { walk, enough }))
    }

    /// Writes the rows' ids if it is given those of the store, and else their numbers. `out` is on the index's device.
    fn find(
        &self,
        queries: Vectors<'_>,
        width: usize,
        filter: Option<&Filter>,
        ids: Option<&Buffer<i64>>,
        mut out: NeighborsMut<'_>,
    ) -> Result<()> {
        let (device, k) = (self.device(), out.k());
        // SAFETY: it is given results that are rows of the store, and each of those has an id.
        let name = |found: NeighborsMut<'_>| ids.map_or(Ok(()), |ids| unsafe { rename(found, ids) });
        let find_exactly = |device: &Device, queries: Vectors<'_>, mut out: NeighborsMut<'_>| {
            self.find_exactly(device, queries, filter, out.slice(0..queries.rows()))?;
            name(out)
        };
        let Some(Plan { walk, enough }) = self.plan(k, width, filter)? else {
            return find_exactly(device, queries, out);
        };
        let (inner, spread, mut staging) =
            (walk.inner_device(), walk.spread(queries.rows()), Staging::default());
        // A query that is redone is copied, and so are its results.
        let redoing_bytes = queries.bytes().columns() + k * Neighbors::RESULT_BYTES;
        batches(queries.rows(), walk.batch(queries.staged_row_bytes(device) + redoing_bytes)).try_for_each(
            |batch| {
                let queries = queries.slice_rows(batch.clone())?.on(device, &mut staging)?;
                let ends = match &spread {
                    Some(spread) => spread.run(queries)?,
                    None => walk.run(queries, None)?,
                };
                let (candidates, mut out) = (ends.candidates.view(batch.len()), out.slice(batch));
                let all = 0..queries.rows();
                // SAFETY: a walk ends with rows of the graph or padding, for each query and on this device.
                unsafe {
                    queue_refine(
                        &inner,
                        walk.rows,
                        queries,
                        candidates,
                        self.metric(),
                        out.slice(all.clone()),
                    )?
                };
                name(out.slice(all))?;
                // Only now is there a wait for the card.
                let counts = ends.counts.to_vec()?.into_iter().zip(0..);
                let short = Vec::from_iter(
                    counts.filter(|&(count, _)| (count as usize) < enough).map(|(_, query)| query),
                );
                if short.is_empty() {
                    return Ok(());
                }
                redo(&inner, queries, &short, out, |queries, out| find_exactly(&inner, queries, out))
            },
        )
    }

    fn find_exactly(
        &self,
        device: &Device,
        queries: Vectors<'_>,
        filter: Option<&Filter>,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        let mut params = exact::SearchParams::new().metric(self.metric());
        if self.count_wanted(filter)? < self.store.count {
            params = params.filter(&*self.row_filter(filter)?);
        }
        exact::search_into(device, self.store.rows(), queries, &params, out)
    }
}

/// Replaces the results of the `chosen` queries with those that `find` gives.
fn redo(
    device: &Device,
    queries: Vectors<'_>,
    chosen: &[u32],
    mut out: NeighborsMut<'_>,
    find: impl FnOnce(Vectors<'_>, NeighborsMut<'_>) -> Result<()>,
) -> Result<()> {
    let k = out.k();
    let picked = Picked::new(queries, &Vec::from_iter(chosen.iter().copied().map(i64::from)))?;
    let Neighbors { ids, distances, .. } =
        Neighbors::filled_by(device, [chosen.len(), k], |out| find(picked.vectors(), out))?;
    if device.is_cpu() {
        return chosen.iter().map(|&query| query as usize).enumerate().try_for_each(|(place, query)| {
            out.slice(query..query + 1).write(ids.view().host_row(place), distances.view().host_row(place))
        });
    }
    let (places, (to_ids, to_distances)) = (Buffer::from_slice(device, chosen)?, out.global());
    let sides = [
        (side(ids.view().global(), k, None), side(to_ids, k, Some(&places))),
        (side(distances.view().global(), k, None), side(to_distances, k, Some(&places))),
    ];
    // SAFETY: the exact results have a row for each chosen query, and `out` has one for every query.
    sides
        .into_iter()
        .try_for_each(|(from, to)| unsafe { copy_rows(device, from, from.stride as usize, to, chosen.len()) })
}
