//! The stored rows around some that are about to come.

use std::collections::BTreeSet;

use warpnear_tensor::{Error, MatrixView, Result};

use crate::{Index, Request};

/// For each query, those of its `k` nearest rows that are not to be `replaced`. An index that cannot give its rows back
/// shows none, and so does one that will refuse these.
pub fn nearest_rows(
    index: &dyn Index,
    queries: MatrixView<'_, f32>,
    k: usize,
    replaced: &[i64],
) -> Result<Vec<Vec<Vec<f32>>>> {
    if index.is_empty() || queries.columns() != index.dim() {
        return Ok(Vec::new());
    }
    let found = index.search(queries.into(), k, &Request::new())?.ids.to_vec()?;
    let mut staying = BTreeSet::from_iter(found.iter().copied().filter(|&id| id != -1));
    for id in replaced {
        staying.remove(id);
    }
    let ids = Vec::from_iter(staying);
    let values = match index.reconstruct((&ids).into()) {
        Err(Error::InvalidInput(_)) => return Ok(Vec::new()),
        rows => rows?.to_vec()?,
    };
    let row = |id| Some(values[ids.binary_search(id).ok()? * index.dim()..][..index.dim()].to_vec());
    Ok(found.chunks(k).map(|own| own.iter().filter_map(row).collect()).collect())
}
