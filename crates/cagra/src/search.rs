//! Searching an index, and tuning its searches.

use warpnear_core::internal::Buffer;
use warpnear_kernels::cagra::doubt::{IN_DOUBT, Scrutiny};
use warpnear_refine::internal::queue_refine;
use warpnear_tensor::internal::{Staging, Tuner, batches, rename};
use warpnear_tensor::tune::{TuneParams, Tuning};
use warpnear_tensor::{Device, Filter, Metric, Neighbors, NeighborsMut, Result, Vectors, exact};

use crate::store::pick;
use crate::table::{copy_rows, side};
use crate::walk::{Walk, queries_where};
use crate::{Index, SearchParams};

/// A filter that allows at most one row in this many may be quicker without the graph.
const SPARSE: usize = 4;

/// How many rows an exact search gets through while a walk follows one link: with tensor cores, and without.
const SCANNED_BY_TENSOR_CORES: usize = 64;
const SCANNED_OTHERWISE: usize = 4;

/// Codes rank rows roughly, so twice `k` and this many more are measured exactly, and then those that are in doubt.
const SPARE: usize = 8;

/// A query whose beam is full of rows that their codes cannot tell apart is walked again, this much more widely.
const WIDENING: usize = 4;

/// The widest walk that tuning tries.
const MOST_TUNED_WIDTH: usize = 4096;

/// A walk, and how many wanted rows it must end with to be believed.
struct Plan<'a> {
    walk: Walk<'a>,
    enough: usize,
}

/// How to search for some queries.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    /// The index's, with the scratch budget that is left.
    device: &'a Device,
    width: usize,
    filter: Option<&'a Filter>,
    /// Whether a narrower walk has left these queries in doubt.
    is_repeat: bool,
    /// Whether the call has so few queries that their walks may be spread.
    may_spread: bool,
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
        out.fill_on(self.device(), queries.rows(), |out| {
            self.find(queries, self.first_attempt(width, filter), ids, out)
        })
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
                out.fill_on(device, queries.rows(), |out| {
                    self.find(queries, self.first_attempt(width, filter), None, out)
                })
            })?;
            Ok((filter.into_iter().fold(SearchParams::new().width(width), SearchParams::filter), found))
        })
    }

    fn first_attempt<'a>(&'a self, width: usize, filter: Option<&'a Filter>) -> Attempt<'a> {
        Attempt { device: self.device(), width, filter, is_repeat: false, may_spread: true }
    }

    /// `None` where an exact search is better.
    fn plan<'a>(&'a self, queries: Vectors<'_>, k: usize, attempt: Attempt<'a>) -> Result<Option<Plan<'a>>> {
        let Attempt { device, width, filter, is_repeat, .. } = attempt;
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
        let least = widened.min(2 * k + SPARE);
        let kept = if is_repeat { widened } else { widened.min(2 * least + SPARE) };
        let element = self.element_type();
        let scrutiny = Scrutiny {
            least: least as u32,
            // The last results of a narrow beam are at its end, whatever the codes are like.
            rank: k.min(width / 2) as u32,
            most: kept as u32,
            lossless: element.size() == 1
                && queries.element_type() == element
                && self.metric() != Metric::Cosine,
        };
        let walk = Walk {
            device,
            rows: self.store.rows(),
            links: &self.graph.links,
            entries: &self.graph.entries,
            codes: self.graph.codes.as_ref(),
            metric: self.metric(),
            wanted: (wanted < rows).then(|| self.wanted(filter)),
            width: widened,
            kept,
            scrutiny,
        };
        let walk = if walk.codes.is_some() { walk } else { Walk { kept: k, ..walk }.exact() };
        let is_quicker = wanted > scanned || !is_repeat && SPARSE * wanted > rows;
        let is_better = widened < rows && is_quicker && walk.is_possible(0);
        let enough = if wanted < rows { k.max(width / 2) } else { k };
        Ok(is_better.then_some(Plan { walk, enough }))
    }

    /// Writes the rows' ids if it is given those of the store, and else their numbers. `out` is on the index's device.
    fn find(
        &self,
        queries: Vectors<'_>,
        attempt: Attempt<'_>,
        ids: Option<&Buffer<i64>>,
        mut out: NeighborsMut<'_>,
    ) -> Result<()> {
        let (Attempt { device, filter, .. }, k) = (attempt, out.k());
        // SAFETY: it is given results that are rows of the store, and each of those has an id.
        let name = |found: NeighborsMut<'_>| ids.map_or(Ok(()), |ids| unsafe { rename(found, ids) });
        let find_exactly = |device: &Device, queries: Vectors<'_>, mut out: NeighborsMut<'_>| {
            self.find_exactly(device, queries, filter, out.slice(0..queries.rows()))?;
            name(out)
        };
        let Some(Plan { walk, enough }) = self.plan(queries, k, attempt)? else {
            return find_exactly(device, queries, out);
        };
        let (inner, mut staging) = (walk.inner_device(), Staging::default());
        let spread = walk.spread(queries.rows()).filter(|_| attempt.may_spread);
        // However few are left in doubt, a query of a batch is walked as in any other batch.
        let wider = Attempt {
            device: &inner,
            width: attempt.width.saturating_mul(WIDENING),
            is_repeat: true,
            may_spread: spread.is_some(),
            filter,
        };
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
                name(out.slice(all.clone()))?;
                // Only now is there a wait for the card.
                let counts = ends.counts.to_vec()?;
                drop(ends);
                let (short, in_doubt) = (
                    queries_where(&counts, |count| (count as usize) < enough)?,
                    queries_where(&counts, |count| count == IN_DOUBT)?,
                );
                redo(&inner, queries, &short, out.slice(all), |queries, out| {
                    find_exactly(&inner, queries, out)
                })?;
                redo(&inner, queries, &in_doubt, out, |queries, out| self.find(queries, wider, ids, out))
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
    if chosen.is_empty() {
        return Ok(());
    }
    let (k, picked) = (out.k(), pick(queries, chosen)?);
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
    // SAFETY: the new results have a row for each chosen query, and `out` has one for every query.
    sides
        .into_iter()
        .try_for_each(|(from, to)| unsafe { copy_rows(device, from, from.stride as usize, to, chosen.len()) })
}
