//! How much rows weigh in the results. Under `ip`, a few long ones may be the neighbours of most queries.

use warpnear_core::internal::Buffer;
use warpnear_search::internal::row_scales;
use warpnear_tensor::{Result, Vectors};

use crate::Index;

/// A row weighs its length to the eighth power. `powi` would be a call for each.
fn weight(inverse_length: f32) -> f64 {
    (0..3).fold(f64::from(inverse_length), |power, _| power * power).recip()
}

/// Rows that are at least a quarter of all end the curves whatever they weigh, and are weighed by their first so many.
const MANY: usize = 4;
const WEIGHED_ROWS: usize = 4096;

impl Index {
    /// The weight of rows that are being added; zero unless the metric is `ip`.
    pub(crate) fn weigh(&self, rows: Vectors<'_>) -> Result<f64> {
        if !self.metric().is_similarity() || rows.rows() == 0 {
            return Ok(0.0);
        }
        let count = if MANY * rows.rows() >= self.len { rows.rows().min(WEIGHED_ROWS) } else { rows.rows() };
        let scales = row_scales(rows.slice_rows(0..count)?, true)?.to_vec()?;
        let weights = scales.into_iter().filter(|&scale| scale > 0.0).map(weight);
        Ok(weights.sum::<f64>() * (rows.rows() as f64 / count as f64))
    }

    /// The same for the rows at these places.
    pub(crate) fn weigh_stored(&self, places: &[i64]) -> Result<f64> {
        let is_weighed = self.metric().is_similarity() && MANY * places.len() < self.len;
        if !is_weighed {
            return Ok(if self.metric().is_similarity() { f64::INFINITY } else { 0.0 });
        }
        let most = (self.device().scratch_budget() / self.model.copied_row_bytes()).max(1);
        places
            .chunks(most)
            .map(|places| self.weigh(self.copies(&Buffer::from_slice(self.device(), places)?)?.vectors()))
            .sum()
    }
}
