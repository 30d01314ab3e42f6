//! Exact search on a card.

use warpnear_core::{Device, Error, Metric, Result};

use crate::{NeighborsMut, Vectors};

/// There is at least one query and `k` is not zero; `base` may be empty. `out` is on `device`.
pub(super) fn search(
    _device: &Device,
    _base: Vectors<'_>,
    _queries: Vectors<'_>,
    _metric: Metric,
    _out: NeighborsMut<'_>,
) -> Result<()> {
    Err(Error::Device { action: "search".into(), reason: "there is no kernel for it".into() })
}
