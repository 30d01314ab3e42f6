//! Orthogonal matrices, made by matrix products alone. All matrices are in host memory, row after row.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use warpnear_core::internal::check_host_memory;
use warpnear_core::{Error, Result};

/// A product's rows are shared out in bands of this many, so that no sum depends on the number of threads.
const BAND_ROWS: usize = 64;

/// The iteration is tuned for singular values down to this share of the matrix's norm. Smaller ones take longer.
const SMALLEST_SINGULAR_VALUE: f64 = 1e-6;

/// `aᵀb`, for matrices of `dim` columns and as many rows as each other.
pub(super) fn transposed_product<T>(a: &[T], b: &[T], dim: usize) -> Vec<T>
where
    T: num_traits::Float + Send + Sync + 'static,
{
    assert_eq!(a.len(), b.len());
    let mut product = vec![T::zero(); dim * dim];
    product.par_chunks_mut(BAND_ROWS * dim).enumerate().for_each(|(band, to)| {
        let (a, stride) = (a[band * BAND_ROWS..].as_ptr(), dim as isize);
        // SAFETY: the band is `to.len() / dim` rows of the product and as many columns of `a`, and the inner
        // length is the number of rows that `a` and `b` have.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                to.len() / dim, dim, b.len() / dim,
                to.as_mut_ptr(), 1, stride, false,
                a, stride, 1,
                b.as_ptr(), 1, stride,
                T::zero(), T::one(), false, false, false, gemm::Parallelism::None,
            );
        };
    });
    product
}

/// Fails unless the host has the memory for [`nearest_orthogonal`] and what it is called with.
pub(super) fn check_memory(dim: usize) -> Result<()> {
    check_host_memory(5 * dim * dim * size_of::<f64>())
}

pub(super) fn identity(dim: usize) -> Vec<f32> {
    (0..dim * dim).map(|index| f32::from(index.is_multiple_of(dim + 1))).collect()
}

/// The orthogonal matrix nearest to `matrix`, by scaled Newton–Schulz steps; `None` if that is singular.
pub(super) fn nearest_orthogonal(mut matrix: Vec<f64>, dim: usize) -> Option<Vec<f32>> {
    let norm = matrix.iter().map(|value| value * value).sum::<f64>().sqrt();
    matrix.iter_mut().for_each(|value| *value /= norm);
    // With the singular values in `least..=1`, a step maps each by the cubic that raises `least` the most.
    let mut least = SMALLEST_SINGULAR_VALUE;
    for _ in 0..64 {
        let gram = transposed_product(&matrix, &matrix, dim);
        let shortfall = dim as f64 - gram.iter().step_by(dim + 1).sum::<f64>();
        if shortfall < 1e-7 {
            return Some(matrix.into_iter().map(|value| value as f32).collect());
        }
        let stretch = (3.0 / (1.0 + least + least * least)).sqrt();
        let (linear, cubic) = (1.5 * stretch, 0.5 * stretch.powi(3));
        let transposed: Vec<f64> =
            (0..dim).flat_map(|column| matrix[column..].iter().step_by(dim).copied()).collect();
        let cubes = transposed_product(&transposed, &gram, dim);
        matrix.iter_mut().zip(cubes).for_each(|(value, cube)| *value = linear * *value - cubic * cube);
        least = linear * least - cubic * least.powi(3);
    }
    None
}

pub(super) fn random_rotation(dim: usize, seed: u64) -> Result<Vec<f32>> {
    check_memory(dim)?;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    loop {
        let noise = (0..dim * dim).map(|_| random.random_range(-1.0..1.0)).collect();
        if let Some(rotation) = nearest_orthogonal(noise, dim) {
            return Ok(rotation);
        }
    }
}

/// Checks that going there and back leaves a random vector where it was, which takes quadratic time.
pub(super) fn check_orthogonal(matrix: &[f32], dim: usize) -> Result<()> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let probe: Vec<f32> = (0..dim).map(|_| if random.random() { 1.0 } else { -1.0 }).collect();
    let mut back = vec![0.0; dim];
    for row in matrix.chunks(dim) {
        let there: f32 = row.iter().zip(&probe).map(|(a, b)| a * b).sum();
        back.iter_mut().zip(row).for_each(|(sum, value)| *sum += there * value);
    }
    let moved = (back.iter().zip(&probe).map(|(a, b)| (a - b) * (a - b)).sum::<f32>() / dim as f32).sqrt();
    if moved < 1e-2 {
        return Ok(());
    }
    Err(Error::InvalidInput(format!(
        "the rotation is not orthogonal: its transpose misses a unit vector by {moved}; supply what training produced"
    )))
}
