//! `warpnear._native`. The package in `python/warpnear` is the API: it converts arrays, makes room for results
//! with the caller's own array library, and lends both to this module through DLPack.

mod call;
mod collection;
mod conditions;
mod devices;
mod dlpack;
mod faiss;
mod filters;
mod fork;
mod index;
mod lock;
mod narrow;
mod non_finite;
mod options;
mod quant;
mod records;
mod search;
mod tensor;
mod threads;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;
    use pyo3::types::PyType;

    #[pymodule_export]
    use crate::collection::Collection;
    #[pymodule_export]
    use crate::devices::{devices, release_memory, resolve_device, set_scratch_budget};
    #[pymodule_export]
    use crate::faiss::{add_to_lists, import_faiss, publish, read_list, refine_among};
    #[pymodule_export]
    use crate::filters::Filters;
    #[pymodule_export]
    use crate::index::Index;
    #[pymodule_export]
    use crate::narrow::{EarlierRows, narrow};
    #[pymodule_export]
    use crate::non_finite::count_non_finite;
    #[pymodule_export]
    use crate::quant::{Quantizer, kmeans};
    #[pymodule_export]
    use crate::search::{Filter, knn_graph, range_search, refine, search};
    #[pymodule_export]
    use crate::tensor::plain_rows;
    #[pymodule_export]
    use crate::threads::set_threads;

    /// Whether arrays of this class can be lent as they are, without a capsule.
    #[pyfunction]
    fn takes_directly(kind: &Bound<'_, PyType>) -> bool {
        crate::dlpack::describer(kind).is_some()
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::fork::watch(module.py())?;
        warpnear_core::internal::divert_warnings(crate::call::note_warning);
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
