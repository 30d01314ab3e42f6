//! Matrices and views on any device, top-k and exact search.

mod element;
mod matrix;
mod neighbors;
mod region;
mod vectors;
mod view;

pub use element::{Element, ElementType, Value};
pub use half::{bf16, f16};
pub use matrix::Matrix;
pub use neighbors::{Neighbors, NeighborsMut};
pub use vectors::{MAX_DIM, MAX_ROWS, Vectors};
pub use view::MatrixView;
pub use warpnear_core::{Device, Error, Metric, Result};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::vectors::{Staging, batches};
}
