//! Rows on their way from a file into an index.

use std::ops::Range;
use std::path::{Path, PathBuf};

use warpnear::{Ids, Index, cagra};
use warpnear_core::{Device, Error, Result};
use warpnear_index::internal::Repeats;
use warpnear_io::ReadParams;

use crate::data_set::DataSet;
use crate::input;

#[derive(clap::Args)]
pub struct IdsOption {
    /// An id for each row, as .npy, as text with one a line, or in a table; without ids, rows are numbered
    #[arg(long, value_name = "FILE")]
    pub ids: Option<PathBuf>,
    #[command(flatten)]
    table: input::IdsTable,
}

impl IdsOption {
    pub fn is_given(&self) -> bool {
        self.ids.is_some() || self.table.id_column.is_some()
    }

    /// Has the vectors' own table give the ids, if no other file does.
    pub fn column_of(&self, params: ReadParams) -> ReadParams {
        self.table.id_column.iter().filter(|_| self.ids.is_none()).fold(params, ReadParams::id_column)
    }

    /// The ids of the `rows` rows in `vectors`, if they are in a file of their own.
    pub fn read(&self, vectors: &str, rows: usize, tables: &input::Tables) -> Result<Option<Vec<i64>>> {
        let Some(path) = &self.ids else { return Ok(None) };
        let ids = self.table.read(path, tables, Some(rows))?;
        if ids.len() != rows {
            let reason =
                format!("it has {} ids for the {rows} rows of {vectors}; supply one for each", ids.len());
            return Err(Error::invalid_file(path, reason));
        }
        input::check_ids(path, &ids, 0).map(|()| Some(ids))
    }
}

/// The ids of some rows, or else the next numbers.
pub fn ids_of(ids: Option<&[i64]>, rows: Range<usize>) -> Ids<'_> {
    ids.map_or(Ids::NEXT, |ids| ids[rows].into())
}

/// Enough rows to keep a device busy.
pub fn batch_rows(device: &Device) -> usize {
    if device.is_cpu() { 1 << 16 } else { 1 << 20 }
}

/// Appends all rows, and returns how many were not skipped.
pub fn append(index: &mut dyn Index, rows: &DataSet) -> Result<usize> {
    // A graph depends on how its rows arrive.
    let most =
        if index.downcast_ref::<cagra::Index>().is_some() { usize::MAX } else { batch_rows(index.device()) };
    rows.feed(most, (index.next_id(), Repeats::Kept), |rows, ids| index.add_with_ids(rows, ids))
        .map(|[added, _]| added)
}

/// Names the file whose rows, from `first_row` on, an index would not take.
pub fn refused(path: &Path, first_row: usize, error: Error) -> Error {
    let reason = match error {
        Error::InvalidInput(reason) if first_row == 0 => reason,
        Error::InvalidInput(reason) => format!("counting from row {first_row}, {reason}"),
        other => return other,
    };
    Error::invalid_file(path, reason)
}
