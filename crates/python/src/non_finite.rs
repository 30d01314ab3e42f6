//! Counting the rows that a call leaves out for a NaN or an infinity.

use pyo3::prelude::*;
use warpnear::{MatrixView, Result};
use warpnear_index::internal::GivenIds;
use warpnear_search::internal::{non_finite_rows, short_batches};

use crate::call::released;
use crate::tensor::Tensor;

/// Downloading this many ids is quicker than launching a kernel to look at them.
const FEW_IDS: usize = 4096;

/// How many of the rows hold a NaN or an infinity, and how many rows there are.
#[pyfunction]
pub fn count_non_finite(py: Python<'_>, rows: Tensor) -> PyResult<(usize, usize)> {
    released(py, || {
        let rows = rows.vectors()?;
        let count = |rows| non_finite_rows(rows).map(|found| found.len());
        let counts =
            short_batches(rows.device(), rows.rows(), 1 << 22).map(|batch| count(rows.slice_rows(batch?)?));
        Ok((counts.sum::<Result<_>>()?, rows.rows()))
    })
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
