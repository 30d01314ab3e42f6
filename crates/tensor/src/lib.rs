//! Matrices and views on any device, and the searches that need no index.
//!
//! A [`Matrix`] owns its memory, and a [`MatrixView`] borrows it. Algorithms take either as [`Vectors`], and give
//! [`Neighbors`]. [`exact`] compares each query with every row, and [`top_k`] selects from scores of your own.

mod change;
mod column;
mod cpu;
mod element;
pub mod exact;
mod filter;
mod gpu;
mod matrix;
mod neighbors;
mod picked;
mod range;
mod region;
#[cfg(feature = "cust")]
mod rust_cuda;
pub mod top_k;
pub mod tune;
mod vectors;
mod view;

pub use change::AddReport;
pub use column::{Column, Ids};
pub use element::{Element, ElementType, Value};
pub use filter::Filter;
pub use half::{bf16, f16};
pub use matrix::Matrix;
pub use neighbors::{Neighbors, NeighborsMut};
pub use range::RangeNeighbors;
pub use vectors::{MAX_DIM, MAX_ROWS, Vectors};
pub use view::MatrixView;
pub use warpnear_core::{Device, DeviceInfo, Error, Metric, Result, devices, release_memory};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    /// What the CPU back ends are built from.
    pub mod cpu {
        pub use crate::cpu::*;
    }
    pub use crate::change::finished;
    pub use crate::filter::{Revision, set_bits};
    pub use crate::picked::{Picked, rename};
    pub use crate::range::RangeSearch;
    pub use crate::tune::Tuner;
    pub use crate::vectors::{Staging, batches, short_batches};

    /// The host side of the shared kernels.
    pub mod gpu {
        pub use crate::gpu::*;
    }
}
