//! A graph index, after CAGRA: each row links to a few near ones, and a query walks along the links.
//!
//! ```
//! use warpnear_cagra::{Device, Index, IndexParams, MatrixView, SearchParams};
//!
//! let rows = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0, 9.0, 9.0], [4, 2])?;
//! let mut index = Index::build(&Device::auto(), rows, &IndexParams::new())?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! index.add_with_ids(query, &[70])?;
//! assert_eq!(index.search(query, 2, &SearchParams::new())?.ids.to_vec()?, [70, 1]);
//! # Ok::<(), warpnear_cagra::Error>(())
//! ```

mod build;
mod change;
mod codes;
mod file;
mod fit;
mod graph;
mod index;
mod link_codes;
mod params;
mod parts;
mod recall;
mod sample;
mod search;
mod walk;

pub use index::Index;
pub use params::{IndexParams, SearchParams};
#[doc(no_inline)]
pub use warpnear_index::tune::{Trial, TuneParams, Tuning};
#[doc(no_inline)]
pub use warpnear_index::{AddReport, Ids};
pub use warpnear_nndescent::Progress;
#[doc(no_inline)]
pub use warpnear_search::{Filter, Filters, Neighbors, NeighborsMut, RangeNeighbors};
#[doc(no_inline)]
pub use warpnear_tensor::{
    Column, Device, ElementType, Error, Matrix, MatrixView, Metric, Result, Vectors, bf16, f16,
};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use warpnear_kernels::search::key::NOWHERE as NO_LINK;

    pub use crate::change::STALE;
    pub use crate::params::DEGREES;
    pub use crate::parts::Parts;
}
