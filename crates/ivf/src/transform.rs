//! The transforms that an index from Faiss may apply to its rows and queries. They run on the host.

use rayon::prelude::*;
use warpnear_core::internal::try_vec;
use warpnear_search::internal::cpu::{floats, simd};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, Error, MAX_DIM, Matrix, Metric, Result, Vectors};

use crate::Index;

/// One step from a caller's vector to the one that the index works with.
#[derive(Clone, Debug, PartialEq)]
pub enum Transform {
    /// To unit length. A zero vector stays as it is.
    Normalize,
    /// `x` becomes `Ax + b`.
    Linear {
        /// `A`, row after row.
        matrix: Vec<f32>,
        /// `b`, which has a value for each row of `A`.
        bias: Vec<f32>,
    },
}

impl Transform {
    /// The length of the vectors that this turns into vectors of `output_dim`.
    pub fn input_dim(&self, output_dim: usize) -> usize {
        match self {
            Self::Normalize => output_dim,
            Self::Linear { matrix, .. } => matrix.len() / output_dim,
        }
    }

    fn check(&self, output_dim: usize) -> Result<()> {
        let Self::Linear { matrix, bias } = self else { return Ok(()) };
        let fits = bias.len() == output_dim && matrix.len().is_multiple_of(output_dim);
        if !(fits && simd::is_finite(matrix) && simd::is_finite(bias)) {
            return Err(Error::InvalidInput(format!(
                "a transform is no finite matrix with {output_dim} rows; train it again"
            )));
        }
        Error::check_range("a transform's dimension", self.input_dim(output_dim), 1..=MAX_DIM)
    }

    /// `spare` is room for the work.
    fn apply(&self, row: &mut Vec<f32>, spare: &mut Vec<f32>) {
        let Self::Linear { matrix, bias } = self else {
            simd::normalize(row);
            return;
        };
        let axes = matrix.chunks_exact(row.len()).zip(bias);
        spare.clear();
        spare.extend(axes.map(|(axis, &bias)| (simd::wide_dot(axis, row) + f64::from(bias)) as f32));
        std::mem::swap(row, spare);
    }
}

/// `rows` after every transform, which leaves them with `dim` dimensions, on `device`.
pub(crate) fn apply(
    transforms: &[Transform],
    device: &Device,
    rows: Vectors<'_>,
    dim: usize,
) -> Result<Matrix<f32>> {
    let (mut staging, mut values) = (Staging::default(), try_vec(rows.rows() * dim)?);
    let rows = rows.on(&Device::cpu(), &mut staging)?;
    values.par_chunks_mut(dim).enumerate().for_each_init(
        <(Vec<f32>, Vec<f32>)>::default,
        |(row, spare), (number, out)| {
            floats(rows, number..number + 1, spare).clone_into(row);
            transforms.iter().for_each(|transform| transform.apply(row, spare));
            out.copy_from_slice(row);
        },
    );
    Matrix::from_vec(device, values, [rows.rows(), dim])
}

impl Index {
    /// The metric that chooses a query's lists.
    #[doc(hidden)]
    pub fn probe_metric(&self) -> Metric {
        self.model.centroids.probe_metric()
    }

    #[doc(hidden)]
    pub fn set_probe_metric(&mut self, metric: Metric) {
        self.model.centroids.set_probe_metric(metric);
    }

    /// What rows and queries pass through, in order, before the codec's own rotation.
    #[doc(hidden)]
    pub fn transforms(&self) -> &[Transform] {
        &self.model.transforms
    }

    /// Puts transforms in front of an index that is being loaded.
    #[doc(hidden)]
    pub fn set_transforms(&mut self, transforms: Vec<Transform>) -> Result<()> {
        let check = |dim, transform: &Transform| transform.check(dim).map(|()| transform.input_dim(dim));
        transforms.iter().try_rfold(self.model.dim(), check)?;
        self.model.transforms = transforms;
        Ok(())
    }
}
