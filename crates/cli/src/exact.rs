//! `warpnear exact`.

use std::path::PathBuf;

use warpnear_core::Result;
use warpnear_search::exact::{SearchParams, search_into};

use crate::output::{Destination, MetricOption, count};
use crate::{Session, input, progress};

/// Find each query's nearest rows by comparing it with all of them
///
/// Ids are row numbers of BASE, from 0. A query with fewer than K results is padded with id -1.
///
/// Example: warpnear exact base.npy queries.npy -k 10 --metric cosine -o results
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Exact {
    /// The vectors to search, a row each
    base: PathBuf,
    /// The vectors to search for, a row each
    queries: PathBuf,
    /// How many neighbours to find for each query
    #[arg(short, value_parser = count())]
    k: usize,
    #[command(flatten)]
    measure: MetricOption,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    tables: input::Tables,
}

impl Exact {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        let (base, queries) =
            input::open_pair_at(&self.base, &self.queries, &self.tables, self.measure.origin())?;
        let (base, queries) = (base.vectors(), queries.vectors());
        input::warn_of_non_finite(&self.base, base, 0..base.rows(), "they are never found");
        self.destination.prepare(false, [&self.base, &self.queries])?;
        let params = SearchParams::new().metric(self.measure.metric);
        let found = progress::answer_in_batches(device, [queries.rows(), self.k], |batch, out| {
            search_into(device, base, queries.slice_rows(batch)?, &params, out)
        })?;
        self.destination.write(&found)
    }
}
