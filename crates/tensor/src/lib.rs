//! Matrices and views on any device.
//!
//! A [`Matrix`] owns its memory, and a [`MatrixView`] borrows it. Algorithms take either as [`Vectors`].

mod column;
mod element;
mod matrix;
mod region;
#[cfg(feature = "cust")]
mod rust_cuda;
mod vectors;
mod view;

pub use column::Column;
pub use element::{Element, ElementType, Value};
pub use half::{bf16, f16};
pub use matrix::Matrix;
pub use vectors::{MAX_DIM, MAX_ROWS, Vectors};
pub use view::MatrixView;
pub use warpnear_core::{Cancellation, Device, DeviceInfo, Error, Metric, Result, devices, release_memory};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::matrix::{check_length, finished};
    pub use crate::region::HOST;
    #[cfg(feature = "cust")]
    pub use crate::rust_cuda::start_of;
    pub use crate::vectors::{Staging, batches};
}
