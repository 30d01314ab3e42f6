//! `warpnear bench`: times warpnear alone, from Rust. `benches/measure.py` compares it with the peers.
//!
//! A job is a function in a file of its own, and a line of [`JOBS`].

mod cagra;
mod callers;
mod exact;
mod flat;
mod graph;
mod ivf;
mod live;
mod recall;
mod refine;
mod set;
mod tenants;
mod timing;

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use warpnear_core::{Error, Metric, Result};

use self::recall::Kind;
use self::set::Bench;
use crate::Session;
use crate::output::{MetricOption, count};

type Job = fn(&Bench<'_>) -> Result<()>;

const BITS_GRAPH: &str = "graph-hamming";

const JOBS: &[(&str, Job)] = &[
    ("refine", refine::run),
    ("exact", exact::run),
    ("flat", flat::run),
    ("ivf-flat", ivf::flat),
    ("ivf-sq8", ivf::sq8),
    ("ivf-pq", ivf::pq),
    ("ivf-rq4", ivf::rq4),
    ("ivf-codecs", ivf::codecs),
    ("ivf-change", live::change),
    ("ivf-filter", live::filter),
    ("ivf-serve", live::serve),
    ("graph-l2", |bench| graph::run(bench, Metric::L2)),
    ("graph-l1", |bench| graph::run(bench, Metric::L1)),
    ("graph-cosine", |bench| graph::run(bench, Metric::Cosine)),
    ("graph-ip", |bench| graph::run(bench, Metric::InnerProduct)),
    (BITS_GRAPH, |bench| graph::run(bench, Metric::Hamming)),
    ("cagra", cagra::run),
    ("cagra-live", cagra::live),
    ("cagra-few", cagra::few),
    ("ivf-recall", |bench| recall::recall(bench, Kind::IvfFlat)),
    ("ivf-pq-recall", |bench| recall::recall(bench, Kind::IvfPq)),
    ("cagra-recall", |bench| recall::recall(bench, Kind::Cagra)),
    ("ivf-growth", |bench| recall::growth(bench, Kind::IvfFlat)),
    ("ivf-pq-growth", |bench| recall::growth(bench, Kind::IvfPq)),
    ("cagra-growth", |bench| recall::growth(bench, Kind::Cagra)),
    ("callers", callers::run),
    ("cagra-tenants", tenants::cagra),
    ("ivf-tenants", tenants::ivf),
    ("collection-tenants", tenants::collection),
];

/// Time each job on a benchmark set, and print a JSON line for each measurement
///
/// Inputs and outputs are on the device. A time is the host's clock around a call, which waits for the
/// device: the median of several runs after one warm-up. Recall counts ids.
#[derive(clap::Args)]
pub struct Options {
    /// A folder with base.npy and queries.npy, as benches/datasets.py makes it
    set_dir: PathBuf,
    /// The jobs to run [default: all that suit the metric]
    #[arg(value_name = "JOB", value_parser = PossibleValuesParser::new(JOBS.iter().map(|(name, _)| name)))]
    jobs: Vec<String>,
    /// How many neighbours to find for each query
    #[arg(short, default_value_t = 10, value_parser = count())]
    k: usize,
    /// How many neighbours each row of a graph has
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = count())]
    degree: usize,
    /// Use only the first N queries
    #[arg(long, value_name = "N", value_parser = count())]
    queries: Option<usize>,
    #[command(flatten)]
    measure: MetricOption,
    /// Search with these probes or widths, and not with rising ones until recall is 0.99
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = count())]
    efforts: Vec<usize>,
    /// Leave the rows and queries in host memory, so that each time includes their transfer
    #[arg(long)]
    host: bool,
    /// Run each measurement once more, and print the time of each kernel to standard error
    #[arg(long)]
    profile: bool,
}

/// Whether a job can read the rows that `metric` is for.
fn suits(job: &str, metric: Metric) -> bool {
    match job {
        BITS_GRAPH => metric.reads_bits(),
        _ => !metric.reads_bits() || !(job.starts_with("ivf") || job.starts_with("graph")),
    }
}

impl Options {
    pub fn run(&self, session: &Session) -> Result<()> {
        let chosen = JOBS.iter().filter(|(name, _)| match self.jobs.is_empty() {
            true => suits(name, self.measure.metric),
            false => self.jobs.iter().any(|job| job == name),
        });
        let mut failed = Vec::new();
        Bench::with(session, self, |bench| {
            for (name, job) in chosen {
                // One failure must not cost the other measurements.
                if let Err(error) = job(bench) {
                    eprintln!("warpnear {name} failed: {error}");
                    failed.push(*name);
                }
            }
        })?;
        match failed.is_empty() {
            true => Ok(()),
            false => Err(Error::InvalidInput(format!("these jobs failed: {}", failed.join(", ")))),
        }
    }
}
