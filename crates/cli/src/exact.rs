//! `warpnear exact`.

use std::path::PathBuf;

use warpnear_core::Result;
use warpnear_io::ReadParams;
use warpnear_search::exact::{SearchParams, search_into};

use crate::output::{Destination, MetricOption, count};
use crate::{Session, input, progress};

/// Find each query's nearest rows by comparing it with all of them
///
/// Ids are row numbers of BASE, from 0, or those in its --id-column. A query with fewer than K results is padded with id -1.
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
    /// The column of BASE that has the ids, by its name or its position from 1
    #[arg(long, value_name = "NAME", help_heading = "CSV and Parquet options")]
    id_column: Option<String>,
}

impl Exact {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        let params = self.tables.params().origin(self.measure.origin());
        let base = input::read(&self.base, &self.id_column.iter().fold(params, ReadParams::id_column))?;
        let queries = input::open_queries_for(&self.queries, &self.tables, (&self.base, &base))?;
        let (base, ids, queries) = (base.vectors(), base.ids(), queries.vectors());
        input::check_ids(&self.base, ids.unwrap_or_default(), 0)?;
        input::warn_of_non_finite(&self.base, base, 0..base.rows(), "they are never found");
        self.destination.prepare(false, [&self.base, &self.queries])?;
        let params = SearchParams::new().metric(self.measure.metric);
        let mut found = progress::answer_in_batches(device, [queries.rows(), self.k], |batch, out| {
            search_into(device, base, queries.slice_rows(batch)?, &params, out)
        })?;
        if let Some(ids) = ids {
            let rows = found.ids.buffer_mut().host_mut().iter_mut().filter(|row| **row != -1);
            rows.for_each(|row| *row = ids[*row as usize]);
        }
        self.destination.write(&found)
    }
}
