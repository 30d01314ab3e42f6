//! Searches that need no index.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use warpnear::nndescent::{GraphParams, build};
use warpnear::refine::{RefineParams, refine_into};
use warpnear::{RangeNeighbors, Result, exact};

use crate::call::{byte_array, released};
use crate::devices::device_for;
use crate::tensor::{Results, Tensor};

/// The ids that a search may return.
#[pyclass(frozen, module = "warpnear._native")]
pub struct Filter(pub warpnear::Filter);

#[pymethods]
impl Filter {
    #[new]
    fn new(py: Python<'_>, ids: Tensor, denies: bool) -> PyResult<Self> {
        let make = if denies { warpnear::Filter::deny } else { warpnear::Filter::allow };
        released(py, || make(ids.view::<i64>()?.to_vec()?).map(Self))
    }

    fn allows(&self, id: i64) -> bool {
        self.0.allows(id)
    }

    /// The bytes of the ids of a filter that allows what both or else either allow, and whether it denies those.
    fn joined<'py>(
        &self,
        py: Python<'py>,
        other: &Self,
        is_both: bool,
    ) -> PyResult<(Bound<'py, PyByteArray>, bool)> {
        let join = if is_both { warpnear::Filter::and } else { warpnear::Filter::or };
        let (ids, denies) =
            released(py, || join(&self.0, &other.0).and_then(|new| Ok((new.named_ids()?, new.denies()))))?;
        Ok((byte_array(py, &ids)?, denies))
    }
}

fn exact_params(metric: &str, filter: Option<&Filter>) -> Result<exact::SearchParams> {
    let params = exact::SearchParams::new().metric(metric.parse()?);
    Ok(filter.into_iter().fold(params, |params, filter| params.filter(&filter.0)))
}

#[pyfunction]
pub fn search(
    py: Python<'_>,
    queries: Tensor,
    mut out: Results,
    device: Option<&str>,
    base: Tensor,
    metric: &str,
    filter: Option<&Filter>,
) -> PyResult<()> {
    released(py, || {
        let (device, params) = (device_for(device, &[&base, &queries])?, exact_params(metric, filter)?);
        exact::search_into(&device, base.vectors()?, queries.vectors()?, &params, out.neighbors()?)
    })
}

/// The bytes of the offsets, ids and distances.
pub type Ranges<'py> = (Bound<'py, PyByteArray>, Bound<'py, PyByteArray>, Bound<'py, PyByteArray>);

pub fn ranges<'py>(py: Python<'py>, found: &RangeNeighbors) -> PyResult<Ranges<'py>> {
    Ok((byte_array(py, &found.offsets)?, byte_array(py, &found.ids)?, byte_array(py, &found.distances)?))
}

#[pyfunction]
pub fn range_search<'py>(
    py: Python<'py>,
    device: Option<&str>,
    base: Tensor,
    queries: Tensor,
    radius: f32,
    metric: &str,
    filter: Option<&Filter>,
) -> PyResult<Ranges<'py>> {
    let found = released(py, || {
        let (device, params) = (device_for(device, &[&base, &queries])?, exact_params(metric, filter)?);
        exact::range_search(&device, base.vectors()?, queries.vectors()?, radius, &params)
    })?;
    ranges(py, &found)
}

#[pyfunction]
pub fn refine(
    py: Python<'_>,
    queries: Tensor,
    mut out: Results,
    device: Option<&str>,
    base: Tensor,
    candidates: Tensor,
    metric: &str,
) -> PyResult<()> {
    released(py, || {
        let (device, params) =
            (device_for(device, &[&base, &queries])?, RefineParams::new().metric(metric.parse()?));
        refine_into(
            &device,
            base.vectors()?,
            queries.vectors()?,
            candidates.view::<i64>()?,
            &params,
            out.neighbors()?,
        )
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct GraphOptions {
    metric: String,
    include_self: bool,
    recall: f64,
    seed: u64,
}

/// Returns the estimate of the recall.
#[pyfunction]
pub fn knn_graph(
    py: Python<'_>,
    device: Option<&str>,
    rows: Tensor,
    options: GraphOptions,
    mut out: Results,
) -> PyResult<Option<f64>> {
    released(py, || {
        let params = GraphParams::new().metric(options.metric.parse()?).seed(options.seed);
        let params = params.include_self(options.include_self).target_recall(options.recall);
        let device = device_for(device, &[&rows])?;
        let graph = build(&device, rows.vectors()?, out.k(), &params)?;
        out.0.fill(&graph.neighbors.ids)?;
        out.1.fill(&graph.neighbors.distances).map(|()| graph.recall)
    })
}
