//! The search engine: what needs no index, and what every index is built from.
//!
//! [`exact`] compares each query with every row, and [`top_k`] selects from scores of your own. Both give
//! [`Neighbors`], and a [`Filter`] restricts any search to some ids.

mod cpu;
pub mod exact;
mod filter;
mod goal;
mod gpu;
mod neighbors;
mod picked;
mod range;
#[cfg(feature = "cust")]
mod rust_cuda;
mod scales;
mod scratch;
mod sorted;
mod subsets;
mod table;
pub mod top_k;

pub use filter::{Filter, Filters};
pub use neighbors::{Neighbors, NeighborsMut};
pub use range::RangeNeighbors;
#[doc(no_inline)]
pub use warpnear_tensor::{
    Device, ElementType, Error, MAX_ROWS, Matrix, MatrixView, Metric, Result, Value, Vectors, bf16, f16,
};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::exact::packed::PackedCopy;
    pub use crate::exact::scan::Scan;
    pub use crate::filter::{AddressMap, Amendment, Journal, set_bits};
    pub use crate::goal::Goal;
    pub use crate::picked::{Picked, redo, redo_goal, redone_bytes, rename};
    pub use crate::range::RangeSearch;
    pub use crate::scales::{any_non_finite_beside, non_finite_rows, row_scale, row_scales};
    pub use crate::scratch::{Scratch, short_batches};
    pub use crate::sorted::Sorted;
    pub use crate::subsets::{Subset, SubsetRows, SubsetScan};
    pub use crate::table::{Patch, Table, copy_rows};

    /// What the CPU back ends are built from.
    pub mod cpu {
        pub use crate::cpu::*;
    }

    /// The host side of the shared kernels.
    pub mod gpu {
        pub use crate::gpu::*;
    }
}
