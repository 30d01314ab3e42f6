//! Reads and writes the index files of Faiss. What one side cannot express is refused by name.
//!
//! ```
//! use warpnear_ivf::{Device, Index, IndexParams, MatrixView};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("index.faiss");
//! let rows = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0, 9.0, 9.0], [4, 2])?;
//! let index = Index::build(&Device::auto(), rows, &IndexParams::new())?;
//! warpnear_faiss::export_ivf(&index, &path, &warpnear_faiss::ExportParams::new())?;
//!
//! let imported = warpnear_faiss::import(&Device::auto(), &path)?;
//! let found = imported.index.search(rows, 1, &imported.search_params())?;
//! assert_eq!(found.ids.to_vec()?, [0, 1, 2, 3]);
//! # Ok::<(), warpnear_faiss::Error>(())
//! ```

mod import;
mod layout;
mod numbers;
mod rabitq;
mod read;
mod write;

pub use import::{Imported, import, import_bytes};
#[doc(no_inline)]
pub use warpnear_tensor::{Device, Error, Result};
pub use write::{ExportParams, export, export_cagra, export_flat, export_ivf};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::import::import_any;
    pub use crate::read::is_faiss;
}
