//! Opens the user's files, and says what they should know about them.

use std::path::Path;

use clap::builder::BoolishValueParser;
use rayon::prelude::*;
use warpnear_core::{Error, Result};
use warpnear_io::{ReadParams, VectorFile};
use warpnear_tensor::Vectors;
use warpnear_tensor::internal::cpu::{floats, simd};

use crate::progress;

/// The end of the help of each subcommand that reads vectors.
pub const FORMATS: &str = "Vectors may be in .npy, .fvecs, .bvecs, .ivecs, .fbin (or .u8bin, .i8bin, .f16bin), \
                           IDX, CSV or Parquet files, gzipped or not.";

/// Answers to what a table leaves open. They hold for every file of vectors in a command.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "CSV and Parquet options")]
pub struct Tables {
    /// The columns that make a vector: all, or names and positions from 1, such as x,y or 2- or 1-4,7
    #[arg(long, value_name = "LIST")]
    columns: Option<String>,
    /// Whether the first row names the columns, where that is unclear
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
}

/// Opens a file of vectors, and says what of it was left out.
pub fn open(path: &Path, Tables { columns, header }: &Tables) -> Result<VectorFile> {
    let params = columns.iter().fold(ReadParams::new(), ReadParams::columns);
    let params = header.iter().copied().fold(params, ReadParams::header);
    let file = progress::spin("reading", || VectorFile::open_with(path, &params))?;
    file.notes().iter().for_each(|note| eprintln!("note: {}: {note}", path.display()));
    Ok(file)
}

/// Opens a file of vectors that must have the `dim` dimensions of those in `other`.
pub fn open_for(path: &Path, tables: &Tables, other: &Path, dim: usize) -> Result<VectorFile> {
    let file = open(path, tables)?;
    check_dim(path, file.vectors(), other, dim).map(|()| file)
}

pub fn check_dim(path: &Path, vectors: Vectors<'_>, other: &Path, dim: usize) -> Result<()> {
    if vectors.dim() == dim {
        return Ok(());
    }
    let reason = format!(
        "its vectors have {} dimensions, but those of {} have {dim}; supply vectors of one length",
        vectors.dim(),
        other.display()
    );
    Err(Error::invalid_file(path, reason))
}

/// Opens a data set and its queries, which must have one dimension.
pub fn open_pair(base: &Path, queries: &Path, tables: &Tables) -> Result<(VectorFile, VectorFile)> {
    let base_file = open(base, tables)?;
    let query_file = open_for(queries, tables, base, base_file.vectors().dim())?;
    warn_of_non_finite(queries, query_file.vectors(), 0..query_file.vectors().rows(), "they find nothing");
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
