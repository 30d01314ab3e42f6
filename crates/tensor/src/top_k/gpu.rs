//! Top-k on a card.

use warpnear_core::{Device, Error, Result};

use crate::{MatrixView, NeighborsMut};

/// There is at least one row and `k` is not zero; there may be no columns. `out` is on `device`.
pub(super) fn select(
    _device: &Device,
    _scores: MatrixView<'_, f32>,
    _largest: bool,
    _out: NeighborsMut<'_>,
) -> Result<()> {
    Err(Error::Device { action: "select".into(), reason: "there is no kernel for it".into() })
}
