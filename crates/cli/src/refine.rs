//! `warpnear refine`.

use std::path::PathBuf;

use rayon::prelude::*;
use warpnear_core::{Error, Result};
use warpnear_refine::{RefineParams, refine_into};
use warpnear_tensor::Matrix;

use crate::output::{Destination, MetricOption, count};
use crate::{Session, input, progress};

/// Keep the best of each query's candidates, by exact distance
///
/// Only the candidates' rows of BASE are read, so it may be larger than memory if it is an uncompressed
/// binary file. A repeated candidate counts once. A query with fewer than K is padded with id -1.
///
/// Example: warpnear refine base.npy queries.npy rough/ids.npy -k 10 -o results
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Refine {
    /// The vectors that the candidates refer to, a row each
    base: PathBuf,
    /// The vectors to search for, a row each
    queries: PathBuf,
    /// A row for each query, of row numbers of BASE from 0, or -1 for none
    candidates: PathBuf,
    /// How many candidates to keep for each query
    #[arg(short, value_parser = count())]
    k: usize,
    #[command(flatten)]
    measure: MetricOption,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    tables: input::Tables,
}

impl Refine {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        let (base, queries) =
            input::open_pair_at(&self.base, &self.queries, &self.tables, self.measure.origin())?;
        let (base, queries) = (base.vectors(), queries.vectors());
        let candidates = warpnear_io::read_id_rows(&self.candidates)?;
        if candidates.rows() != queries.rows() {
            return Err(self.bad_candidates(format!(
                "it has {} rows for {} queries; supply a row of candidates for each, and no header of numbers",
                candidates.rows(),
                queries.rows()
            )));
        }
        let named = rows_named(&candidates, base.rows())?;
        input::warn_of_non_finite(&self.base, base, named, "as candidates they are dropped");
        self.destination.prepare(false, [&self.base, &self.queries, &self.candidates])?;
        let params = RefineParams::new().metric(self.measure.metric);
        let found = progress::answer_in_batches(device, [queries.rows(), self.k], |batch, out| {
            let (first, candidates) = (batch.start, candidates.view().slice_rows(batch.clone())?);
            refine_into(device, base, queries.slice_rows(batch)?, candidates, &params, out).map_err(|error| {
                let Error::NoSuchCandidate { query, candidate, rows, .. } = error else { return error };
                self.bad_candidates(Error::no_such_candidate(first + query, candidate, rows).to_string())
            })
        })?;
        self.destination.write(&found)
    }

    fn bad_candidates(&self, reason: String) -> Error {
        Error::invalid_file(&self.candidates, reason)
    }
}

/// The distinct rows that are some query's candidate.
fn rows_named(candidates: &Matrix<i64>, rows: usize) -> Result<Vec<usize>> {
    let row = |id: i64| usize::try_from(id).ok().filter(|&row| row < rows);
    let mut named: Vec<usize> = candidates.to_vec()?.into_iter().filter_map(row).collect();
    named.par_sort_unstable();
    named.dedup();
    Ok(named)
}
