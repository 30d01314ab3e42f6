//! What a search is asked for, and where its results go.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use warpnear_core::{Error, Metric, Result};
use warpnear_io::internal::Origin;
use warpnear_search::{Neighbors, RangeNeighbors};
use warpnear_tensor::MAX_ROWS;

use crate::overwrite;

/// Parses a count of at least one.
pub fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MAX_ROWS as u64)
}

#[derive(clap::Args)]
pub struct MetricOption {
    /// How nearness is measured; l2 is squared, under ip the largest comes first, and hamming takes u8 of packed bits
    #[arg(long, default_value = "l2", value_name = "M")]
    #[arg(value_parser = PossibleValuesParser::new(Metric::ALL.iter().map(|metric| metric.name()))
        .try_map(|name| name.parse::<Metric>()))]
    pub metric: Metric,
}

impl MetricOption {
    /// Where the metric allows, wide numbers are centred, so that `f32` holds more of their differences.
    pub fn origin(&self) -> Origin {
        Origin::under(self.metric)
    }
}

#[derive(clap::Args)]
pub struct Destination {
    /// A folder for ids.npy and distances.npy; without it or with -, results are printed as CSV
    #[arg(short, long, value_name = "OUT")]
    out: Option<PathBuf>,
}

impl Destination {
    fn folder(&self) -> Option<&Path> {
        self.out.as_deref().filter(|&out| out != "-")
    }

    /// Makes the folder, so that a bad name fails before the work and not after it.
    pub fn prepare<'a>(&self, by_radius: bool, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let Some(folder) = self.folder() else { return Ok(()) };
        if folder.is_file() {
            let reason = "this is a file; give -o a folder, which gets ids.npy and distances.npy";
            return Err(Error::invalid_file(folder, reason));
        }
        if folder.extension().is_some_and(|extension| extension == "csv" || extension == "npy") {
            eprintln!(
                "note: {}: this will be a folder with ids.npy and distances.npy; without -o, CSV is printed",
                folder.display()
            );
        }
        std::fs::create_dir_all(folder).map_err(|source| Error::io(folder, source))?;
        overwrite::check_results(folder, by_radius, inputs)
    }

    pub fn write(&self, found: &Neighbors) -> Result<()> {
        match self.folder() {
            Some(folder) => warpnear_io::write_neighbors(folder, found),
            None => {
                let (ids, distances, k) =
                    (found.ids.to_vec()?, found.distances.to_vec()?, found.ids.columns());
                print_csv(ids.chunks(k).zip(distances.chunks(k))).map_err(stdout_error)
            }
        }
    }

    pub fn write_range(&self, found: &RangeNeighbors) -> Result<()> {
        match self.folder() {
            Some(folder) => warpnear_io::write_range_neighbors(folder, found),
            None => print_csv((0..found.queries()).map(|query| found.of(query))).map_err(stdout_error),
        }
    }
}

/// Prints each query's ids and distances.
fn print_csv<'a>(results: impl Iterator<Item = (&'a [i64], &'a [f32])>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    writeln!(out, "query,rank,id,distance")?;
    for (query, (ids, distances)) in results.enumerate() {
        for (rank, (id, distance)) in ids.iter().zip(distances).enumerate() {
            writeln!(out, "{query},{rank},{id},{distance}")?;
        }
    }
    out.flush()
}

/// Like `println!`, but a closed pipe is an error and not a panic.
pub fn print_line(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(stdout_error)
}

fn stdout_error(source: io::Error) -> Error {
    Error::io("standard output", source)
}
