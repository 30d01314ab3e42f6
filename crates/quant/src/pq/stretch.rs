//! Codebooks for residuals that are ranked by distance.
//!
//! A codeword is the mean of its members, so a decoded residual is shorter than the true one. That flatters the
//! rows that are far from their centroid. Lengthening the codewords a little raises the error by about a
//! hundredth, but ranks better.

use warpnear_core::Result;
use warpnear_tensor::Matrix;

use super::Shape;
use super::lloyd::{DEFAULT_ITERATIONS, iterate};

/// A codebook's gain is 1, plus this times the share of its sub-vectors' energy that it loses.
const STRETCH: f64 = 0.25;

/// That share is measured on about this many values, and on no fewer rows than this.
const MEASURED_VALUES: usize = 1 << 16;
const FEWEST_MEASURED_ROWS: usize = 64;

/// Trains on a sample of residuals. A codebook that loses nothing stays as it is.
pub(crate) fn train_stretched(shape: Shape, sample: &Matrix<f32>) -> Result<Vec<f32>> {
    let lloyd = iterate(shape, sample, None, DEFAULT_ITERATIONS)?;
    let count = (MEASURED_VALUES / shape.dim).max(FEWEST_MEASURED_ROWS).min(sample.rows());
    let (rows, nearest) = (sample.buffer().read(0..count * shape.dim)?, lloyd.nearest(count)?);
    let mut codebooks = lloyd.codebooks()?;
    for part in 0..shape.codes {
        let (columns, codebook) = (shape.columns(part), &mut codebooks[shape.codebook(part)]);
        let (mut lost, mut energy) = (0.0, 0.0);
        for (row, numbers) in rows.chunks(shape.dim).zip(nearest.chunks(shape.codes)) {
            let codeword = &codebook[usize::from(numbers[part]) * columns.len()..];
            for (&value, &decoded) in row[columns.clone()].iter().zip(codeword) {
                lost += (f64::from(value) - f64::from(decoded)).powi(2);
                energy += f64::from(value).powi(2);
            }
        }
        let gain = if lost > 0.0 { (1.0 + STRETCH * (lost / energy).min(1.0)) as f32 } else { 1.0 };
        codebook.iter_mut().for_each(|value| *value = (*value * gain).clamp(f32::MIN, f32::MAX));
    }
    Ok(codebooks)
}
