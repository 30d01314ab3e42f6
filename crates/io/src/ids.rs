//! Ids from a file.

use std::path::Path;

use warpnear_core::internal::try_collect;
use warpnear_core::{Error, Result};
use warpnear_tensor::Matrix;

use crate::Parsed;
use crate::content::{self, Shared, decode, invalid};
use crate::format::{Format, Sheet, identify};
use crate::number::Stored;
use crate::params::{ReadParams, Wanted};
use crate::table::quoted;
use crate::vector_file::on_host;

/// Reads a list of ids: an array with a single row or column, text with one on each line, or a table's column of them.
///
/// Text whose first line is `0` is an error, since pandas writes that as a header. Use [`read_ids_with`].
pub fn read_ids(path: impl AsRef<Path>) -> Result<Vec<i64>> {
    read_ids_with(path, &ReadParams::new())
}

/// Like [`read_ids`], where [`ReadParams::header`] says whether the first line of text is a header, and
/// [`ReadParams::id_column`] which column has them.
pub fn read_ids_with(path: impl AsRef<Path>, params: &ReadParams) -> Result<Vec<i64>> {
    let path = path.as_ref();
    IdList::read(path, params)?.settled(path, None)
}

/// The ids of a file, of which the first may be none.
#[derive(Debug)]
pub struct IdList {
    /// In the file's order.
    pub ids: Vec<i64>,
    /// Whether the first is the line `0`, and nobody has said what that is.
    pub is_unclear: bool,
    /// What was left out.
    pub notes: Vec<String>,
}

impl IdList {
    /// Reads a file.
    pub fn read(path: &Path, params: &ReadParams) -> Result<Self> {
        ids(path, &content::open(path)?, &params.wanting(Wanted::Ids)).map_err(invalid(path))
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
    id_rows(path, &content::open(path)?).map_err(invalid(path))
}

fn ids(path: &Path, file: &Shared, params: &ReadParams) -> Parsed<IdList> {
    let sheet = match identify(path, file, params)? {
        Format::Array(array, _) => {
            return Ok(IdList { ids: array.to_id_list(file)?, is_unclear: false, notes: Vec::new() });
        }
        Format::Table(sheet) => sheet,
    };
    let table = sheet.read_all(params)?;
    let mut is_unclear = false;
    let is_list = table.as_ref().is_none_or(|table| table.notes.is_empty());
    if params.header.is_none() && is_list && matches!(sheet, Sheet::Text(_)) {
        let text = decode(file)?;
        let first = text.trim_start().split(['\r', '\n']).next().unwrap_or_default();
        let first = first.trim_end_matches([',', ';', ' ']).trim_matches('"');
        // Such a line is more likely a mistake than a header.
        let has_header = table.as_ref().is_none_or(|table| table.columns[0].name.is_some());
        if has_header && params.id_column.is_none() && first.contains(char::is_numeric) {
            return Err(format!(
                "line 1: {} is not an id; if it is a header, say `--header yes`",
                quoted(first)
            ));
        }
        is_unclear = first == "0";
    }
    let ids = table.as_ref().map_or(Ok(None), |table| table.ids())?.unwrap_or_default();
    Ok(IdList { ids, is_unclear, notes: table.map_or(Vec::new(), |table| table.notes) })
}

fn id_rows(path: &Path, file: &Shared) -> Parsed<Matrix<i64>> {
    let params = ReadParams::new().wanting(Wanted::IdRows);
    match identify(path, file, &params)? {
        Format::Array(array, _) => {
            let unsigned = |id| Ok(if id == u32::MAX.into() { -1 } else { id as i64 });
            let ids = match array.stored {
                Stored::Unsigned(4) => array.map_bits(file, unsigned)?,
                _ => array.to_ids(file)?,
            };
            on_host(ids, [array.rows, array.columns])
        }
        Format::Table(sheet) => {
            let table =
                sheet.read_all(&params)?.ok_or("it is empty, or has no rows; save a row for each query")?;
            table.kept.iter().try_for_each(|&at| table.columns[at].with_ids().map(drop))?;
            let places = table.dimensions()?;
            let ids =
                (0..table.rows()).flat_map(|row| places.iter().map(move |(column, at)| column.id(row, *at)));
            on_host(try_collect(ids).map_err(|error| error.to_string())?, [table.rows(), places.len()])
        }
    }
}
