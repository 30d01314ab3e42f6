//! Quantizers and k-means.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use warpnear::quant::kmeans::{KMeans, KMeansParams};
use warpnear::quant::{self, QuantizerParams};
use warpnear::{Device, Matrix};
use warpnear_core::internal::try_collect;

use crate::call::{byte_array, released};
use crate::devices::{device_for, device_named};
use crate::tensor::Tensor;

/// A trained codec.
#[pyclass(frozen, module = "warpnear._native")]
pub struct Quantizer(quant::Quantizer);

#[pymethods]
impl Quantizer {
    #[staticmethod]
    fn train(py: Python<'_>, device: Option<&str>, rows: Tensor, codec: &str, seed: u64) -> PyResult<Self> {
        released(py, || {
            let params = QuantizerParams::new(codec.parse()?).seed(seed);
            quant::Quantizer::train(&device_for(device, &[&rows])?, rows.vectors()?, &params).map(Self)
        })
    }

    #[staticmethod]
    fn from_parameters(
        py: Python<'_>,
        device: &str,
        codec: &str,
        dim: usize,
        parameters: Tensor,
        rotation: Option<Tensor>,
    ) -> PyResult<Self> {
        released(py, || {
            let values = |tensor: &Tensor| tensor.view::<f32>()?.to_vec();
            let (parameters, rotation) = (values(&parameters)?, rotation.as_ref().map(values).transpose()?);
            let (device, codec) = (device_named(device)?, codec.parse()?);
            quant::Quantizer::from_parameters(&device, codec, dim, &parameters, rotation.as_deref()).map(Self)
        })
    }

    /// The device, the codec, the dimension and the bytes of a code.
    fn facts(&self) -> (String, String, usize, usize) {
        (self.0.device().to_string(), self.0.codec().to_string(), self.0.dim(), self.0.code_bytes())
    }

    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyByteArray>> {
        byte_array(py, self.0.parameters())
    }

    fn rotation<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyByteArray>>> {
        self.0.rotation_matrix().map(|matrix| byte_array(py, matrix)).transpose()
    }

    fn encode(&self, py: Python<'_>, rows: Tensor, mut out: Tensor) -> PyResult<()> {
        released(py, || out.fill(&self.0.encode(rows.vectors()?)?))
    }

    fn decode(&self, py: Python<'_>, codes: Tensor, mut out: Tensor) -> PyResult<()> {
        released(py, || out.fill(&self.0.decode(codes.view::<u8>()?)?))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct KMeansOptions {
    clusters: usize,
    iterations: usize,
    spherical: bool,
    seed: u64,
    start: Option<Tensor>,
    is_traced: bool,
    cuts_cells: bool,
}

/// Returns the objective, and if it is traced that of each iteration.
#[pyfunction]
pub fn kmeans(
    py: Python<'_>,
    device: Option<&str>,
    rows: Tensor,
    options: KMeansOptions,
    mut centroids: Tensor,
    mut labels: Tensor,
) -> PyResult<(f64, Vec<f64>)> {
    let KMeansOptions { clusters, iterations, spherical, seed, start, is_traced, cuts_cells } = options;
    let params = KMeansParams::new(clusters).iterations(iterations).spherical(spherical).seed(seed);
    let params = if cuts_cells { params.cells() } else { params };
    released(py, || {
        let (device, rows) = (device_for(device, &[&rows])?, rows.vectors()?);
        let (start, mut trace) = (start.as_ref().map(Tensor::vectors).transpose()?, Vec::new());
        let model = KMeans::train_traced(&device, rows, start, &params, is_traced.then_some(&mut trace))?;
        centroids.fill(model.centroids())?;
        let label = |cluster| if cluster == u32::MAX { -1 } else { i64::from(cluster) };
        let assigned = try_collect(model.assign(rows)?.to_vec()?.into_iter().map(label))?;
        labels.fill(&Matrix::from_vec(&Device::cpu(), assigned, [rows.rows(), 1])?)?;
        Ok((model.objective(rows)?, trace))
    })
}
