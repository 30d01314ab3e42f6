//! Ids from a file.

use std::path::Path;

use warpnear_core::Result;
use warpnear_tensor::Matrix;

use crate::content::{self, Content, invalid};
use crate::format::{Format, TableFormat, identify};
use crate::number::Stored;
use crate::table::{ReadParams, Table};
use crate::vector_file::on_host;
use crate::{Parsed, text};

/// Reads a list of ids: an array with a single row or column, or text with one on each line.
pub fn read_ids(path: impl AsRef<Path>) -> Result<Vec<i64>> {
    let path = path.as_ref();
    ids(path, &content::open(path)?).map_err(invalid(path))
}

/// Reads a row of row numbers for each query, such as candidates or true neighbours, into host memory.
///
/// In a file of `u32`, the largest value means "none" and becomes −1.
pub fn read_id_rows(path: impl AsRef<Path>) -> Result<Matrix<i64>> {
    let path = path.as_ref();
    id_rows(path, content::open(path)?).map_err(invalid(path))
}

/// A mask would otherwise pass for the ids 0 and 1.
fn identify_ids(path: &Path, file: &[u8]) -> Parsed<Format> {
    match identify(path, file)? {
        Format::Array(array) if array.stored == Stored::Bool => {
            Err("it is a mask of true and false, not ids; save `numpy.flatnonzero(mask)` instead".into())
        }
        format => Ok(format),
    }
}

fn ids(path: &Path, file: &[u8]) -> Parsed<Vec<i64>> {
    match identify_ids(path, file)? {
        Format::Array(array) if array.rows <= 1 || array.columns <= 1 => array.to_vec(file),
        Format::Array(array) => {
            Err(format!("it has {} rows of {}; save ids as a single column", array.rows, array.columns))
        }
        Format::Table(TableFormat::Text) => text::read_ids(&text::decode(file)?),
        Format::Table(TableFormat::Parquet) => {
            Err("it is Parquet; save ids as .npy, or as text, one a line".into())
        }
    }
}

fn id_rows(path: &Path, content: Content) -> Parsed<Matrix<i64>> {
    match identify_ids(path, &content)? {
        Format::Array(array) => {
            let unsigned = |id| Ok(if id == u32::MAX.into() { -1 } else { id as i64 });
            let ids = match array.stored {
                Stored::Unsigned(4) => array.map_bits(&content, unsigned)?,
                _ => array.to_vec(&content)?,
            };
            on_host(ids, [array.rows, array.columns])
        }
        Format::Table(format) => {
            let Table { values, shape, .. } = format.read(content, &ReadParams::new())?;
            on_host(values, shape)
        }
    }
}
