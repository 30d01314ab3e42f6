//! k-nearest-neighbour graphs.

mod calls;
mod fashion;
mod inputs;
mod parts;
mod recall;

use rayon::prelude::*;
use warpnear_nndescent::{Graph, GraphParams, build};
use warpnear_tests::{Device, Found, Metric, Reference, Result, Rows};

/// The most rows of a graph that are compared with the reference.
const CHECKED_ROWS: usize = 200;

/// Parameters under which even few rows are joined, and not searched exactly.
fn by_descent<'a>(metric: Metric) -> GraphParams<'a> {
    GraphParams::new().metric(metric).exact_below(0).recall_sample(48)
}

/// Asserts that no list has its own row or a repeat, and that each has as many finite rows as it can.
#[track_caller]
fn assert_well_formed(rows: &Rows, found: &Found) {
    let finite = Vec::from_iter((0..rows.rows()).map(|row| rows.is_finite(row)));
    let others = finite.iter().filter(|&&finite| finite).count().saturating_sub(1);
    assert_eq!(found.ids.len(), rows.rows() * found.k);
    let is_wrong = |&row: &usize| {
        let (ids, padding) = found.row(row).0.split_at(if finite[row] { found.k.min(others) } else { 0 });
        let mut distinct = ids.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        distinct.retain(|&id| id >= 0 && id != row as i64 && finite[id as usize]);
        distinct.len() != ids.len() || padding.iter().any(|&id| id != -1)
    };
    if let Some(row) = (0..rows.rows()).into_par_iter().find_first(is_wrong) {
        panic!("row {row}: {:?}", found.row(row).0);
    }
}

/// Checks a graph's form, and the order and distances of its first rows. Returns their recall, in which a row that
/// ties with the last true neighbour counts.
#[track_caller]
fn checked_recall(rows: &Rows, metric: Metric, graph: &Graph) -> f64 {
    let found = Found::from(&graph.neighbors);
    assert_well_formed(rows, &found);
    let (first, k) = (rows.select(0..rows.rows().min(CHECKED_ROWS)), found.k);
    let reference = Reference::new(rows, &first, metric);
    let (ids, distances) = (&found.ids[..first.rows() * k], &found.distances[..first.rows() * k]);
    reference.assert_true_distances(Found { ids: ids.to_vec(), distances: distances.to_vec(), k });

    let (truth, sign) = (reference.nearest(k + 1), f64::from(metric.padding().signum()));
    let (mut hits, mut wanted) = (0, 0);
    for row in 0..first.rows() {
        let ranks = |ids: &[i64]| {
            let others = ids.iter().filter(|&&id| id != -1 && id != row as i64).take(k);
            Vec::from_iter(
                others
                    .map(|&id| sign * warpnear_tests::distance(metric, rows.row(row), rows.row(id as usize))),
            )
        };
        let nearest = ranks(truth.row(row).0);
        hits += ranks(found.row(row).0).iter().filter(|&rank| Some(rank) <= nearest.last()).count();
        wanted += nearest.len();
    }
    if wanted == 0 { 1.0 } else { hits as f64 / wanted as f64 }
}

/// Builds a graph, checks it, and asserts that its recall is at least `least`.
#[track_caller]
fn assert_recall(
    device: &Device,
    rows: &Rows,
    k: usize,
    (metric, params): (Metric, GraphParams<'_>),
    least: f64,
) -> Result<Graph> {
    let graph = build(device, &rows.on(device)?, k, &params)?;
    let recall = checked_recall(rows, metric, &graph);
    let (count, dim, element) = (rows.rows(), rows.dim(), rows.element_type());
    println!("{metric}, k = {k}, {count} × {dim} {element}: {recall:.4} after {} rounds", graph.rounds);
    assert!(recall >= least, "the recall is {recall}, where {least} is due");
    Ok(graph)
}
