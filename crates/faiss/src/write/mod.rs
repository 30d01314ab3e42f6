//! Writes Faiss files. Each appears whole or not at all.

mod cagra;
mod ivf;
mod output;

pub use self::cagra::export_cagra;
pub use self::ivf::export_ivf;

/// The search settings that go into a Faiss file.
#[derive(Clone, Debug, Default)]
pub struct ExportParams {
    pub(crate) search: warpnear_ivf::SearchParams,
    pub(crate) width: Option<usize>,
    /// Whether a flat index gets an id map, whatever its ids.
    pub(crate) has_id_map: bool,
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
