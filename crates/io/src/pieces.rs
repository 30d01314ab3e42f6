//! A file of vectors, a piece at a time.

use std::ops::Range;
use std::path::{Path, PathBuf};

use warpnear_core::Result;

use crate::array::Array;
use crate::content::{self, Shared, invalid};
use crate::format::{Format, Sheet, identify};
use crate::params::ReadParams;
use crate::{Parsed, VectorFile};

/// A file whose pieces are read one by one: runs of an array's rows, or of Parquet's row groups. Text is one piece, and
/// so are rows that are used where they lie.
pub struct Pieces {
    path: PathBuf,
    content: Shared,
    format: Format,
    /// Of the rows, or of the groups. There is at least one.
    runs: Vec<Range<usize>>,
}

impl Pieces {
    /// Pieces have up to `most_values` numbers where the file allows that.
    pub fn open(path: &Path, params: &ReadParams, most_values: usize) -> Result<Self> {
        let content = content::open(path)?;
        let format = identify(path, &content, params).map_err(invalid(path))?;
        let runs = match &format {
            Format::Array(array, _) => {
                let is_in_place = array.stored.element().is_some() && array.is_native(&content);
                let is_whole = is_in_place || array.columns == 0 || array.slice(0..0).is_none();
                let rows = if is_whole { usize::MAX } else { (most_values / array.columns).max(1) };
                let starts = (0..array.rows.max(1)).step_by(rows);
                starts.map(|start| start..array.rows.min(start.saturating_add(rows))).collect()
            }
            Format::Table(sheet) => runs_of(&sheet.groups(), most_values),
        };
        Ok(Self { path: path.into(), content, format, runs })
    }

    /// At least 1.
    pub fn count(&self) -> usize {
        self.runs.len()
    }

    /// `None` for a table's piece without rows.
    pub fn read(&self, piece: usize, params: &ReadParams) -> Result<Option<VectorFile>> {
        let run = self.runs[piece].clone();
        let file = match &self.format {
            Format::Array(array, ids) => self.read_rows(array, ids.as_ref(), run, params).map(Some),
            Format::Table(sheet) => sheet
                .read(run, params)
                .and_then(|table| table.map(|table| VectorFile::of_table(table, params)).transpose()),
        };
        file.map_err(invalid(&self.path))
    }

    /// The same for one of many parts, where `None` also stands for pandas' header `0,1,2` without any rows under it.
    pub fn read_part(&self, piece: usize, params: &ReadParams) -> Result<Option<VectorFile>> {
        let is_header = |file: &VectorFile| {
            let only_row =
                file.vectors().downcast::<f32>().filter(|rows| rows.rows() == 1).map(|rows| rows.host_row(0));
            let is_unnamed =
                matches!(self.format, Format::Table(Sheet::Text(_))) && file.shape().names.is_empty();
            is_unnamed
                && only_row
                    .is_some_and(|row| row.iter().map(f32::to_string).eq(params.like.names.iter().cloned()))
        };
        Ok(self.read(piece, params)?.filter(|file| !is_header(file)))
    }

    fn read_rows(
        &self,
        array: &Array,
        ids: Option<&Array>,
        rows: Range<usize>,
        params: &ReadParams,
    ) -> Parsed<VectorFile> {
        let slice = |array: &Array| array.slice(rows.clone()).unwrap_or_else(|| array.clone());
        let ids = ids.map(|ids| slice(ids).to_ids(&self.content)).transpose();
        let file = ids.and_then(|ids| VectorFile::of_array(&self.content, slice(array), ids, params));
        file.map_err(|cause| {
            if rows.start > 0 { format!("counting from row {}, {cause}", rows.start) } else { cause }
        })
    }
}

/// Runs of groups with these numbers of values.
fn runs_of(groups: &[usize], most_values: usize) -> Vec<Range<usize>> {
    let (mut runs, mut start, mut held) = (Vec::new(), 0, 0usize);
    for (group, &values) in groups.iter().enumerate() {
        if held > 0 && held.saturating_add(values) > most_values {
            runs.push(start..group);
            (start, held) = (group, 0);
        }
        held = held.saturating_add(values);
    }
    runs.push(start..groups.len());
    runs
}
