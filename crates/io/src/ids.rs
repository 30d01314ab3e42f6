//! Ids from a file.

use std::path::Path;

use warpnear_core::Result;
use warpnear_tensor::Matrix;

use crate::content::{Content, invalid};
use crate::number::Stored;
use crate::vector_file::on_host;
use crate::{Parsed, format};

/// Reads a row of row numbers for each query, such as candidates or true neighbours, into host memory.
///
/// In a file of `u32`, the largest value means "none" and becomes −1.
pub fn read_id_rows(path: impl AsRef<Path>) -> Result<Matrix<i64>> {
    let path = path.as_ref();
    id_rows(path, &Content::open(path)?).map_err(invalid(path))
}

fn id_rows(path: &Path, file: &[u8]) -> Parsed<Matrix<i64>> {
    let array = format::read(path, file)?;
    let ids = match array.stored {
        Stored::Unsigned(4) => {
            array.map_bits(file, |id| Ok(if id == u32::MAX.into() { -1 } else { id as i64 }))?
        }
        _ => array.to_vec(file)?,
    };
    on_host(ids, [array.rows, array.columns])
}
