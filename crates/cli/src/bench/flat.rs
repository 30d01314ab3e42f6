//! The `flat` job.

use warpnear::flat::{Index, IndexParams, SearchParams};
use warpnear_core::Result;

use super::Bench;
use super::timing::rounded;

/// The smaller batches that are timed. Each run has queries of its own.
const BATCHES: [usize; 2] = [1, 32];

pub fn run(bench: &Bench<'_>) -> Result<()> {
    let index = Index::build(bench.device, bench.base, &IndexParams::new().metric(bench.metric))?;
    let (all, params) = (bench.queries.rows(), SearchParams::new());
    let (timing, found) = bench.time(3, || index.search(bench.queries, bench.k, &params))?;
    let details = [("recall", rounded(bench.recall(&found)?)), ("bytes", index.memory_bytes().into())];
    bench.report("flat search", &timing, &details)?;
    for batch in BATCHES.into_iter().filter(|&batch| batch < all) {
        let mut next = 0;
        let (timing, _) = bench.time(51, || {
            let first = if next + batch <= all { next } else { 0 };
            next = first + batch;
            index.search(bench.queries.slice_rows(first..next)?, bench.k, &params)
        })?;
        bench.report("flat search, few queries", &timing, &[("batch", batch.into())])?;
    }
    Ok(())
}
