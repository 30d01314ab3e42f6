//! Reads vectors and ids from the files that people keep them in, and writes results as `.npy`.
//!
//! Vectors may be in `.npy`, `.fvecs`, `.bvecs`, `.ivecs`, `.fbin` and its relatives, IDX, safetensors or CSV files, and,
//! with the `parquet` feature, in Parquet files. Any of them may be gzipped.
//!
//! ```
//! use warpnear_io::{MatrixView, VectorFile, write_npy};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("base.npy");
//! write_npy(&path, MatrixView::from_slice(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?)?;
//! let file = VectorFile::open(&path)?;
//! assert_eq!((file.vectors().rows(), file.vectors().dim()), (2, 3));
//! # Ok::<(), warpnear_io::Error>(())
//! ```

mod array;
mod content;
mod format;
mod headers;
mod ids;
mod json;
mod narrow;
mod npy;
mod number;
mod params;
#[cfg(feature = "parquet")]
mod parquet;
mod pieces;
mod results;
mod safetensors;
mod table;
mod text;
mod vector_file;
mod write;

pub use ids::{read_id_rows, read_ids, read_ids_with};
pub use params::ReadParams;
pub use vector_file::VectorFile;
#[doc(no_inline)]
pub use warpnear_search::{Neighbors, RangeNeighbors};
#[doc(no_inline)]
pub use warpnear_tensor::{Error, Matrix, MatrixView, Result, Vectors};
pub use write::{NpyValue, write_neighbors, write_npy, write_npy_flat, write_range_neighbors};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::format::vector_extension;
    pub use crate::ids::IdList;
    pub use crate::narrow::{EarlierRows, Nearest, Origin, StoredAs, narrow};
    pub use crate::number::Stored;
    pub use crate::params::Shape;
    pub use crate::pieces::Pieces;
    pub use crate::results::{check_results_folder, replaced_by_results};
}

/// What a reader makes of a file's bytes, or why it cannot. The caller adds the file's name.
type Parsed<T> = std::result::Result<T, String>;
