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

use warpnear_core::{Device, Metric, Result};

use crate::{Neighbors, NeighborsMut, Vectors};

/// How to search.
#[derive(Clone, Debug, Default)]
pub struct SearchParams {
    metric: Metric,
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
    let search = if device.is_cpu() { cpu::search } else { gpu::search };
    out.fill_on(device, queries.rows(), |out| search(device, base, queries, params.metric, out))
}
