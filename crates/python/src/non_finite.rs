//! Counting the rows that a call leaves out for a NaN or an infinity.

use pyo3::prelude::*;
use warpnear::{NeighborsMut, Result, Vectors};
use warpnear_search::internal::{any_non_finite_beside, non_finite_rows, short_batches};

use crate::call::released;
use crate::tensor::{Results, Tensor};

/// The most rows that one launch looks at.
const MOST_WATCHED: usize = 1 << 22;

/// How many of the rows hold a NaN or an infinity, and how many rows there are.
#[pyfunction]
pub fn count_non_finite(py: Python<'_>, rows: Tensor) -> PyResult<(usize, usize)> {
    released(py, || {
        let rows = rows.vectors()?;
        let count = |rows| non_finite_rows(rows).map(|found| found.len());
        let counts = short_batches(rows.device(), rows.rows(), MOST_WATCHED)
            .map(|batch| count(rows.slice_rows(batch?)?));
        Ok((counts.sum::<Result<_>>()?, rows.rows()))
    })
}

/// Does a `search`, and says whether its queries need counting. On the host they do only if some query got just padding.
pub fn searching(
    queries: Vectors<'_>,
    out: &mut Results,
    search: impl FnOnce(NeighborsMut<'_>) -> Result<()>,
) -> Result<bool> {
    if !queries.device().is_cpu() && (1..=MOST_WATCHED).contains(&queries.rows()) && queries.dim() > 0 {
        return any_non_finite_beside(queries, || search(out.neighbors()?));
    }
    search(out.neighbors()?)?;
    let ids = out.0.view::<i64>()?;
    Ok(!ids.device().is_cpu()
        || ids.columns() > 0 && (0..ids.rows()).any(|query| ids.host_row(query)[0] == -1))
}
