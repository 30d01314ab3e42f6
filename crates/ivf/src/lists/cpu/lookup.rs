//! Scanning quantized rows for few queries.
//!
//! The codec's sums give each row a floor under its key, rounding included. Only the rows that their floor does
//! not rule out are decoded, so the results are those of any other scan.

use std::ops::Range;

use warpnear_core::internal::Form;
use warpnear_quant::internal::{Costs, Summer, Table, Term};
use warpnear_search::internal::cpu::{Buffers, Seeker, UNDERFLOW, simd, sum_error};
use warpnear_tensor::Metric;

use super::pages::Eligible;
use crate::model::Model;

/// How many rows get their floors at a time.
const TILE_ROWS: usize = 4096;

/// Whether sums are quicker than decoding every row.
pub(super) fn pays(
    Costs { table, sum, decoding }: Costs,
    dim: usize,
    k: usize,
    queries: usize,
    rows: usize,
) -> bool {
    queries * (table + rows * sum + k.min(rows) * decoding / 2) < rows * (decoding + queries * dim / 80)
}

/// One thread's buffers.
#[derive(Default)]
pub(super) struct Lookup {
    /// What is added to a decoded code: the centroid, or zero.
    origin: Vec<f32>,
    vector: Vec<f32>,
    table: Table,
    /// Under `cosine`, for the squared length of a row.
    length_table: Table,
    floors: Vec<f32>,
    lengths: Vec<f32>,
    codes: Vec<u8>,
}

impl Buffers for Lookup {
    fn restart(&mut self) {
        self.table.clear();
        self.length_table.clear();
    }
}

impl Lookup {
    /// Offers some of a list's rows to each seeker. A row's tag is its number plus what stands beside the seeker.
    pub fn scan<'s, 'q: 's>(
        &mut self,
        (model, summer): (&Model, &dyn Summer),
        (list, centroid): (Eligible<'_>, &[f32]),
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
    ) {
        let metric = model.metric();
        self.origin.clear();
        self.origin.extend(centroid.iter().map(|&value| if model.is_residual() { value } else { 0.0 }));
        if metric.normalizes() {
            self.vector.clear();
            self.vector.extend(self.origin.iter().map(|value| -value));
            summer.tabulate(Term::SquaredGap, &self.vector, &mut self.length_table);
        }
        for (seeker, tag) in seekers {
            let Some(query) = seeker.query() else { continue };
            let floor = self.tabulate(metric, summer, query.values());
            for start in rows.clone().step_by(TILE_ROWS) {
                self.floors.clear();
                self.lengths.clear();
                let tile = start..rows.end.min(start + TILE_ROWS);
                // A filter leaves runs too short to be summed side by side.
                let joined = list.places.map(|_| list.joined(tile.clone(), &mut self.codes));
                for codes in joined.into_iter().chain(list.codes(tile).take_while(|_| joined.is_none())) {
                    summer.look_up(&self.table, codes, &mut self.floors);
                    if metric.normalizes() {
                        summer.look_up(&self.length_table, codes, &mut self.lengths);
                    }
                }
                floor.apply(metric, &mut self.floors, &self.lengths);
                seeker.offer_above(&self.floors, |row| {
                    let row = start + row;
                    list.codes(row..row + 1).for_each(|code| model.decode(code, centroid, &mut self.vector));
                    (query.key(&self.vector), tag + row as u64)
                });
            }
        }
    }

    fn tabulate(&mut self, metric: Metric, summer: &dyn Summer, query: &[f32]) -> Floor {
        let length = |vector: &[f32]| simd::squared_norm(vector).sqrt();
        query.clone_into(&mut self.vector);
        let has_direction = !metric.normalizes() || simd::normalize(&mut self.vector);
        let (epsilon, rounding) = (f64::from(sum_error(query.len())), f64::from(f32::EPSILON));
        // Adding the origin to a decoded code moves a row by less than this.
        let drift = rounding * (length(&self.origin) + summer.reach());
        if metric.is_similarity() {
            summer.tabulate(Term::Product, query, &mut self.table);
            let slack = length(query) * (epsilon * summer.reach() + drift) + f64::from(UNDERFLOW);
            return Floor {
                epsilon,
                slack: slack + simd::wide_dot(query, &self.origin),
                errors: [self.table.error, 0.0],
            };
        }
        self.vector.iter_mut().zip(&self.origin).for_each(|(value, origin)| *value -= origin);
        let term = if metric.has_product_bound() { Term::SquaredGap } else { Term::AbsoluteGap };
        summer.tabulate(term, &self.vector, &mut self.table);
        let drift = drift + rounding * length(&self.vector);
        let slack = match metric.form() {
            _ if !has_direction => f64::NAN,
            Form::Gaps | Form::Bits => drift * (query.len() as f64).sqrt(),
            // The query has unit length only to within ε.
            Form::Angle => drift + epsilon,
            Form::Squares | Form::Product => drift + f64::from(UNDERFLOW).sqrt(),
        };
        Floor { epsilon, slack, errors: [self.table.error, self.length_table.error] }
    }
}

/// What turns a query's table sums into floors.
#[derive(Clone, Copy)]
struct Floor {
    /// The relative error of a sum, and of a key.
    epsilon: f64,
    /// How much shorter a distance, or larger an inner product, may be than the sum says.
    slack: f64,
    /// How far a sum may be off besides, and a squared length.
    errors: [f64; 2],
}

impl Floor {
    /// Replaces each sum with its floor, or with NaN, which rules nothing out, where it has overflowed.
    fn apply(self, metric: Metric, sums: &mut [f32], lengths: &[f32]) {
        #[inline(always)]
        fn replace(sums: &mut [f32], floor: impl Fn(usize, f64) -> f64) {
            for (row, sum) in sums.iter_mut().enumerate() {
                // Zero times what is not finite is NaN, and a branch would not be vectorised.
                *sum = floor(row, f64::from(*sum)) as f32 + *sum * 0.0;
            }
        }
        let (shrink, [error, length_error]) = (1.0 - self.epsilon, self.errors);
        let at_least_zero = |value: f64| if value < 0.0 { 0.0 } else { value };
        let shortest = |squared: f64| at_least_zero(at_least_zero(squared).sqrt() * shrink - self.slack);
        simd::vectorized(
            #[inline(always)]
            || match metric.form() {
                Form::Product => replace(sums, |_, sum| -sum - error - self.slack),
                Form::Gaps | Form::Bits => {
                    replace(sums, |_, sum| ((sum - error) * shrink - self.slack) * shrink)
                }
                // For a row of length b at distance a from the unit query, the unit vectors are
                // √((a² − (1 − b)²) / b) apart.
                Form::Angle => replace(sums, |row, sum| {
                    let squared = f64::from(lengths[row]);
                    let (least, most) = (
                        shortest(squared - length_error),
                        (squared + length_error).sqrt() / shrink + self.slack,
                    );
                    let excess = shortest(sum - error).powi(2) - f64::max(1.0 - least, most - 1.0).powi(2);
                    0.5 * shortest(f64::max(excess / most, 0.0)).powi(2)
                }),
                Form::Squares => replace(sums, |_, sum| shortest(sum - error).powi(2)),
            },
        );
    }
}
