//! Writes `.npy` files. Each appears whole or not at all.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;
use warpnear_core::Result;
use warpnear_tensor::internal::batches;
use warpnear_tensor::{MatrixView, Neighbors, Value, f16};

use crate::content::io_error;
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
    Draft::of(path.as_ref(), matrix, &[matrix.rows(), matrix.columns()])?.publish()
}

/// Writes values as a one-dimensional array.
pub fn write_npy_flat<T: NpyValue>(path: impl AsRef<Path>, values: &[T]) -> Result<()> {
    Draft::of(path.as_ref(), MatrixView::from_slice(values, [values.len(), 1])?, &[values.len()])?.publish()
}

/// Writes `ids.npy` and `distances.npy` into a folder, which is made if it is missing.
pub fn write_neighbors(folder: impl AsRef<Path>, found: &Neighbors) -> Result<()> {
    let folder = folder.as_ref();
    std::fs::create_dir_all(folder).map_err(io_error(folder))?;
    let (ids_path, distances_path) = (folder.join("ids.npy"), folder.join("distances.npy"));
    let Neighbors { ids, distances, .. } = found;
    // Both are written before either is replaced, so that a full disk leaves the old pair.
    let ids = Draft::of(&ids_path, ids.view(), &[ids.rows(), ids.columns()])?;
    let distances = Draft::of(&distances_path, distances.view(), &[distances.rows(), distances.columns()])?;
    ids.publish().and_then(|()| distances.publish())
}

/// A complete file under a temporary name beside `path`.
struct Draft<'a> {
    file: NamedTempFile,
    path: &'a Path,
}

impl<'a> Draft<'a> {
    fn of<T: NpyValue>(path: &'a Path, matrix: MatrixView<'_, T>, shape: &[usize]) -> Result<Self> {
        let mut file = sibling(path).map_err(io_error(path))?;
        file.write_all(&npy::header(T::CODE, shape)).map_err(io_error(path))?;
        for rows in batches(matrix.rows(), PIECE / matrix.columns().max(1)) {
            let values = matrix.slice_rows(rows)?.to_vec()?;
            file.write_all(bytemuck::cast_slice(&values)).map_err(io_error(path))?;
        }
        Ok(Self { file, path })
    }

    fn publish(self) -> Result<()> {
        self.file.persist(self.path).map(drop).map_err(|failure| io_error(self.path)(failure.error))
    }
}

/// Made like any new file: tempfile's own are readable by their owner alone.
fn sibling(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |name| std::fs::File::create_new(name))
}
