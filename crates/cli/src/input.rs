//! Opens the user's files, and says what they should know about them.

use std::path::Path;

use rayon::prelude::*;
use warpnear_core::{Error, Result};
use warpnear_io::VectorFile;
use warpnear_tensor::Vectors;
use warpnear_tensor::internal::cpu::{floats, simd};

/// The end of the help of each subcommand that reads vectors.
pub const FORMATS: &str = "Vectors may be in .npy, .fvecs, .bvecs, .ivecs, .fbin (or .u8bin, .i8bin, .f16bin), \
                           IDX, CSV or Parquet files, gzipped or not.";

/// Opens a data set and its queries, which must have one dimension.
pub fn open_pair(base: &Path, queries: &Path) -> Result<(VectorFile, VectorFile)> {
    let files = (VectorFile::open(base)?, VectorFile::open(queries)?);
    let (expected, found) = (files.0.vectors().dim(), files.1.vectors().dim());
    if found != expected {
        let reason = format!(
            "its vectors have {found} dimensions, but those of {} have {expected}; supply vectors of one length",
            base.display()
        );
        return Err(Error::InvalidFile { path: queries.into(), reason });
    }
    warn_of_non_finite(queries, files.1.vectors(), 0..files.1.vectors().rows(), "they find nothing");
    Ok(files)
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
    if let Some(first) = bad.iter().min() {
        eprintln!(
            "warning: {}: {} of {} rows hold a NaN, an infinity or an empty cell, starting with row {first}; \
             {consequence}",
            path.display(),
            bad.len(),
            vectors.rows()
        );
    }
}
