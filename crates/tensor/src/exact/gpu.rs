//! Exact search on a card.

use warpnear_core::{Device, Metric, Result};

use crate::gpu::{kernel_output, search_matrix};
use crate::{NeighborsMut, Vectors};

/// There is at least one query and `k` is not zero; `base` may be empty. `out` is on `device`.
pub(super) fn search(
    device: &Device,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    metric: Metric,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    // SAFETY: `out` is on the device, with a row for each query.
    unsafe { search_matrix(device, base, queries, metric, kernel_output(&mut out)) }
}
