//! Writes `.npy` files. Each appears whole or not at all.

use std::path::Path;

use warpnear_core::Result;
use warpnear_store::internal::{Draft, io_error};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{MatrixView, Neighbors, Value, f16};

use crate::npy;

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
    draft(path.as_ref(), MatrixView::from_slice(values, [values.len(), 1])?, &[values.len()])?.publish()
}

/// Writes `ids.npy` and `distances.npy` into a folder, which is made if it is missing.
pub fn write_neighbors(folder: impl AsRef<Path>, found: &Neighbors) -> Result<()> {
    let folder = folder.as_ref();
    std::fs::create_dir_all(folder).map_err(io_error(folder))?;
    let (ids_path, distances_path) = (folder.join("ids.npy"), folder.join("distances.npy"));
    let Neighbors { ids, distances, .. } = found;
    // Both are written before either is replaced, so that a full disk leaves the old pair.
    let ids = draft(&ids_path, ids.view(), &[ids.rows(), ids.columns()])?;
    let distances = draft(&distances_path, distances.view(), &[distances.rows(), distances.columns()])?;
    ids.publish().and_then(|()| distances.publish())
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
