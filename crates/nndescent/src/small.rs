//! Graphs by exact search, for few rows or very many neighbours.

use warpnear_core::internal::Launch;
use warpnear_kernels::nndescent::OTHERS;
use warpnear_kernels::nndescent::others::{Others, other};
use warpnear_search::internal::{Scan, Scratch};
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
    let searched = if k == 0 { 0 } else { rows.rows() };
    let busy = if device.is_cpu() { 1024 * rayon::current_num_threads() } else { 1 << 14 };
    for batch in batches(searched, busy.min(device.scratch_budget() / (24 * (k + 1)))) {
        let queries = rows.slice_rows(batch.clone())?;
        let found = Scan::new(rows, metric).nearest(Scratch::of(device), queries, k + 1)?.ids;
        keep_others(&found, batch.start, &mut candidates)?;
        reporter.report(batch.end as f32 / rows.rows() as f32)?;
    }
    Ok(Draft { candidates, order: None, finite: None, recall: Some(1.0), rounds: 0 })
}

/// Writes the candidates of the rows from `first` on: what was `found` for each, but for itself.
fn keep_others(found: &Matrix<i64>, first: usize, candidates: &mut Matrix<u32>) -> Result<()> {
    let (device, count, k) = (found.device(), found.rows(), candidates.columns());
    assert!(first + count <= candidates.rows() && found.columns() == k + 1 && candidates.device() == device);
    if device.is_cpu() {
        let lists = candidates.buffer_mut().host_mut()[first * k..].chunks_exact_mut(k);
        for ((list, found), row) in lists.zip(found.buffer().host().chunks_exact(k + 1)).zip(first as u32..) {
            list.iter_mut()
                .zip(0..)
                .for_each(|(to, place)| *to = other(row, place, |rank| found[rank as usize]));
        }
        return Ok(());
    }
    let others = candidates.view().global().offset((first * k) as u64);
    let job = Others {
        found: found.view().global(),
        first: first as u32,
        count: count as u32,
        k: k as u32,
        others,
    };
    // SAFETY: the shapes were checked.
    unsafe { device.launch(&OTHERS, Launch::covering(count * k), &job) }
}
