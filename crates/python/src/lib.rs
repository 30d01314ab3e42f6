//! `warpnear._native`. The package in `python/warpnear` is the API: it converts arrays, makes room for results
//! with the caller's own array library, and lends both to this module as DLPack capsules.

mod call;
mod dlpack;
mod index;
mod quant;
mod search;
mod tensor;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::index::Index;
    #[pymodule_export]
    use crate::quant::{Quantizer, kmeans};
    #[pymodule_export]
    use crate::search::{Filter, knn_graph, range_search, refine, search};

    /// The device that a name stands for, such as `cuda:0` for `auto`.
    #[pyfunction]
    fn resolve_device(py: Python<'_>, name: &str) -> PyResult<String> {
        crate::call::released(py, || name.parse::<warpnear::Device>().map(|device| device.to_string()))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::call::note_process();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
