//! Writes `.npy` files. Each appears whole or not at all.

use std::path::Path;

use warpnear_core::Result;
use warpnear_search::{Neighbors, RangeNeighbors};
use warpnear_store::internal::{Draft, io_error};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{MatrixView, Value, f16};

use crate::npy;
use crate::results::{DISTANCES, IDS, OFFSETS, holds_ranges};

/// A matrix comes to the host in pieces of about this many values.
const PIECE: usize = 1 << 22;

/// A [`Value`] that NumPy has a type for: all but `bf16`.
pub trait NpyValue: Value {
    #[doc(hidden)]
    const CODE: &str;
}

macro_rules! codes {
    ($($type:ty => $code:literal),*) => {$(
        impl NpyValue for $type {
            const CODE: &str = $code;
        }
    )*};
}

codes!(f32 => "f4", f16 => "f2", u8 => "u1", i8 => "i1", i64 => "i8", u32 => "u4");

/// Writes a matrix on any device as a two-dimensional array.
pub fn write_npy<'a, T: NpyValue>(
    path: impl AsRef<Path>,
    matrix: impl Into<MatrixView<'a, T>>,
) -> Result<()> {
    let matrix = matrix.into();
    draft(path.as_ref(), matrix, &[matrix.rows(), matrix.columns()])?.publish()
}

/// Writes values as a one-dimensional array.
pub fn write_npy_flat<T: NpyValue>(path: impl AsRef<Path>, values: &[T]) -> Result<()> {
    flat_draft(path.as_ref(), values)?.publish()
}

/// Writes `ids.npy` and `distances.npy` into a folder, which is made if it is missing.
///
/// If they replace the results of a range search, its `offsets.npy` is deleted.
pub fn write_neighbors(folder: impl AsRef<Path>, found: &Neighbors) -> Result<()> {
    let (folder, Neighbors { ids, distances, .. }) = (made(folder.as_ref())?, found);
    let had_ranges = holds_ranges(folder);
    publish([
        draft(&folder.join(IDS), ids.view(), &[ids.rows(), ids.columns()])?,
        draft(&folder.join(DISTANCES), distances.view(), &[distances.rows(), distances.columns()])?,
    ])?;
    let offsets = folder.join(OFFSETS);
    if had_ranges { std::fs::remove_file(&offsets).map_err(io_error(&offsets)) } else { Ok(()) }
}

/// Like [`write_neighbors`], with flat arrays and `offsets.npy`, which says where each query's results start.
pub fn write_range_neighbors(folder: impl AsRef<Path>, found: &RangeNeighbors) -> Result<()> {
    let (folder, offsets) = (made(folder.as_ref())?, found.offsets.iter().map(|&offset| offset as i64));
    publish([
        flat_draft(&folder.join(IDS), &found.ids)?,
        flat_draft(&folder.join(DISTANCES), &found.distances)?,
        flat_draft(&folder.join(OFFSETS), &Vec::from_iter(offsets))?,
    ])
}

fn made(folder: &Path) -> Result<&Path> {
    std::fs::create_dir_all(folder).map(|()| folder).map_err(io_error(folder))
}

/// All are written before any is replaced, so that a full disk leaves the old set.
fn publish(drafts: impl IntoIterator<Item = Draft>) -> Result<()> {
    drafts.into_iter().try_for_each(Draft::publish)
}

fn flat_draft<T: NpyValue>(path: &Path, values: &[T]) -> Result<Draft> {
    draft(path, MatrixView::from_slice(values, [values.len(), 1])?, &[values.len()])
}

/// A complete file under a temporary name beside `path`.
fn draft<T: NpyValue>(path: &Path, matrix: MatrixView<'_, T>, shape: &[usize]) -> Result<Draft> {
    let mut draft = Draft::new(path)?;
    draft.write(&npy::header(T::CODE, shape))?;
    for rows in batches(matrix.rows(), PIECE / matrix.columns().max(1)) {
        draft.write(bytemuck::cast_slice(&matrix.slice_rows(rows)?.to_vec()?))?;
    }
    draft.sync().map(|()| draft)
}
