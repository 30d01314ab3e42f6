//! `warpnear demo`.

use std::path::PathBuf;
use std::time::Instant;

use indicatif::HumanCount;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use warpnear_core::{Device, Error, Result};
use warpnear_io::internal::Origin;
use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_refine::{RefineParams, refine};
use warpnear_search::{Neighbors, exact};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Matrix, Vectors};

use crate::output::print_line;
use crate::recall::recall;
use crate::{Session, input};

const K: usize = 10;
const APPENDS: usize = 10;
const PROBES: [usize; 3] = [1, 8, 32];
const CANDIDATES: usize = 4 * K;

/// Train an index, append to it, search it and refine, with times and recall
///
/// Recall is the share of exact search's 10 neighbours that a step finds. Without files, the data is
/// generated. Only the first 10,000 queries are used, or 1,000 on a CPU.
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Demo {
    /// The vectors to index, a row each
    #[arg(requires = "queries")]
    base: Option<PathBuf>,
    /// The vectors to search for, a row each
    queries: Option<PathBuf>,
    #[command(flatten)]
    tables: input::Tables,
}

impl Demo {
    pub fn run(&self, session: &Session) -> Result<()> {
        let (rows, queries) = if session.device.is_cpu() { (100_000, 1_000) } else { (1_000_000, 10_000) };
        let (Some(base_path), Some(query_path)) = (&self.base, &self.queries) else {
            let all = generate(rows + queries, session.seed)?;
            let all = Vectors::from(&all);
            return show(
                session,
                "generated",
                all.slice_rows(0..rows)?,
                all.slice_rows(rows..rows + queries)?,
            );
        };
        let (base, all_queries) = input::open_pair_at(base_path, query_path, &self.tables, Origin::Middle)?;
        let (base, all_queries) = (base.vectors(), all_queries.vectors());
        input::warn_of_non_finite(base_path, base, 0..base.rows(), "they are skipped");
        Error::check_range("the number of queries", all_queries.rows(), 1..=warpnear_tensor::MAX_ROWS)?;
        let queries = all_queries.slice_rows(0..queries.min(all_queries.rows()))?;
        show(session, &format!("from {}", base_path.display()), base, queries)
    }
}

/// Overlapping clusters in a few hidden dimensions, as in real embeddings.
fn generate(rows: usize, seed: u64) -> Result<Matrix<f32>> {
    const DIM: usize = 128;
    const HIDDEN: usize = 16;
    let point = |random: &mut ChaCha8Rng| -> [f32; HIDDEN] {
        std::array::from_fn(|_| random.random_range(-1.0..1.0))
    };
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let topics: Vec<_> = (0..500).map(|_| point(&mut random)).collect();
    let axes: Vec<_> = (0..DIM).map(|_| point(&mut random)).collect();
    let mut values = vec![0.0; rows * DIM];
    values.par_chunks_mut(DIM).enumerate().for_each(|(row, values)| {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(1 + row as u64);
        let (topic, offset) = (topics[random.random_range(0..topics.len())], point(&mut random));
        for (value, axis) in values.iter_mut().zip(&axes) {
            *value = (0..HIDDEN).map(|i| (topic[i] + 0.8 * offset[i]) * axis[i]).sum();
        }
    });
    Matrix::from_vec(&Device::cpu(), values, [rows, DIM])
}

fn show(session: &Session, source: &str, base: Vectors<'_>, queries: Vectors<'_>) -> Result<()> {
    let device = &session.device;
    let model = match device.is_cpu() {
        true => format!("{} threads", rayon::current_num_threads()),
        false => device.model().into(),
    };
    let [rows, query_count] = [base.rows(), queries.rows()].map(|count| HumanCount(count as u64));
    print_line(format!("Device:  {device} ({model})"))?;
    print_line(format!("Vectors: {rows} × {} {}, {source}", base.dim(), base.element_type()))?;
    print_line(format!("Queries: {query_count}, for {K} neighbours each\n"))?;
    let [mut base_copy, mut query_copy] = [Staging::default(), Staging::default()];
    let (base, queries) = (base.on(device, &mut base_copy)?, queries.on(device, &mut query_copy)?);
    if !device.is_cpu() {
        // The driver compiles each kernel on its first use, which is no part of a step's time.
        tour(session, base, queries, |_| Ok(()))?;
    }
    print_line(format!("{:44} {:>10} {:>8}", "Step", "ms", "Recall"))?;
    tour(session, base, queries, print_line)
}

fn timed<R>(step: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    let start = Instant::now();
    Ok((step()?, start.elapsed().as_secs_f64() * 1e3))
}

fn tour(
    &Session { ref device, seed }: &Session,
    base: Vectors<'_>,
    queries: Vectors<'_>,
    print: impl Fn(String) -> Result<()>,
) -> Result<()> {
    let line = |step: &str, ms: f64| format!("{step:44} {ms:10.2}");
    let (truth, ms) = timed(|| exact::search(device, base, queries, K, &exact::SearchParams::new()))?;
    print(line("Exact search", ms))?;
    let print_search = |step: &str, (found, ms): (Neighbors, f64)| {
        print(format!("{} {:8.4}", line(step, ms), recall(found.ids.view(), truth.ids.view())?))
    };

    let (mut index, ms) = timed(|| Index::train(device, base, &IndexParams::new().seed(seed)))?;
    print(line(&format!("Train {} lists", index.lists()), ms))?;
    let mut appends = batches(base.rows(), base.rows().div_ceil(APPENDS));
    let step = format!("Append in {} batches", appends.clone().count());
    let ((), ms) = timed(|| appends.try_for_each(|batch| index.add(base.slice_rows(batch)?).map(drop)))?;
    print(line(&step, ms))?;

    let search = |k, probes| index.search(queries, k, &SearchParams::new().probes(probes));
    for probes in PROBES.into_iter().filter(|&probes| probes <= index.lists()) {
        print_search(&format!("Search, probing {probes}"), timed(|| search(K, probes))?)?;
    }
    let rough = search(CANDIDATES, PROBES[2])?;
    let refined = timed(|| refine(device, base, queries, &rough.ids, K, &RefineParams::new()))?;
    print_search(&format!("Refine {CANDIDATES} candidates to {K}"), refined)
}
