//! The `k` smallest or largest scores in each row of a matrix.
//!
//! ```
//! use warpnear_search::top_k::{self, Order};
//! use warpnear_search::{Device, MatrixView};
//!
//! let scores = MatrixView::from_slice(&[0.5, f32::NAN, 2.0, 1.0], [1, 4])?;
//! let best = top_k::select(&Device::auto(), scores, 2, Order::Largest)?;
//! assert_eq!(best.ids.to_vec()?, [2, 3]);
//! # Ok::<(), warpnear_search::Error>(())
//! ```

mod cpu;
mod gpu;

use warpnear_core::{Device, Error, Result};

use crate::{MAX_ROWS, MatrixView, Neighbors, NeighborsMut};

/// Which scores come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Ascending, padded with +∞.
    Smallest,
    /// Descending, padded with −∞.
    Largest,
}

/// Selects the first `k` scores of each row, in order. Ids are column numbers, and ties go to the lower one.
///
/// A NaN is never chosen; an infinity can be. A row with too few scores is padded with id −1.
pub fn select<'a>(
    device: &Device,
    scores: impl Into<MatrixView<'a, f32>>,
    k: usize,
    order: Order,
) -> Result<Neighbors> {
    let scores = scores.into();
    Neighbors::filled_by(device, [scores.rows(), k], |out| select_into(device, scores, order, out))
}

/// Like [`select`], into the caller's memory on any device. The shape of `out` gives `k`.
pub fn select_into<'a>(
    device: &Device,
    scores: impl Into<MatrixView<'a, f32>>,
    order: Order,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let scores = scores.into();
    Error::check_range("the number of columns", scores.columns(), 0..=MAX_ROWS)?;
    let select = if device.is_cpu() { cpu::select } else { gpu::select };
    out.fill_on(device, scores.rows(), |out| select(device, scores, order == Order::Largest, out))
}
