//! Graphs that are built in parts, which a small scratch budget brings about.

use std::ops::ControlFlow;

use warpnear_nndescent::{GraphParams, Progress, Start, build, build_with_progress};
use warpnear_tests::{
    Device, ElementType, Error, Found, MatrixView, Metric, Result, Rows, assert_error, fail_some_allocations,
    on_devices, on_real_devices, sized, warnings_of,
};

use crate::{assert_recall, assert_well_formed, checked_recall};

const K: usize = 8;

/// The device, with a budget under which these rows are too many for one piece.
fn frugal(device: &Device, rows: &Rows) -> Device {
    device.clone().with_scratch_budget(100 * rows.rows())
}

fn params<'a>(metric: Metric) -> GraphParams<'a> {
    GraphParams::new().metric(metric).exact_below(0).recall_sample(100)
}

fn every_metric_reaches_its_recall(device: &Device) -> Result<()> {
    let count = sized(device, [1_000, 1_000, 20_000]);
    let rows = Rows::clustered([count, 12], 20, 1).spoiled([0, 77, count - 1]);
    let bits = Rows::clustered([count, 128], 20, 2).signs();
    for &metric in Metric::ALL.iter() {
        let rows = if metric.reads_bits() { &bits } else { &rows };
        let graph = assert_recall(&frugal(device, rows), rows, K, (metric, params(metric)), 0.98)?;
        assert!(graph.recall > Some(0.97), "{metric}: {:?}", graph.recall);
    }
    Ok(())
}

fn rows_stay_where_they_are_and_give_the_same_bytes(device: &Device) -> Result<()> {
    let count = sized(device, [3_000, 3_000, 100_000]);
    let rows = Rows::clustered([count, 4], 20, 3);
    let rows = Rows::from_fn([count, 128], |row, column| rows.row(row)[column % 4]).spoiled([5, 9]);
    let (frugal, params) = (frugal(device, &rows), params(Metric::L2).target_recall(0.95));
    device.ledger().take_peak();
    let (graph, warnings) = warnings_of(|| build(&frugal, &rows, K, &params));
    let (graph, peak) = (graph?, device.ledger().take_peak());
    assert!(peak < count * 4 * rows.dim(), "{peak} bytes would hold all rows");
    assert!(warnings.len() == 1 && warnings[0].starts_with(&format!("2 of {count} rows")), "{warnings:?}");
    assert!(checked_recall(&rows, Metric::L2, &graph) > 0.95);
    assert!(Found::from(graph.neighbors) == build(&frugal, &rows, K, &params)?.neighbors.into());
    Ok(())
}

fn crowds_and_missing_rows_are_handled(device: &Device) -> Result<()> {
    let count = sized(device, [1_200, 1_200, 30_000]);
    let spread = Rows::clustered([count, 8], 10, 4);
    let crowded = |scale: f32| {
        let value = |row: usize, column: usize| spread.row(row)[column];
        let shrunk = |row, column| value(0, column) + scale * value(row, column);
        Rows::from_fn(
            [count, 8],
            |row, column| if row % 10 == 0 { value(row, column) } else { shrunk(row, column) },
        )
    };
    let few_finite = |kept: usize| {
        spread.select(0..count).spoiled((0..count).filter(|row| row % 40 != 0 || row / 40 >= kept))
    };
    for rows in
        [crowded(0.0), crowded(1e-2), spread.map(|_| 3.0), few_finite(30), few_finite(3), few_finite(0)]
    {
        assert_recall(&frugal(device, &rows), &rows, K, (Metric::L2, params(Metric::L2)), 0.97)?;
    }
    Ok(())
}

fn the_callers_graph_and_listener_are_heeded(device: &Device) -> Result<()> {
    let rows = Rows::clustered([1_500, 8], 10, 5);
    let (frugal, mut seen) = (frugal(device, &rows), Vec::<Progress>::new());
    let graph = build_with_progress(&frugal, &rows, K, &params(Metric::L2), |progress| {
        seen.push(progress.clone());
        ControlFlow::Continue(())
    })?;
    assert!(seen.is_sorted_by_key(|progress| progress.done) && seen[seen.len() - 1].done == 1.0);
    let until_half = |progress: &Progress| {
        if progress.done < 0.5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    assert!(matches!(
        build_with_progress(&frugal, &rows, K, &params(Metric::L2), until_half),
        Err(Error::Cancelled)
    ));

    // Without a round of descent, only the caller's graph can have brought the neighbours.
    let mut ids = graph.neighbors.ids.to_vec()?;
    let from = |ids: &[i64]| {
        let start = Start::Graph(MatrixView::from_slice(ids, [rows.rows(), K])?);
        build(&frugal, &rows, K, &params(Metric::L2).start(start).max_rounds(0))
    };
    assert!(checked_recall(&rows, Metric::L2, &from(&ids)?) > 0.97);
    ids[700 * K] = 1_500;
    assert_error(from(&ids), &["row 700", "id 1500"]);
    Ok(())
}

fn running_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let rows = Rows::clustered([400, 4], 5, 6);
    let frugal = frugal(device, &rows);
    let graph =
        fail_some_allocations(device, || build(&frugal, &rows, 4, &params(Metric::L2).target_recall(0.5)))?;
    assert_well_formed(&rows, &graph.neighbors.into());
    Ok(())
}

on_real_devices!(
    every_metric_reaches_its_recall,
    rows_stay_where_they_are_and_give_the_same_bytes,
    crowds_and_missing_rows_are_handled,
    the_callers_graph_and_listener_are_heeded,
    running_out_of_memory_is_an_error,
);

fn each_row_comes_before_the_best_of_its_parts(device: &Device) -> Result<()> {
    let count = sized(device, [150, 1_000, 20_000]);
    let rows = Rows::clustered([count, 4], 3, 7).converted(ElementType::F16).spoiled([3]);
    let params = params(Metric::L2).include_self(true).recall_sample(0).target_recall(0.9);
    let mut graph = build(&frugal(device, &rows), &rows, 5, &params)?;
    let found = Found::from(&graph.neighbors);
    for row in 0..count {
        let own = if row == 3 { (-1, f32::INFINITY) } else { (row as i64, 0.0) };
        assert_eq!((found.row(row).0[0], found.row(row).1[0]), own);
    }
    graph.neighbors.ids = graph.neighbors.ids.view().slice_columns(1..5)?.to_device(device)?;
    graph.neighbors.distances = graph.neighbors.distances.view().slice_columns(1..5)?.to_device(device)?;
    assert!(checked_recall(&rows, Metric::L2, &graph) > 0.93);
    Ok(())
}
on_devices!(each_row_comes_before_the_best_of_its_parts: cpu, simulator, cuda);
