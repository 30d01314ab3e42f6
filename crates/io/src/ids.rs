//! Ids from a file.

use std::path::Path;

use warpnear_core::{Error, Result};
use warpnear_tensor::Matrix;

use crate::content::{self, Content, invalid};
use crate::format::{Format, TableFormat, identify};
use crate::number::Stored;
use crate::table::{ReadParams, Table};
use crate::vector_file::on_host;
use crate::{Parsed, text};

/// Reads a list of ids: an array with a single row or column, or text with one on each line.
///
/// Text whose first line is `0` is an error, since pandas writes that as a header. Use [`read_ids_with`].
pub fn read_ids(path: impl AsRef<Path>) -> Result<Vec<i64>> {
    read_ids_with(path, &ReadParams::new())
}

/// Like [`read_ids`], where [`ReadParams::header`] says whether the first line of text is a header.
pub fn read_ids_with(path: impl AsRef<Path>, params: &ReadParams) -> Result<Vec<i64>> {
    let path = path.as_ref();
    IdList::read(path, params.header)?.settled(path, None)
}

/// The ids of a file, of which the first may be none.
#[derive(Debug)]
pub struct IdList {
    /// In the file's order.
    pub ids: Vec<i64>,
    /// Whether the first is the line `0`, and nobody has said what that is.
    pub is_unclear: bool,
}

impl IdList {
    /// Reads a file, whose first line is a `header` or not.
    pub fn read(path: &Path, header: Option<bool>) -> Result<Self> {
        ids(path, &content::open(path)?, header).map_err(invalid(path))
    }

    /// The ids, given whether a first line that is unclear is a `header`.
    pub fn settled(mut self, path: &Path, header: Option<bool>) -> Result<Vec<i64>> {
        let reason = "its first line is `0`, so it may be an id or the header that pandas writes; \
                      say which with `--header no` or `--header yes`";
        if self.is_unclear && header.ok_or_else(|| Error::invalid_file(path, reason))? {
            self.ids.remove(0);
        }
        Ok(self.ids)
    }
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

fn ids(path: &Path, file: &[u8], header: Option<bool>) -> Parsed<IdList> {
    match identify_ids(path, file)? {
        Format::Array(array) if array.rows <= 1 || array.columns <= 1 => {
            Ok(IdList { ids: array.to_vec(file)?, is_unclear: false })
        }
        Format::Array(array) => {
            Err(format!("it has {} rows of {}; save ids as a single column", array.rows, array.columns))
        }
        Format::Table(TableFormat::Text) => {
            text::read_ids(&text::decode(file)?, header).map(|(ids, is_unclear)| IdList { ids, is_unclear })
        }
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
