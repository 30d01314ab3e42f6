//! Graphs by exact search, for few rows or very many neighbours.

use warpnear_core::internal::try_collect;
use warpnear_search::exact;
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, Matrix, Metric, Result, Vectors};

use crate::progress::Reporter;
use crate::{Draft, GraphParams};

/// The largest `k` of a descent.
const MAX_DEGREE: usize = 1024;

/// Whether exact search takes the place of the descent. docs/graphs.md gives the same rule.
pub(crate) fn is_better(device: &Device, rows: usize, k: usize, params: &GraphParams<'_>) -> bool {
    let least = if device.is_cpu() { 8_192 } else { 16_384 };
    k == 0 || k > MAX_DEGREE || rows < params.exact_below.unwrap_or(least.max(128 * k)).max(2)
}

/// Exactly `k` candidates for each row.
pub(crate) fn draft(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    metric: Metric,
    mut reporter: Reporter<'_>,
) -> Result<Draft> {
    let mut candidates = Matrix::unwritten(device, [rows.rows(), k])?;
    let (params, searched) =
        (exact::SearchParams::new().metric(metric), if k == 0 { 0 } else { rows.rows() });
    let busy = if device.is_cpu() { 1024 * rayon::current_num_threads() } else { 1 << 14 };
    for batch in batches(searched, busy.min(device.scratch_budget() / (24 * (k + 1)))) {
        let found =
            exact::search(device, rows, rows.slice_rows(batch.clone())?, k + 1, &params)?.ids.to_vec()?;
        let lists = found.chunks_exact(k + 1).zip(batch.clone());
        let others = lists.flat_map(|(ids, row)| ids.iter().filter(move |&&id| id != row as i64).take(k));
        candidates.buffer_mut().write(batch.start * k, &try_collect(others.map(|&id| id as u32))?)?;
        reporter.report(batch.end as f32 / rows.rows() as f32)?;
    }
    Ok(Draft { candidates, order: None, finite: None, recall: Some(1.0), rounds: 0 })
}
