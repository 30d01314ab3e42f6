//! Writes Faiss files. Each appears whole or not at all.

mod cagra;
mod ivf;
mod output;
mod rewrite;

use std::sync::Arc;

pub use self::cagra::export_cagra;
pub use self::ivf::export_ivf;
pub(crate) use self::rewrite::parameters_of;
use crate::layout::Layout;

/// The search settings that go into a Faiss file.
#[derive(Clone, Debug, Default)]
pub struct ExportParams {
    pub(crate) search: warpnear_ivf::SearchParams,
    pub(crate) width: Option<usize>,
    /// That of the file which the index came from. It has its own settings.
    pub(crate) layout: Option<Arc<Layout>>,
}

impl ExportParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// An IVF index's `nprobe`. The default is what a search here would use.
    #[must_use]
    pub fn probes(self, probes: usize) -> Self {
        Self { search: self.search.probes(probes), ..self }
    }

    /// A graph's `efSearch`. The default is 64.
    #[must_use]
    pub fn width(self, width: usize) -> Self {
        Self { width: Some(width), ..self }
    }
}
