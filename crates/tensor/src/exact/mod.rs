//! Exact nearest-neighbour search.
//!
//! ```
//! use warpnear_tensor::{Device, MatrixView, exact};
//!
//! let base = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0], [3, 2])?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! let found = exact::search(&Device::auto(), base, query, 2, &exact::SearchParams::new())?;
//! assert_eq!(found.ids.to_vec()?, [1, 2]);
//! assert_eq!(found.distances.to_vec()?, [1.0, 8.0]);
//! # Ok::<(), warpnear_tensor::Error>(())
//! ```

mod cpu;
mod gpu;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Metric, Result};

use crate::picked::{Picked, rename};
use crate::range::RangeSearch;
use crate::{Filter, Neighbors, NeighborsMut, RangeNeighbors, Vectors};

/// Where a filter allows at most one row in this many, copying those out costs less than passing the others.
const SPARSE: usize = 4;

/// How to search.
#[derive(Clone, Debug, Default)]
pub struct SearchParams {
    metric: Metric,
    filter: Option<Filter>,
}

impl SearchParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How nearness is measured. The default is [`Metric::L2`].
    #[must_use]
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metric = metric;
        self
    }

    /// Searches only the rows whose numbers the filter allows.
    #[must_use]
    pub fn filter(mut self, filter: &Filter) -> Self {
        self.filter = Some(filter.clone());
        self
    }
}

/// Finds the `k` rows of `base` nearest to each query. Ids are row numbers, and ties go to the lower row.
///
/// The inputs may be on any device, and of different element types. A row with a NaN or an infinity is never
/// found, and such a query finds nothing.
pub fn search<'a>(
    device: &Device,
    base: impl Into<Vectors<'a>>,
    queries: impl Into<Vectors<'a>>,
    k: usize,
    params: &SearchParams,
) -> Result<Neighbors> {
    let queries = queries.into();
    Neighbors::filled_by(device, [queries.rows(), k], |out| search_into(device, base, queries, params, out))
}

/// Like [`search`], into the caller's memory on any device. The shape of `out` gives `k`.
pub fn search_into<'a>(
    device: &Device,
    base: impl Into<Vectors<'a>>,
    queries: impl Into<Vectors<'a>>,
    params: &SearchParams,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let (base, queries) = (base.into(), queries.into());
    base.check_limits()?;
    queries.check_dim("queries", base.dim())?;
    out.fill_on(device, queries.rows(), |out| find(device, base, queries, params, out))
}

/// Finds every row of `base` whose distance from a query is at most `radius`, or under `ip` at least that.
///
/// The radius is in the metric's own units: under `l2` it is squared.
pub fn range_search<'a>(
    device: &Device,
    base: impl Into<Vectors<'a>>,
    queries: impl Into<Vectors<'a>>,
    radius: f32,
    params: &SearchParams,
) -> Result<RangeNeighbors> {
    let (base, queries, searcher) = (base.into(), queries.into(), RangeSearch::searcher(device));
    base.check_limits()?;
    queries.check_dim("queries", base.dim())?;
    RangeSearch { device, metric: params.metric, radius, name: &|row| row }
        .run(queries, |queries, out| find(&searcher, base, queries, params, out))
}

/// Writes results on `device`. It may only queue the work.
fn find(
    device: &Device,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    SearchParams { metric, filter }: &SearchParams,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let search = if device.is_cpu() { cpu::search } else { gpu::search };
    let Some(filter) = filter else { return search(device, base, None, queries, *metric, out) };
    let allowed = filter.allowed_below(base.rows());
    let bytes = allowed * (base.bytes().columns() + 2 * size_of::<i64>());
    if allowed > base.rows() / SPARSE || bytes > device.scratch_budget() / 2 {
        return search(device, base, Some(filter), queries, *metric, out);
    }
    let numbers = filter.rows_below(base.rows())?;
    let (picked, names) = (Picked::new(base, &numbers)?, Buffer::from_vec(device, numbers)?);
    let device = device.clone().with_scratch_budget(device.scratch_budget() - bytes);
    search(&device, picked.vectors(), None, queries, *metric, out.slice(0..queries.rows()))?;
    // SAFETY: the search has written the results, and each picked row has a name.
    unsafe { rename(out, &names) }
}
