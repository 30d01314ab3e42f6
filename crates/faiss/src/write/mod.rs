//! Writes Faiss files. Each appears whole or not at all.

mod cagra;
mod flat;
mod ivf;
mod output;
mod rewrite;

use std::path::Path;
use std::sync::Arc;

use warpnear_index::{Error, Index, Request, Result};
use warpnear_tensor::MatrixView;

pub use self::cagra::export_cagra;
pub use self::flat::export_flat;
pub use self::ivf::export_ivf;
pub(crate) use self::rewrite::parameters_of;
use crate::layout::Layout;

/// Writes an index of any kind as that kind's own function does. A setting of another kind is an error.
pub fn export(index: &dyn Index, path: impl AsRef<Path>, params: &ExportParams) -> Result<()> {
    if index.metric().reads_bits() {
        return Err(output::refuse_bits(index.metric()));
    }
    let request = Request::new().effort("probes", params.probes).effort("width", params.width);
    index.search(MatrixView::<f32>::from_slice(&[], [0, index.dim()])?.into(), 1, &request)?;
    if let Some(index) = index.downcast_ref() {
        export_flat(index, path, params)
    } else if let Some(index) = index.downcast_ref() {
        export_ivf(index, path, params)
    } else if let Some(index) = index.downcast_ref() {
        export_cagra(index, path, params)
    } else {
        Err(Error::InvalidInput(format!("Faiss cannot express an index of the kind {}", index.kind())))
    }
}

warpnear_core::params! {
    /// The search settings that go into a Faiss file.
    pub struct ExportParams {
        /// An IVF index's `nprobe`. The default is what a search here would use.
        probes: usize,
        /// A graph's `efSearch`. The default is that of the Faiss file which it came from, or 64.
        width: usize,
    }
    // That of the file which the index came from, which has its own settings.
    internal { layout: Option<Arc<Layout>> }
}
