//! Trains all the codebooks together, by Lloyd's iterations.

use warpnear_core::internal::check_interrupt;
use warpnear_core::{Device, Error, Result};
use warpnear_tensor::Matrix;

use super::{Shape, cpu, gpu};
use crate::batch::Batch;

pub(crate) const DEFAULT_ITERATIONS: usize = 25;

/// The most rows in a sample. The fixed-point sums on a card rely on it.
pub(super) const MAX_SAMPLE_ROWS: usize = 1 << 16;

/// The sample's rows for each codeword: the least that a small scratch budget leaves, and the most.
const ROWS_PER_CODEWORD: [usize; 2] = [64, 1024];

/// Codebooks in training on one device. A codeword is *empty* if the last assignment gave it no row, as every
/// codeword is before the first.
pub(super) trait Lloyd {
    /// Gives each sub-vector of the sample's first `rows` rows to its nearest codeword.
    fn assign(&mut self, rows: usize) -> Result<()>;

    /// Moves the codewords to the means of their sub-vectors if `to_means`, and then each empty one to the first
    /// sub-vector that equals no other codeword. A codebook for which there is none is perfect, and stays as it is.
    fn update(&mut self, to_means: bool) -> Result<()>;

    /// Whether the last update moved an empty codeword. Only this and the next two wait for the device.
    fn refilled(&self) -> Result<bool>;

    /// What the last assignment gave the first `rows` rows: a byte for each sub-vector.
    fn nearest(&self, rows: usize) -> Result<Vec<u8>>;

    fn codebooks(&self) -> Result<Vec<f32>>;
}

/// The rows to train on.
pub(crate) fn sample(device: &Device, shape: Shape, batch: &Batch, seed: u64) -> Result<Matrix<f32>> {
    let [least, most] = ROWS_PER_CODEWORD.map(|rows| MAX_SAMPLE_ROWS.min(rows * shape.codewords()));
    let affordable = device.scratch_budget() / (shape.dim * size_of::<f32>() + shape.codes);
    let sample = batch.sample(device, affordable.clamp(least, most), seed)?;
    if sample.rows() < shape.codewords() {
        let (rows, centroids) = (sample.rows(), shape.codewords());
        return Err(Error::too_few_vectors(rows, centroids, "PQ centroids"));
    }
    Ok(sample)
}

/// Trains on a [`sample`], starting from the codebooks `start` or else from its first distinct sub-vectors.
pub(crate) fn train(
    shape: Shape,
    sample: &Matrix<f32>,
    start: Option<&[f32]>,
    iterations: usize,
) -> Result<Vec<f32>> {
    iterate(shape, sample, start, iterations)?.codebooks()
}

/// Codebooks whose last assignment was of the whole sample.
pub(super) fn iterate<'a>(
    shape: Shape,
    sample: &'a Matrix<f32>,
    start: Option<&[f32]>,
    iterations: usize,
) -> Result<Box<dyn Lloyd + 'a>> {
    let mut lloyd: Box<dyn Lloyd> = match sample.as_slice() {
        Some(rows) => Box::new(cpu::Training::new(shape, rows, start)?),
        None => Box::new(gpu::Training::new(shape, sample, start)?),
    };
    if start.is_none() {
        lloyd.update(false)?;
    }
    // While the codewords still move far, part of the sample steers them as well as all of it does.
    let few_rows = sample.rows().min(ROWS_PER_CODEWORD[0] * shape.codewords());
    let early = iterations / 5 * 2;
    for iteration in 0..iterations {
        check_interrupt()?;
        lloyd.assign(if iteration < early { few_rows } else { sample.rows() })?;
        lloyd.update(true)?;
    }
    // The last move may have emptied a codeword. One that is refilled keeps its own row for good, so this
    // ends, and nearly always at once.
    for _ in 0..shape.codewords() {
        lloyd.assign(sample.rows())?;
        lloyd.update(false)?;
        if !lloyd.refilled()? {
            break;
        }
    }
    Ok(lloyd)
}
