//! Counting the rows that a call leaves out for a NaN or an infinity.

use pyo3::prelude::*;
use rayon::prelude::*;
use warpnear::{Matrix, MatrixView, Metric, Result, Vectors, exact};
use warpnear_index::internal::GivenIds;
use warpnear_tensor::internal::cpu::{floats, simd};
use warpnear_tensor::internal::short_batches;

use crate::call::released;
use crate::tensor::Tensor;

/// Downloading this many ids is quicker than launching a kernel to look at them.
const FEW_IDS: usize = 4096;

/// How many of the rows hold a NaN or an infinity, and how many rows there are.
#[pyfunction]
pub fn count_non_finite(py: Python<'_>, rows: Tensor) -> PyResult<(usize, usize)> {
    released(py, || {
        let rows = rows.vectors()?;
        if rows.element_type().size() == 1 {
            return Ok((0, rows.rows()));
        }
        let count = if rows.device().is_cpu() { count_on_host } else { count_on_card };
        let counts = short_batches(rows.device(), rows.rows(), 1 << 22);
        let counts = counts.map(|batch| count(rows.slice_rows(batch?)?));
        Ok((counts.sum::<Result<_>>()?, rows.rows()))
    })
}

fn count_on_host(rows: Vectors<'_>) -> Result<usize> {
    let is_bad = |buffer: &mut Vec<f32>, row| !simd::is_finite(floats(rows, row..row + 1, buffer));
    let numbers = (0..rows.rows()).into_par_iter().with_min_len(512);
    Ok(numbers.map_init(Vec::new, is_bad).filter(|&is_bad| is_bad).count())
}

/// As queries, just the rows that are not finite fail to find the origin.
fn count_on_card(rows: Vectors<'_>) -> Result<usize> {
    let origin = Matrix::<f32>::zeros(rows.device(), [1, rows.dim()])?;
    let params = exact::SearchParams::new().metric(Metric::InnerProduct);
    let found = exact::search(rows.device(), &origin, rows, 1, &params)?;
    Ok(found.ids.to_vec()?.into_iter().filter(|&id| id == -1).count())
}

/// Whether some query got only padding. If none did, all are finite, and need no counting.
pub fn any_found_nothing(ids: MatrixView<'_, i64>) -> Result<bool> {
    if ids.rows() == 0 || ids.columns() == 0 {
        return Ok(false);
    }
    let nearest = ids.slice_columns(0..1)?;
    if ids.rows() * ids.columns() <= FEW_IDS {
        return Ok(nearest.to_vec()?.contains(&-1));
    }
    Ok(GivenIds::check(nearest, u64::MAX - 1)?.first_misfit.is_some())
}
