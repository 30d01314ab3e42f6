//! The stored rows around some that are about to come.

use std::collections::BTreeMap;

use warpnear_tensor::{Error, MatrixView, Result};

use crate::{Index, Request};

/// A row as it is stored, and whether a change replaces it.
pub type Near = (Vec<f32>, bool);

/// The `k` nearest of each `new` row. An index that cannot give its rows back shows none, and so does one that will refuse
/// these.
pub fn nearest_rows(
    index: &dyn Index,
    new: MatrixView<'_, f32>,
    k: usize,
    replaced: &[i64],
) -> Result<Vec<Vec<Near>>> {
    // A product rounds as coarsely as its factors, so only distances can lose by that.
    if index.is_empty() || new.columns() != index.dim() || !index.metric().ignores_origin() {
        return Ok(Vec::new());
    }
    let found = index.search(new.into(), k, &Request::new())?.ids.to_vec()?;
    let mut are_replaced = BTreeMap::from_iter(found.iter().filter(|&&id| id != -1).map(|&id| (id, false)));
    for &id in replaced {
        are_replaced.entry(id).and_modify(|is_replaced| *is_replaced = true);
    }
    let ids = Vec::from_iter(are_replaced.keys().copied());
    let values = match index.reconstruct((&ids).into()) {
        Err(Error::InvalidInput(_)) => return Ok(Vec::new()),
        rows => rows?.to_vec()?,
    };
    let row =
        |id| Some((values.chunks(index.dim()).nth(ids.binary_search(id).ok()?)?.to_vec(), are_replaced[id]));
    Ok(found.chunks(k).map(|own| own.iter().filter_map(row).collect()).collect())
}
