//! Exact search on a card.

use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::tensor::id_set::IdSet;

use crate::gpu::{kernel_output, search_allowed};
use crate::{Filter, NeighborsMut, Vectors};

/// There is at least one query and `k` is not zero; `base` may be empty. `out` is on `device`.
pub(super) fn search(
    device: &Device,
    base: Vectors<'_>,
    filter: Option<&Filter>,
    queries: Vectors<'_>,
    metric: Metric,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let allowed = filter.map_or(Ok(IdSet::ALL), |filter| filter.on(device))?;
    // SAFETY: `out` is on the device, with a row for each query, and the filter is borrowed.
    unsafe { search_allowed(device, base, allowed, queries, metric, kernel_output(&mut out)) }
}
