//! Times each kernel of each operation on a GPU, or the whole operation on a CPU.
//!
//! `WARPNEAR_DEVICE` chooses the device; the default is `auto`.

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_nndescent::{GraphParams, Start, build};
use warpnear_quant::kmeans::{KMeans, KMeansParams};
use warpnear_refine::{RefineParams, refine};
use warpnear_search::exact;
use warpnear_search::top_k::{self, Order};
use warpnear_tensor::{Device, Matrix, Metric, Result, Value};

const K: usize = 10;
const DIM: usize = 128;

struct Suite {
    criterion: Criterion,
    device: Device,
}

impl Suite {
    fn random<T: Value>(
        &self,
        shape: [usize; 2],
        seed: u64,
        draw: impl Fn(&mut ChaCha8Rng) -> T,
    ) -> Result<Matrix<T>> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        Matrix::from_vec(&self.device, (0..shape[0] * shape[1]).map(|_| draw(&mut random)).collect(), shape)
    }

    /// Adds `operation/whole`, and `operation/KERNEL` for each kernel that it launches.
    fn measure<R>(&mut self, name: &str, operation: impl Fn() -> Result<R>) -> Result<()> {
        let ledger = self.device.ledger();
        let (outcome, kernels) = ledger.time_kernels(&operation);
        outcome?;
        let run = || drop(black_box(operation().expect("the operation has succeeded before")));
        let mut group = self.criterion.benchmark_group(name);
        group.bench_function("whole", |bencher| bencher.iter(run));
        for kernel in kernels {
            group.bench_function(kernel.name, |bencher| {
                bencher.iter_custom(|runs| {
                    let ((), times) = ledger.time_kernels(|| (0..runs).for_each(|_| run()));
                    times.iter().filter(|time| time.name == kernel.name).map(|time| time.total).sum()
                });
            });
        }
        group.finish();
        Ok(())
    }
}

fn main() -> Result<()> {
    let device: Device = std::env::var("WARPNEAR_DEVICE").as_deref().unwrap_or("auto").parse()?;
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100));
    let criterion = criterion.measurement_time(Duration::from_millis(500)).configure_from_args();
    let mut suite = Suite { criterion, device: device.clone() };

    let [rows, query_count, lists] =
        if device.is_cpu() { [50_021, 500, 128] } else { [1_000_003, 10_000, 1024] };
    let base = suite.random([rows, DIM], 1, ChaCha8Rng::random::<f32>)?;
    let queries = suite.random([query_count, DIM], 2, ChaCha8Rng::random::<f32>)?;
    let one_query = queries.view().slice_rows(0..1)?;
    let scores = suite.random([query_count, 4096], 3, ChaCha8Rng::random::<f32>)?;
    let candidates = suite.random([query_count, 100], 4, |random| random.random_range(0..rows as i64))?;

    suite.measure("top-k", || top_k::select(&device, &scores, K, Order::Smallest))?;
    suite.measure("refine", || refine(&device, &base, &queries, &candidates, K, &RefineParams::new()))?;
    suite.measure("exact", || exact::search(&device, &base, &queries, K, &exact::SearchParams::new()))?;
    suite.measure("k-means", || KMeans::train(&device, &base, &KMeansParams::new(lists).iterations(2)))?;

    let index = Index::build(&device, &base, &IndexParams::new().lists(lists))?;
    let probes = SearchParams::new().probes(32);
    suite.measure("ivf-append", || {
        Index::from_centroids(&device, index.centroids(), &IndexParams::new())?.add(&base)
    })?;
    suite.measure("ivf-search", || index.search(&queries, K, &probes))?;
    suite.measure("ivf-search-one", || index.search(one_query, K, &probes))?;

    // A fixed number of rounds from a random start, so that every join is of sampled sets.
    let nodes = base.view().slice_rows(0..rows / 10)?;
    let descent = GraphParams::new().start(Start::Random).exact_below(0).recall_sample(0).max_rounds(2);
    for metric in [Metric::L2, Metric::L1] {
        let params = descent.clone().metric(metric);
        suite.measure(&format!("graph-{metric}"), || build(&device, nodes, 32, &params))?;
    }
    suite.criterion.final_summary();
    Ok(())
}
