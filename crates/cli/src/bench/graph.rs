//! The `graph-l2` and `graph-l1` jobs.

use std::ops::ControlFlow;
use std::time::Instant;

use warpnear_core::{Metric, Result};
use warpnear_nndescent::{GraphParams, Progress, build, build_with_progress};
use warpnear_tensor::{Matrix, exact};

use super::Bench;
use super::timing::rounded;
use crate::recall::recall;

const DEGREE: usize = 32;

/// The rows of the build that loads the kernels.
const WARM_ROWS: usize = 5001;

/// The first rows, whose recall is measured.
const CHECKED_ROWS: usize = 1000;

pub fn l2(bench: &Bench<'_>) -> Result<()> {
    run(bench, Metric::L2)
}

pub fn l1(bench: &Bench<'_>) -> Result<()> {
    run(bench, Metric::L1)
}

fn run(bench: &Bench<'_>, metric: Metric) -> Result<()> {
    let (device, base, truth) = (bench.device, bench.base, truth(bench, metric)?);
    let params = GraphParams::new().metric(metric).seed(bench.seed);
    build(device, base.slice_rows(0..base.rows().min(WARM_ROWS))?, DEGREE, &params.clone().exact_below(0))?;

    device.ledger().take_peak();
    let held = device.ledger().used();
    let (timing, (graph, steps, peak)) = bench.time_once(
        || Ok(Instant::now()),
        |start| {
            let mut steps = Vec::new();
            let graph = build_with_progress(device, base, DEGREE, &params, |progress| {
                steps.push((start.elapsed(), progress.clone()));
                ControlFlow::Continue(())
            })?;
            Ok((graph, steps, device.ledger().take_peak() - held))
        },
    )?;
    let found = graph.neighbors.ids.view().slice_rows(0..truth.rows())?;
    let details = [
        ("degree", DEGREE.into()),
        ("iterations", graph.rounds.into()),
        ("recall", rounded(recall(found, truth.view())?)),
        ("estimate", graph.recall.map(|recall| rounded(recall.into())).into()),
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
    let name = format!("graph-truth-{metric}");
    if bench.options.set_dir.join(format!("{name}.npy")).exists() {
        return bench.id_file(&name);
    }
    eprintln!("note: the set has no {name}.npy, so recall is against our exact search");
    let (device, first) = (bench.device, bench.base.slice_rows(0..bench.base.rows().min(CHECKED_ROWS))?);
    let found =
        exact::search(device, bench.base, first, DEGREE + 1, &exact::SearchParams::new().metric(metric))?;
    found.ids.view().slice_columns(1..DEGREE + 1)?.to_device(device)
}
