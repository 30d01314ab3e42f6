//! The `graph-*` jobs.

use std::ops::ControlFlow;
use std::time::Instant;

use warpnear_core::{Metric, Result};
use warpnear_nndescent::{GraphParams, Progress, build, build_with_progress};
use warpnear_search::exact;
use warpnear_tensor::Matrix;

use super::Bench;
use super::timing::rounded;
use crate::recall::recall;

/// The rows of the build that loads the kernels.
const WARM_ROWS: usize = 5001;

/// The first rows, whose recall is measured.
const CHECKED_ROWS: usize = 1000;

pub fn run(bench: &Bench<'_>, metric: Metric) -> Result<()> {
    let (device, base, degree) = (bench.device, bench.base, bench.options.degree);
    let truth = truth(bench, metric)?;
    let params = GraphParams::new().metric(metric).seed(bench.seed);
    build(device, base.slice_rows(0..base.rows().min(WARM_ROWS))?, degree, &params.clone().exact_below(0))?;

    device.ledger().take_peak();
    let held = device.ledger().used();
    let (timing, (graph, steps, peak)) = bench.time_once(
        || Ok(Instant::now()),
        |start| {
            let mut steps = Vec::new();
            let graph = build_with_progress(device, base, degree, &params, |progress| {
                steps.push((start.elapsed(), progress.clone()));
                ControlFlow::Continue(())
            })?;
            Ok((graph, steps, device.ledger().take_peak() - held))
        },
    )?;
    let found = graph.neighbors.ids.view().slice_rows(0..truth.rows())?;
    let details = [
        ("degree", degree.into()),
        ("iterations", graph.rounds.into()),
        ("recall", rounded(recall(found, truth.view())?)),
        ("estimate", graph.recall.map(rounded).into()),
        ("peak_mb", (peak / 1_000_000).into()),
    ];
    bench.report(&format!("knn graph {metric}"), &timing, &details)?;
    for (time, Progress { rounds, changes, recall, .. }) in steps.iter().filter(|_| bench.options.profile) {
        let recall = recall.map_or(String::new(), |recall| format!(", recall {recall:.4}"));
        eprintln!(
            "  at {:9.1} ms: {rounds:2} rounds, {changes:10} changes{recall}",
            time.as_secs_f64() * 1e3
        );
    }
    Ok(())
}

/// The nearest other rows of each of the first rows.
fn truth(bench: &Bench<'_>, metric: Metric) -> Result<Matrix<i64>> {
    let (name, degree) = (format!("graph-truth-{metric}"), bench.options.degree);
    if bench.options.set_dir.join(format!("{name}.npy")).exists() {
        let truth = bench.id_file(&name)?;
        if truth.columns() >= degree {
            return truth.view().slice_columns(0..degree)?.to_device(bench.device);
        }
    }
    eprintln!("note: the set has no graph for this metric and degree, so recall is against our exact search");
    let count = bench.base.rows().min(CHECKED_ROWS);
    let (first, params) = (bench.base.slice_rows(0..count)?, exact::SearchParams::new().metric(metric));
    let ids = exact::search(bench.device, bench.base, first, degree + 1, &params)?.ids.to_vec()?;
    // Under `ip` a row need not be its own nearest.
    let lists = ids.chunks_exact(degree + 1).zip(0..);
    let others = lists.flat_map(|(ids, row)| ids.iter().filter(move |&&id| id != row).take(degree));
    Matrix::from_vec(bench.device, others.copied().collect(), [count, degree])
}
