//! The `refine` job.

use warpnear_core::Result;
use warpnear_refine::{RefineParams, refine};

use super::Bench;

pub fn run(bench: &Bench<'_>) -> Result<()> {
    let &Bench { device, base, queries, k, metric, .. } = bench;
    let candidates = bench.id_file("candidates")?.view().slice_rows(0..queries.rows())?.to_device(device)?;
    let params = RefineParams::new().metric(metric);
    let (timing, _) = bench.time(7, || refine(device, base, queries, &candidates, k, &params))?;
    bench.report(&format!("refine {} to {k}", candidates.columns()), &timing, &[])
}
