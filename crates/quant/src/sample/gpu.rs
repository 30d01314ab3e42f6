//! Sampling on a card.

use warpnear_core::internal::Buffer;
use warpnear_tensor::{Error, Result, Vectors};

use super::Sample;

/// Queues a copy of row `sample.row(pick, rows.rows())` to place `pick` of `to`, for each pick, without gaps.
pub(super) fn gather(_sample: Sample, _rows: Vectors<'_>, _to: &mut Buffer<u32>) -> Result<()> {
    Err(Error::Device { action: "sample rows".into(), reason: "there is no kernel for it".into() })
}
