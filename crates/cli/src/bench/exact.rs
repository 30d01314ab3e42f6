//! The `exact` job.

use warpnear_core::Result;
use warpnear_search::exact::{SearchParams, search};

use super::Bench;
use super::timing::rounded;

pub fn run(bench: &Bench<'_>) -> Result<()> {
    let params = SearchParams::new().metric(bench.metric);
    let (timing, found) =
        bench.time(3, || search(bench.device, bench.base, bench.queries, bench.k, &params))?;
    bench.report("exact search", &timing, &[("recall", rounded(bench.recall(&found)?))])
}
