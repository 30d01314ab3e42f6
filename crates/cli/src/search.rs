//! `warpnear search`.

use std::path::PathBuf;

use warpnear::{Filter, Request};
use warpnear_core::{Error, Result};
use warpnear_io::VectorFile;

use crate::output::{Destination, count};
use crate::{Session, index_file, input, progress};

/// Find each query's nearest rows in an index
///
/// A higher recall finds more of the true neighbours, and takes longer. The index works out the probes or the
/// width that it needs. A query with fewer than K results is padded with id -1.
///
/// Example: warpnear search base.index queries.npy -k 10 --recall 0.99 -o results
#[derive(clap::Args)]
#[command(after_help = input::FORMATS, group = clap::ArgGroup::new("wanted").required(true))]
pub struct Search {
    /// The index, or a Faiss index file
    index: PathBuf,
    /// The vectors to search for, a row each
    queries: PathBuf,
    /// How many neighbours to find for each query
    #[arg(short, value_parser = count(), group = "wanted")]
    k: Option<usize>,
    /// Find every row within this distance, in the index's metric: squared under l2, and at least R under ip
    #[arg(long, value_name = "R", group = "wanted", allow_hyphen_values = true)]
    #[arg(value_parser = number(f64::MIN, f64::INFINITY), conflicts_with_all = ["refine", "oversample"])]
    radius: Option<f64>,
    /// The share of the true neighbours to find on average, from 0 to 1 [default: 0.95]
    #[arg(long, value_name = "R", value_parser = number(0.0, 1.0), conflicts_with_all = ["probes", "width"])]
    recall: Option<f64>,
    #[command(flatten)]
    knobs: Knobs,
    /// Find only the rows with these ids, given as .npy, as text with one a line, or in a table
    #[arg(long, value_name = "IDS")]
    allow: Option<PathBuf>,
    /// Rank candidates by their exact distance to these vectors, whose row numbers are the index's ids
    #[arg(long, value_name = "BASE")]
    refine: Option<PathBuf>,
    /// How many candidates are refined for each result [default: what the recall needs; 4 for --refine without --recall]
    #[arg(long, value_name = "F", value_parser = number(1.0, f64::INFINITY))]
    oversample: Option<f64>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    tables: input::Tables,
    #[command(flatten)]
    ids_table: input::IdsTable,
}

#[derive(clap::Args)]
pub struct Knobs {
    /// How many lists of an IVF index a query reads [default: the index's own, or what the recall needs]
    #[arg(long, value_name = "N", value_parser = count())]
    pub probes: Option<usize>,
    /// How many rows a walk through a CAGRA index keeps in view [default: what the recall needs]
    #[arg(long, value_name = "N", value_parser = count(), conflicts_with = "probes")]
    pub width: Option<usize>,
}

/// Parses a number from `least` to `most`.
pub fn number(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| match text.parse::<f64>() {
        Ok(number) if number < least => Err(format!("it must be at least {least}")),
        Ok(number) if number > most => Err(format!("it must be at most {most}")),
        Ok(number) if !number.is_nan() => Ok(number),
        _ => Err("it must be a number".into()),
    }
}

impl Search {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        if self.ids_table.id_column.is_some() && self.allow.is_none() {
            crate::usage_error(
                "--id-column is for the file of --allow here; an index has the ids that it was built with",
            );
        }
        let (index, _) = index_file::open(device, &self.index)?;
        let queries = input::open_queries(&self.queries, &self.tables, &self.index, index.dim())?;
        let queries = queries.vectors();
        let open = |path: &PathBuf| {
            let base = input::open(path, &self.tables)?;
            input::check_dim(path, base.vectors(), &self.index, index.dim()).map(|()| base)
        };
        let base = self.refine.as_ref().map(open).transpose()?;
        let allow = |path: &PathBuf| Filter::allow(self.ids_table.read(path, &self.tables, None)?);
        let filter = self.allow.as_ref().map(allow).transpose()?;
        let request = Request::new()
            .effort("probes", self.knobs.probes)
            .effort("width", self.knobs.width)
            .reaching(self.recall)
            .among(filter.as_ref());
        let (originals, oversample) = (base.as_ref().map(VectorFile::vectors), self.oversample);
        if oversample.is_some() && originals.is_none() && !index.keeps_originals() {
            crate::usage_error(
                "--oversample is for refining; add --refine BASE, or build the index with --originals",
            );
        }
        let inputs = [&self.index, &self.queries].into_iter().chain(&self.allow).chain(&self.refine);
        self.destination.prepare(self.radius.is_some(), inputs)?;
        let Some(k) = self.k else {
            let radius = self.radius.expect("one of the two is required") as f32;
            let found = progress::spin("searching", || index.range_search(queries, radius, &request))?;
            return self.destination.write_range(&found);
        };
        let request = oversample
            .into_iter()
            .fold(originals.into_iter().fold(request, Request::refine), Request::oversample);
        let found = progress::answer_in_batches(device, [queries.rows(), k], |batch, out| {
            index.search_into(queries.slice_rows(batch)?, &request, out)
        });
        self.destination.write(&found.map_err(|error| match &self.refine {
            Some(base) => not_the_base(base, error),
            None => error,
        })?)
    }
}

/// Puts the failure to refine an id in the user's terms.
pub fn not_the_base(base: &std::path::Path, error: Error) -> Error {
    let Error::NoSuchCandidate { candidate, rows, .. } = error else { return error };
    let reason = format!(
        "it has {rows} rows, but the index has the id {candidate}; supply every vector of the index, \
         each in the row whose number is its id"
    );
    Error::invalid_file(base, reason)
}
