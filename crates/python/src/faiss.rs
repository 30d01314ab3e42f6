//! The parts of an index that only `warpnear.faiss` reaches.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyIterator};
use warpnear::refine::{RefineParams, refine_into};
use warpnear::{Error, flat, ivf};
use warpnear_core::internal::try_collect;
use warpnear_store::internal::Draft;

use crate::call::{byte_array, released};
use crate::devices::device_named;
use crate::index::{Admitted, Index, not_ivf};
use crate::tensor::{Results, Tensor};

/// The index in these bytes of Faiss's, which are on the host, and what was left out of it.
#[pyfunction]
pub fn import_faiss(py: Python<'_>, device: &str, file: Tensor) -> PyResult<(Index, Vec<String>)> {
    released(py, || Index::imported(&device_named(device)?, file.view::<u8>()?.host_span()))
}

/// Replaces a file by these pieces of bytes, in one step.
#[pyfunction]
pub fn publish(py: Python<'_>, path: PathBuf, pieces: Bound<'_, PyIterator>) -> PyResult<()> {
    let mut draft = released(py, || Draft::new(&path))?;
    for piece in pieces {
        let piece = piece?.cast_into::<PyBytes>()?;
        let bytes = piece.as_bytes();
        released(py, || draft.write(bytes))?;
    }
    released(py, || draft.publish())
}

/// The bytes of a list's codes and of its ids.
#[pyfunction]
pub fn read_list<'py>(
    py: Python<'py>,
    index: &Index,
    list: usize,
) -> PyResult<(Bound<'py, PyByteArray>, Bound<'py, PyByteArray>)> {
    let read = || index.0.read()?.downcast_ref::<ivf::Index>().ok_or_else(not_ivf)?.read_list(list);
    let contents = released(py, read)?;
    Ok((byte_array(py, &contents.codes)?, byte_array(py, &contents.ids)?))
}

/// Appends rows, or codes from `read_list`, and returns how many it has skipped. The list −1 skips its row.
#[pyfunction]
pub fn add_to_lists(
    py: Python<'_>,
    index: &Index,
    rows: Tensor,
    lists: Tensor,
    ids: Tensor,
    are_codes: bool,
    admitted: Admitted<'_>,
) -> PyResult<usize> {
    released(py, || {
        let lists = try_collect(lists.view::<i64>()?.to_vec()?.into_iter().map(|list| list as u32))?;
        let report = index.adding((&rows, Some(&ids)), admitted, |held| {
            let (index, ids) = (held.downcast_mut::<ivf::Index>().ok_or_else(not_ivf)?, ids.view::<i64>()?);
            match are_codes {
                true => index.add_encoded(rows.view::<u8>()?, &lists, ids),
                false => index.add_to_lists(rows.vectors()?, &lists, ids),
            }
        })?;
        Ok(report.skipped.len())
    })
}

/// Ranks candidates against a flat index's rows where they lie. Both they and the results are places among those.
#[pyfunction]
pub fn refine_among(
    py: Python<'_>,
    queries: Tensor,
    mut out: Results,
    index: &Index,
    candidates: Tensor,
) -> PyResult<()> {
    released(py, || {
        let (held, not_flat) =
            (index.0.read()?, || Error::InvalidInput("only a flat index can do this".into()));
        let rows = held.downcast_ref::<flat::Index>().ok_or_else(not_flat)?.store().rows();
        let (params, candidates) = (RefineParams::new().metric(held.metric()), candidates.view::<i64>()?);
        refine_into(held.device(), rows, queries.vectors()?, candidates, &params, out.neighbors()?)
    })
}
