//! `warpnear graph`.

use std::path::PathBuf;

use warpnear_core::Result;
use warpnear_nndescent::{GraphParams, build_with_progress};

use crate::output::{Destination, MetricOption, count};
use crate::search::number;
use crate::{Session, input, progress};

/// Find each row's nearest other rows: a k-nearest-neighbour graph
///
/// Ids are row numbers of BASE, from 0. Large sets are searched approximately, by NN-Descent, and a note gives
/// the recall as a sample shows it. Distances are always exact.
///
/// Example: warpnear graph base.npy -k 15 --include-self -o graph
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Graph {
    /// The vectors, a row each
    base: PathBuf,
    /// How many neighbours to find for each row
    #[arg(short, value_parser = count())]
    k: usize,
    #[command(flatten)]
    measure: MetricOption,
    /// Put each row first among its own K neighbours, as UMAP wants it
    #[arg(long)]
    include_self: bool,
    /// The share of the true neighbours to aim for
    #[arg(long, value_name = "R", default_value_t = 0.99, value_parser = number(0.0, 1.0))]
    recall: f64,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    tables: input::Tables,
}

impl Graph {
    pub fn run(&self, Session { device, seed }: &Session) -> Result<()> {
        let base = input::open_at(&self.base, &self.tables, self.measure.origin())?;
        let rows = base.vectors();
        input::warn_of_non_finite(
            &self.base,
            rows,
            0..rows.rows(),
            "they have no neighbours and are nobody's",
        );
        self.destination.prepare(false, [&self.base])?;
        let params = GraphParams::new().metric(self.measure.metric).seed(*seed);
        let params = params.include_self(self.include_self).target_recall(self.recall);
        let graph = build_with_progress(device, rows, self.k, &params, progress::of_graph())?;
        match graph.recall.filter(|_| graph.rounds > 0 || graph.recall != Some(1.0)) {
            Some(recall) if recall < self.recall => {
                eprintln!(
                    "warning: recall stopped rising at about {recall:.3}; `warpnear exact` finds every neighbour"
                );
            }
            Some(recall) => eprintln!("note: recall is about {recall:.3}"),
            None => {}
        }
        self.destination.write(&graph.neighbors)
    }
}
