//! Scores for one query, from the sums that a codec works out on its own codes.

use super::bytes::SignedQuery;
use super::screen::Frame;
use super::simd::vectorized;

/// What a codec works out from the codes of some rows, where each is `step` times a vector `y` that it has exactly.
#[derive(Default)]
pub struct RowSums {
    /// Of `y` with a query's bytes.
    pub products: Vec<f32>,
    /// Of `y` with itself.
    pub squares: Vec<f32>,
    /// Each row's step.
    pub steps: Vec<f32>,
    /// Each row's correction.
    pub corrections: Vec<f32>,
}

impl RowSums {
    /// Makes room for just this many rows.
    pub(super) fn resize(&mut self, rows: usize) {
        let Self { products, squares, steps, corrections } = self;
        [products, squares, steps, corrections].into_iter().for_each(|own| own.resize(rows, 0.0));
    }

    /// Turns the products into scores, and uses up the rest.
    pub(super) fn score(&mut self, frame: Frame<'_>, centre_length: f32, query: &SignedQuery, weight: f32) {
        let Self { products, squares, steps, corrections } = self;
        vectorized(
            #[inline(always)]
            || {
                for ((product, square), &step) in products.iter_mut().zip(&mut *squares).zip(&*steps) {
                    let length = square.sqrt();
                    let [residue, norm] = frame.residue_and_norm([step, length, 0.0], centre_length);
                    (*product, *square) = (query.bound(*product, [step, length, residue]), norm);
                }
                frame.turn_into_offsets(squares);
                frame.turn_into_shifts(corrections);
                for ((product, offset), shift) in products.iter_mut().zip(&*squares).zip(&*corrections) {
                    *product = offset * weight - *product + shift;
                }
            },
        );
    }
}
