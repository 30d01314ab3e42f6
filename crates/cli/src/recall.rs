//! The share of the true neighbours that a search found.

use warpnear_core::Result;
use warpnear_tensor::MatrixView;

/// Counts ids, row by row, in any order. Padding in `truth` is not counted.
pub fn recall(found: MatrixView<'_, i64>, truth: MatrixView<'_, i64>) -> Result<f64> {
    let (mut found_ids, true_ids) = (found.to_vec()?, truth.to_vec()?);
    let (mut hits, mut wanted) = (0, 0usize);
    for (found, truth) in
        found_ids.chunks_mut(found.columns().max(1)).zip(true_ids.chunks(truth.columns().max(1)))
    {
        found.sort_unstable();
        for id in truth.iter().filter(|&&id| id != -1) {
            hits += usize::from(found.binary_search(id).is_ok());
            wanted += 1;
        }
    }
    Ok(if wanted == 0 { 1.0 } else { hits as f64 / wanted as f64 })
}
