//! Optimised product quantization (OPQ): the codebooks and the rotation are improved in turn.

use warpnear_core::Result;
use warpnear_tensor::Matrix;

use super::{Rotator, polar};
use crate::batch::Batch;
use crate::coder::Coder;
use crate::{Codec, pq};

const ROUNDS: usize = 20;
const ITERATIONS_PER_ROUND: usize = 2;

/// A rotation has far fewer parameters than the sample has values, so part of the sample is enough.
const MAX_ROWS: usize = 1 << 14;

/// The pull towards the last rotation. It decides the directions in which the data has no extent.
const INERTIA: f64 = 1e-6;

/// A rotation, with the codebooks that were trained after it.
struct Candidate {
    rotation: Vec<f32>,
    codebooks: Vec<f32>,
    /// The rotated rows as the codebooks give them back.
    decoded: Vec<f32>,
}

struct Problem {
    codec: Codec,
    shape: pq::Shape,
    sample: Matrix<f32>,
    on_host: Vec<f32>,
}

pub(super) fn learn(codec: Codec, shape: pq::Shape, sample: Matrix<f32>, seed: u64) -> Result<Vec<f32>> {
    let (rows, dim) = (sample.rows().min(MAX_ROWS), sample.columns());
    let mut on_host = sample.view().slice_rows(0..rows)?.to_vec()?;
    standardize(&mut on_host, dim);
    let sample = Matrix::from_slice(sample.device(), &on_host, [rows, dim])?;
    let problem = Problem { codec, shape, sample, on_host };

    // Where neighbouring columns belong together, as in images, no rotation at all is by far the better start.
    let plain = problem.fit(polar::identity(dim), None)?;
    let mixed = problem.fit(polar::random_rotation(dim, seed)?, None)?;
    let mut current = if problem.error(&plain)? <= problem.error(&mixed)? { plain } else { mixed };
    for _ in 0..ROUNDS {
        polar::check_memory(dim)?;
        let Some(rotation) = problem.best_rotation(&current) else { break };
        current = problem.fit(rotation, Some(&current.codebooks))?;
    }
    Ok(current.rotation)
}

/// Centres the rows and scales them to within ±1. Neither changes the best rotation.
fn standardize(values: &mut [f32], dim: usize) {
    let mut means = vec![0f64; dim];
    let rows = (values.len() / dim) as f64;
    for row in values.chunks(dim) {
        means.iter_mut().zip(row).for_each(|(mean, &value)| *mean += f64::from(value) / rows);
    }
    let centred =
        values.iter().zip(means.iter().cycle()).map(|(&value, mean)| (f64::from(value) - mean).abs());
    let extent = centred.fold(f64::MIN_POSITIVE, f64::max);
    for (value, mean) in values.iter_mut().zip(means.iter().cycle()) {
        *value = ((f64::from(*value) - mean) / extent) as f32;
    }
}

impl Problem {
    fn rotate(&self, rotation: &[f32]) -> Result<Matrix<f32>> {
        Rotator::from_matrix(self.sample.device(), self.sample.columns(), rotation)?.apply(&self.sample)
    }

    fn fit(&self, rotation: Vec<f32>, start: Option<&[f32]>) -> Result<Candidate> {
        let rotated = self.rotate(&rotation)?;
        let codebooks = pq::train(self.shape, &rotated, start, ITERATIONS_PER_ROUND)?;
        let coder = Coder::from_parameters(rotated.device(), self.codec, rotated.columns(), &codebooks)?;
        let decoded = coder.decode(coder.encode(Batch::new(&rotated))?.view())?.to_vec()?;
        Ok(Candidate { rotation, codebooks, decoded })
    }

    fn error(&self, candidate: &Candidate) -> Result<f64> {
        let rotated = self.rotate(&candidate.rotation)?.to_vec()?;
        Ok(rotated.iter().zip(&candidate.decoded).map(|(a, b)| f64::from(a - b).powi(2)).sum())
    }

    /// The rotation that brings the rows nearest to their decoded forms: the orthogonal Procrustes problem.
    fn best_rotation(&self, candidate: &Candidate) -> Option<Vec<f32>> {
        let dim = self.sample.columns();
        let correlation = polar::transposed_product(&candidate.decoded, &self.on_host, dim);
        let pull = INERTIA * correlation.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        let pulled =
            correlation.iter().zip(&candidate.rotation).map(|(&a, &b)| f64::from(a) + pull * f64::from(b));
        polar::nearest_orthogonal(pulled.collect(), dim)
    }
}
