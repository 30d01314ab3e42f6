//! An index that compares each query with every row: exact, with nothing to train or tune.
//!
//! ```
//! use warpnear_flat::{Device, Index, IndexParams, MatrixView, SearchParams};
//!
//! let mut index = Index::new(&Device::auto(), 2, &IndexParams::new())?;
//! let rows = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0], [3, 2])?;
//! index.add_with_ids(rows, &[70, 80, 90])?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! assert_eq!(index.search(query, 2, &SearchParams::new())?.ids.to_vec()?, [80, 90]);
//! # Ok::<(), warpnear_flat::Error>(())
//! ```

mod fit;
mod index;
mod params;

pub use index::Index;
pub use params::{IndexParams, SearchParams};
#[doc(no_inline)]
pub use warpnear_index::{AddReport, Ids};
#[doc(no_inline)]
pub use warpnear_search::{Filter, Filters, Neighbors, NeighborsMut, RangeNeighbors};
#[doc(no_inline)]
pub use warpnear_tensor::{
    Column, Device, ElementType, Error, Matrix, MatrixView, Metric, Result, Vectors, bf16, f16,
};
