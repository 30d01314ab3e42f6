//! Inverted-file indexes: rows are kept in lists around centroids, and a query reads the nearest lists.
//!
//! ```
//! use warpnear_ivf::{Device, Index, IndexParams, MatrixView, SearchParams};
//!
//! let rows = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0, 9.0, 9.0], [4, 2])?;
//! let mut index = Index::build(&Device::auto(), rows, &IndexParams::new())?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! index.add_with_ids(query, &[70])?;
//! assert_eq!(index.search(query, 2, &SearchParams::new())?.ids.to_vec()?, [70, 1]);
//! # Ok::<(), warpnear_ivf::Error>(())
//! ```

mod add;
mod file;
mod fit;
mod growth;
mod ids;
mod index;
mod lists;
mod locator;
mod lookup;
mod marks;
mod merge;
mod model;
mod originals;
mod params;
mod range;
mod read;
mod recall;
mod remove;
mod runs;
mod scope;
mod search;
mod selection;
mod short_queries;
mod train;
mod training;
mod transform;

pub use ids::IdStorage;
pub use index::Index;
pub use originals::Originals;
pub use params::{IndexParams, SearchParams};
pub use read::ListContents;
#[doc(no_inline)]
pub use warpnear_index::tune::{Trial, TuneParams, Tuning};
#[doc(no_inline)]
pub use warpnear_index::{AddReport, Ids};
pub use warpnear_quant::{Codec, Quantizer, QuantizerParams, Rotation};
#[doc(no_inline)]
pub use warpnear_search::{Filter, Filters, Neighbors, NeighborsMut, RangeNeighbors};
#[doc(no_inline)]
pub use warpnear_tensor::{
    Column, Device, ElementType, Error, Matrix, MatrixView, Metric, Result, Vectors, bf16, f16,
};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::transform::Transform;
}
