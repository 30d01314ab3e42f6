//! Searches that name a recall, and the indexes that keep originals or train again to reach it.

mod calls;
mod growth;
mod history;
mod originals;
mod promise;
mod rabitq;
mod tenants;
mod topics;

use std::collections::HashSet;

use warpnear::{Index, Request, cagra, ivf};
use warpnear_tests::{Device, Found, Metric, Result, Rows};

/// The contract's margin.
const SLACK: f64 = 0.02;

/// An IVF and a CAGRA index with default parameters.
fn both_kinds(device: &Device, rows: &Rows, metric: Metric) -> Result<[Box<dyn Index>; 2]> {
    Ok([
        Box::new(ivf::Index::build(device, rows, &ivf::IndexParams::new().metric(metric))?),
        Box::new(cagra::Index::build(device, rows, &cagra::IndexParams::new().metric(metric))?),
    ])
}

fn search(index: &dyn Index, queries: &Rows, k: usize, request: &Request<'_>) -> Result<Found> {
    Ok(index.search(queries.into(), k, request)?.into())
}

/// The share of the first of the `truth` that was found.
fn recall(found: &Found, truth: &Found) -> f64 {
    let hits = |query| {
        let found: HashSet<_> = found.row(query).0.iter().collect();
        truth.row(query).0[..found.len().min(truth.k)].iter().filter(|id| found.contains(id)).count()
    };
    (0..found.ids.len() / found.k).map(hits).sum::<usize>() as f64 / found.ids.len() as f64
}

/// Asserts the promise for each `k` and recall.
#[track_caller]
fn assert_recalls(
    index: &dyn Index,
    (queries, truth): (&Rows, &Found),
    ks: &[usize],
    base: &Request<'_>,
) -> Result<()> {
    for (&k, asked) in ks.iter().flat_map(|k| [0.9, 0.95, 0.99].map(|asked| (k, asked))) {
        let reached = recall(&search(index, queries, k, &base.clone().recall(asked))?, truth);
        assert!(reached >= asked - SLACK, "{reached} for {asked} at k = {k} in {index:?}");
    }
    Ok(())
}

/// Rows that are spread evenly over a curved surface of `latent` dimensions, as embeddings are.
fn curved([rows, dim]: [usize; 2], latent: usize, seed: u64) -> Rows {
    let (points, axes) = (Rows::gaussian([rows, latent], seed), Rows::gaussian([dim, latent], 99));
    let along = |row, column| points.row(row).iter().zip(axes.row(column)).map(|(a, b)| a * b).sum::<f32>();
    Rows::from_fn([rows, dim], |row, column| (along(row, column) / (latent as f32).sqrt()).tanh())
}
