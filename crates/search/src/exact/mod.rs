//! Exact nearest-neighbour search.
//!
//! ```
//! use warpnear_search::{Device, MatrixView, exact};
//!
//! let base = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0], [3, 2])?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! let found = exact::search(&Device::auto(), base, query, 2, &exact::SearchParams::new())?;
//! assert_eq!(found.ids.to_vec()?, [1, 2]);
//! assert_eq!(found.distances.to_vec()?, [1.0, 8.0]);
//! # Ok::<(), warpnear_search::Error>(())
//! ```

mod cpu;
pub(crate) mod packed;
pub(crate) mod scan;

use self::scan::Scan;
use crate::goal::Goal;
use crate::range::RangeSearch;
use crate::scratch::Scratch;
use crate::{Device, Filter, Metric, Neighbors, NeighborsMut, RangeNeighbors, Result, Vectors};

warpnear_core::params! {
    /// How to search.
    pub struct SearchParams {
        /// How nearness is measured. The default is [`Metric::L2`].
        metric: Metric = Metric::L2,
        /// Searches only the rows whose numbers the filter allows.
        filter: Filter as &Filter,
    }
}

impl SearchParams {
    fn scan<'a>(&'a self, base: Vectors<'a>, queries: Vectors<'_>) -> Result<Scan<'a>> {
        base.check_limits()?;
        queries.check_dim("queries", base.dim())?;
        base.element_type().check_metric("rows", self.metric)?;
        queries.element_type().check_metric("queries", self.metric)?;
        Ok(Scan { filter: self.filter.as_ref(), ..Scan::new(base, self.metric) })
    }
}

/// Finds the `k` rows of `base` nearest to each query. Ids are row numbers, and ties go to the lower row.
///
/// The inputs may be on any device, and of different element types but under [`Metric::Hamming`]. A row with a NaN or an infinity is never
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
    let queries = queries.into();
    let scan = params.scan(base.into(), queries)?;
    out.fill_on(device, queries.rows(), |out| scan.run(Scratch::of(device), queries, Goal::nearest(out)))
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
    let queries = queries.into();
    let scan = params.scan(base.into(), queries)?;
    RangeSearch { scratch: Scratch::of(device), metric: params.metric, radius }.by_counts(
        queries,
        None,
        |scratch, queries, _, goal| scan.run(scratch, queries, goal),
    )
}
