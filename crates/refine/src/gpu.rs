//! Refinement on a card.

use warpnear_tensor::{Device, Error, Metric, NeighborsMut, Result, Vectors};

use crate::Candidates;

/// `base` and `out` are on `device`; the queries and candidates may be anywhere. There is at least one query
/// and `k` is not zero, but there may be no rows or no candidates.
pub(crate) fn refine(
    _device: &Device,
    _base: Vectors<'_>,
    _queries: Vectors<'_>,
    _candidates: Candidates<'_>,
    _metric: Metric,
    _out: NeighborsMut<'_>,
) -> Result<()> {
    Err(Error::Device { action: "refine".into(), reason: "there is no kernel for it".into() })
}
