//! Top-k on the CPU.

use rayon::prelude::*;
use warpnear_core::{Device, Result};
use warpnear_tensor::internal::batches;

use crate::cpu::Best;
use crate::{MatrixView, NeighborsMut};

pub(super) fn select(
    device: &Device,
    scores: MatrixView<'_, f32>,
    largest: bool,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (k, sign) = (out.k(), if largest { -1.0 } else { 1.0 });
    let staged_bytes = if scores.device() == device { 0 } else { scores.columns() * size_of::<f32>() };
    for batch in
        batches(scores.rows(), device.scratch_budget().checked_div(staged_bytes).unwrap_or(usize::MAX))
    {
        let mut copy = None;
        let scores = scores.slice_rows(batch.clone())?.on(device, &mut copy)?;
        Best::check_memory(k.min(scores.columns()))?;
        let mut out = out.slice(batch);
        let (ids, distances) = out.host();
        ids.par_chunks_mut(k).zip(distances.par_chunks_mut(k)).enumerate().for_each(|(row, result)| {
            let mut best = Best::new(k);
            if scores.columns() > 0 {
                let columns = scores.host_row(row).iter().zip(0..);
                columns.for_each(|(&score, column)| best.offer(sign * f64::from(score), column));
            }
            best.write(result, |column| column as i64, |key| (sign * key) as f32);
        });
    }
    Ok(())
}
