//! The distance from one vector to others, in direct form.

use warpnear_core::Metric;
use warpnear_core::internal::Form;

use super::simd::{
    absolute_distance, is_finite, squared_distance, squared_distances, squared_norm, wide_dot,
};

/// A vector whose distance to many rows is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    metric: Metric,
    values: &'a [f32],
    /// Only under `cosine`.
    squared_norm: f64,
}

impl<'a> Query<'a> {
    /// `None` if a value is NaN or infinite.
    pub fn new(metric: Metric, values: &'a [f32]) -> Option<Self> {
        let squared_norm = if metric.normalizes() { squared_norm(values) } else { 0.0 };
        is_finite(values).then_some(Self { metric, values, squared_norm })
    }

    /// The vector itself.
    pub fn values(&self) -> &'a [f32] {
        self.values
    }

    /// What ranks `row`, smallest first; NaN if the row is not finite. [`distance_of`] makes it a distance.
    ///
    /// It is an `f64` so that rows keep their order where their distances are beyond the range of `f32`.
    #[inline]
    pub fn key(&self, row: &[f32]) -> f64 {
        let key = match self.metric.form() {
            Form::Product => -wide_dot(self.values, row),
            Form::Angle => self.cosine(row),
            Form::Gaps => absolute_distance(self.values, row),
            Form::Squares => squared_distance(self.values, 1.0, row),
            // Searches compare the bytes themselves, which is far quicker.
            Form::Bits => {
                self.values.iter().zip(row).map(|(&a, &b)| f64::from((a as u8 ^ b as u8).count_ones())).sum()
            }
        };
        if key.is_finite() { key } else { f64::NAN }
    }

    /// The [`key`](Self::key) of each row.
    #[inline]
    pub fn keys<const N: usize>(&self, rows: [&[f32]; N]) -> [f64; N] {
        if self.metric.form() != Form::Squares {
            return rows.map(|row| self.key(row));
        }
        squared_distances(self.values, 1.0, rows).map(|key| if key.is_finite() { key } else { f64::NAN })
    }

    /// The key of a row that only stands for another, from which its `correction` makes an estimate. Under `cosine` the
    /// row is not normalised, and counts half its squared distance from the unit query.
    #[inline]
    pub fn estimate(&self, row: &[f32], correction: f32) -> f64 {
        let key = match self.metric.normalizes() {
            true if self.squared_norm == 0.0 => return if is_finite(row) { 1.0 } else { f64::NAN },
            true => 0.5 * squared_distance(row, self.squared_norm.sqrt().recip(), self.values),
            false => self.key(row),
        };
        match key + f64::from(correction) {
            key if !key.is_finite() => f64::NAN,
            key if self.metric.is_similarity() => key,
            key => key.max(0.0),
        }
    }

    /// Half the squared distance between the unit vectors, which unlike 1 − cos does not cancel.
    fn cosine(&self, row: &[f32]) -> f64 {
        let row_norm = squared_norm(row);
        if !row_norm.is_finite() {
            return f64::NAN;
        }
        if row_norm == 0.0 || self.squared_norm == 0.0 {
            return 1.0;
        }
        let scale = (self.squared_norm / row_norm).sqrt();
        (squared_distance(self.values, scale, row) / (2.0 * self.squared_norm)).min(2.0)
    }
}

/// The distance that users see for a [`Query::key`]. An infinite key gives the metric's padding.
pub fn distance_of(metric: Metric, key: f64) -> f32 {
    match metric {
        _ if metric.is_similarity() => -key as f32,
        _ if metric.is_root() => key.sqrt() as f32,
        _ => key as f32,
    }
}

/// No key above this has a [distance](distance_of) within `radius`.
pub(super) fn farthest_key(metric: Metric, radius: f32) -> f64 {
    match metric {
        _ if metric.is_similarity() => -f64::from(radius.next_down()),
        _ if metric.is_root() => f64::from(radius.next_up().max(0.0)).powi(2),
        _ => radius.next_up().into(),
    }
}
