//! Opens the user's files, and says what they should know about them.

use std::path::Path;

use clap::builder::BoolishValueParser;
use rayon::prelude::*;
use warpnear_core::{Error, Result};
use warpnear_io::internal::{IdList, Origin};
use warpnear_io::{ReadParams, VectorFile};
use warpnear_search::internal::cpu::{floats, simd};
use warpnear_tensor::Vectors;

use crate::progress;

/// The end of the help of each subcommand that reads vectors.
pub const FORMATS: &str = "Vectors may be in .npy, .fvecs, .bvecs, .ivecs, .fbin (or .u8bin, .i8bin, .f16bin), \
                           IDX, safetensors, CSV or Parquet files, gzipped or not.";

/// Answers to what a table leaves open. They hold for every file in a command.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "CSV and Parquet options")]
pub struct Tables {
    /// The columns that make a vector: all, or names and positions from 1, such as x,y or 2- or 1-4,7
    #[arg(long, value_name = "LIST")]
    columns: Option<String>,
    /// Whether the first row names the columns, where that is unclear
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
    /// Round wider numbers to 32-bit floats even if that changes which rows are near each other
    #[arg(long, help_heading = None)]
    round: bool,
}

impl Tables {
    pub fn params(&self) -> ReadParams {
        let params = self.columns.iter().fold(ReadParams::new().round(self.round), ReadParams::columns);
        self.header.into_iter().fold(params, ReadParams::header)
    }
}

/// For a command that reads ids as well as vectors.
#[derive(clap::Args)]
pub struct IdsTable {
    /// The column of a table that has the ids, by its name or its position from 1
    #[arg(long, value_name = "NAME", help_heading = "CSV and Parquet options")]
    pub id_column: Option<String>,
    /// Like --header, for the file of ids alone
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(help_heading = "CSV and Parquet options")]
    ids_header: Option<bool>,
}

impl IdsTable {
    /// Reads ids. Where there must be one for each of so many `rows`, that may show that the first is no header.
    pub fn read(&self, path: &Path, tables: &Tables, rows: Option<usize>) -> Result<Vec<i64>> {
        let list = read_ids(path, self.ids_header, &self.id_column)?;
        let header = if rows == Some(list.ids.len()) { Some(false) } else { tables.header };
        if let Some(rows) = rows.filter(|_| list.is_unclear && header.is_none()) {
            let reason = format!(
                "it has {} ids for the {rows} rows; supply one for each or, if its first line is pandas' header `0`, \
                 say `--header yes`",
                list.ids.len()
            );
            return Err(Error::invalid_file(path, reason));
        }
        if list.is_unclear && header == Some(true) {
            eprintln!("note: {}: took its first line for a header", path.display());
        }
        list.settled(path, header)
    }
}

/// Reads a file of ids, and says what of it was left out.
pub fn read_ids(path: &Path, header: Option<bool>, column: &Option<String>) -> Result<IdList> {
    let params = header.into_iter().fold(ReadParams::new(), ReadParams::header);
    let list = IdList::read(path, &column.iter().fold(params, ReadParams::id_column))?;
    list.notes.iter().for_each(|note| eprintln!("note: {}: {note}", path.display()));
    Ok(list)
}

/// Refuses the id −1 among those of a file's rows from `first_row` on.
pub fn check_ids(path: &Path, ids: &[i64], first_row: usize) -> Result<()> {
    let Some(row) = ids.iter().position(|&id| id == -1) else { return Ok(()) };
    let reason =
        format!("the id of row {} is -1, which stands for no result; use any other id", first_row + row);
    Err(Error::invalid_file(path, reason))
}

/// Opens a file of vectors, and says what of it was left out.
pub fn open(path: &Path, tables: &Tables) -> Result<VectorFile> {
    open_at(path, tables, Origin::Zero)
}

/// Like [`open`], with `origin` subtracted from each row.
pub fn open_at(path: &Path, tables: &Tables, origin: Origin) -> Result<VectorFile> {
    read(path, &tables.params().origin(origin))
}

pub fn read(path: &Path, params: &ReadParams) -> Result<VectorFile> {
    let file = progress::spin("reading", || VectorFile::open_with(path, params))?;
    file.notes().iter().for_each(|note| eprintln!("note: {}: {note}", path.display()));
    Ok(file)
}

/// Opens queries, which must have the `dim` dimensions of the rows in `other`.
pub fn open_queries(path: &Path, tables: &Tables, other: &Path, dim: usize) -> Result<VectorFile> {
    read_queries(path, tables.params(), other, dim)
}

/// Opens the queries for the rows of `base`, at their origin and with their order of columns.
pub fn open_queries_for(
    path: &Path,
    tables: &Tables,
    (other, base): (&Path, &VectorFile),
) -> Result<VectorFile> {
    read_queries(path, tables.params().origin(base.origin()).like(base.shape()), other, base.vectors().dim())
}

fn read_queries(path: &Path, params: ReadParams, other: &Path, dim: usize) -> Result<VectorFile> {
    let file = read(path, &params.round(true))?;
    check_dim(path, file.vectors(), other, dim)?;
    warn_of_non_finite(path, file.vectors(), 0..file.vectors().rows(), "they find nothing");
    Ok(file)
}

pub fn check_dim(path: &Path, vectors: Vectors<'_>, other: &Path, dim: usize) -> Result<()> {
    check_length(path, vectors.dim(), other, dim)
}

/// Like [`check_dim`], for vectors of `own` dimensions.
pub fn check_length(path: &Path, own: usize, other: &Path, dim: usize) -> Result<()> {
    if own == dim {
        return Ok(());
    }
    let reason = format!(
        "its vectors have {own} dimensions, but those of {} have {dim}; supply vectors of one length",
        other.display()
    );
    Err(Error::invalid_file(path, reason))
}

/// Opens a data set and its queries, which must have one dimension.
pub fn open_pair(base: &Path, queries: &Path, tables: &Tables) -> Result<(VectorFile, VectorFile)> {
    open_pair_at(base, queries, tables, Origin::Zero)
}

/// Like [`open_pair`], with the data set's `origin` subtracted from both.
pub fn open_pair_at(
    base: &Path,
    queries: &Path,
    tables: &Tables,
    origin: Origin,
) -> Result<(VectorFile, VectorFile)> {
    let base_file = open_at(base, tables, origin)?;
    let query_file = open_queries_for(queries, tables, (base, &base_file))?;
    Ok((base_file, query_file))
}

/// Says how many of these rows of a file hold a NaN or an infinity, if any do, and what follows from that.
pub fn warn_of_non_finite(
    path: &Path,
    vectors: Vectors<'_>,
    rows: impl IntoParallelIterator<Item = usize>,
    consequence: &str,
) {
    let check =
        |buffer: &mut Vec<f32>, row| (!simd::is_finite(floats(vectors, row..row + 1, buffer))).then_some(row);
    let bad: Vec<usize> = rows.into_par_iter().map_init(Vec::new, check).flatten().collect();
    warn_of_rows(path, &bad, vectors.rows(), consequence);
}

/// Like [`warn_of_non_finite`], where the `bad` ones among a file's `rows` are known.
pub fn warn_of_rows(path: &Path, bad: &[usize], rows: usize, consequence: &str) {
    if let Some(first) = bad.iter().min() {
        eprintln!(
            "warning: {}: {} of {rows} rows hold a NaN, an infinity or an empty cell, starting with row {first}; \
             {consequence}",
            path.display(),
            bad.len()
        );
    }
}
