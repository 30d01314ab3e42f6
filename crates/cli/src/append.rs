//! Rows on their way from a file into an index.

use std::ops::Range;
use std::path::{Path, PathBuf};

use warpnear::{AddReport, Ids, Index, cagra};
use warpnear_core::{Error, Result};
use warpnear_tensor::Vectors;
use warpnear_tensor::internal::batches;

use crate::{input, progress};

#[derive(clap::Args)]
pub struct IdsOption {
    /// An id for each row, as .npy or as text with one a line; without it, rows are numbered
    #[arg(long, value_name = "FILE")]
    pub ids: Option<PathBuf>,
    #[command(flatten)]
    header: input::IdsHeader,
}

impl IdsOption {
    /// The ids of the `rows` rows in the file `vectors`.
    pub fn read(&self, vectors: &Path, rows: usize, tables: &input::Tables) -> Result<Option<Vec<i64>>> {
        let Some(path) = &self.ids else { return Ok(None) };
        let ids = self.header.read(path, tables, Some(rows))?;
        let reason = if ids.len() != rows {
            format!(
                "it has {} ids for the {rows} rows of {}; supply one for each",
                ids.len(),
                vectors.display()
            )
        } else if let Some(row) = ids.iter().position(|&id| id == -1) {
            format!("the id of row {row} is -1, which stands for no result; use any other id")
        } else {
            return Ok(Some(ids));
        };
        Err(Error::invalid_file(path, reason))
    }
}

/// The ids of some rows, or else the next numbers.
pub fn ids_of(ids: Option<&[i64]>, rows: Range<usize>) -> Ids<'_> {
    ids.map_or(Ids::NEXT, |ids| ids[rows].into())
}

/// Appends the rows of the file `path` under a bar.
pub fn append(
    index: &mut dyn Index,
    path: &Path,
    rows: Vectors<'_>,
    ids: Option<&[i64]>,
) -> Result<AddReport> {
    let batch_size = match index.downcast_ref::<cagra::Index>() {
        // A graph depends on how its rows arrive.
        Some(_) => usize::MAX,
        None if index.device().is_cpu() => 1 << 16,
        None => 1 << 20,
    };
    let (bar, mut total) = (progress::bar("adding", rows.rows()), AddReport::default());
    for batch in batches(rows.rows(), batch_size) {
        let added = index.add_with_ids(rows.slice_rows(batch.clone())?, ids_of(ids, batch.clone()));
        let report = added.map_err(|error| refused(path, batch.start, error))?;
        total.added += report.added;
        total.skipped.extend(report.skipped.iter().map(|row| batch.start + row));
        bar.inc(batch.len() as u64);
    }
    Ok(total)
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
