//! A flat index as Faiss's.

use std::path::Path;

use warpnear_core::internal::try_collect;
use warpnear_flat::Index;
use warpnear_ivf::internal::Transform;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, Result};

use super::ExportParams;
use super::output::{Output, Shape};
use super::rewrite::rewrite_array;

/// Writes an `IndexFlat` for Faiss's `read_index`, in an id map if it needs one.
///
/// Under `euclidean` Faiss reports squared distances, and under `cosine` the inner products of unit vectors.
pub fn export_flat(index: &Index, path: impl AsRef<Path>, params: &ExportParams) -> Result<()> {
    let (store, mut staging) = (index.store(), Staging::default());
    let (rows, row_ids) = (store.rows().on(&Device::cpu(), &mut staging)?, store.row_ids().to_vec()?);
    let visible = try_collect((0..rows.rows()).filter(|&row| row_ids[row] != -1))?;
    let (ids, shape) = (index.ids()?, Shape { dim: index.dim(), rows: index.len(), metric: index.metric() });
    let write = |out: &mut Output, row: usize| {
        out.vectors(rows.slice_rows(visible[row]..visible[row] + 1)?, shape.metric)
    };
    if let Some(layout) = &params.layout {
        return rewrite_array(path.as_ref(), layout, &ids, shape.dim, write);
    }
    Output::save(path.as_ref(), |out| {
        out.with_ids(shape, &ids, |out| {
            out.transforms(shape, shape.metric.normalizes().then_some(Transform::Normalize).as_slice())?;
            out.flat_header(shape)?;
            (0..shape.rows).try_for_each(|row| write(out, row))
        })
    })
}
