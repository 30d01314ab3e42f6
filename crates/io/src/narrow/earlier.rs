//! Whether rounding loses the differences between rows that come in separate parts, such as files or calls.

use std::sync::{Arc, Mutex, PoisonError};

use warpnear_core::{Device, Result};
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::MatrixView;

use super::{WideRows, sample};
use crate::number::Exact;

/// How many rows are remembered, and how many of those may be of one part.
const KEPT_ROWS: usize = 64;
const ROWS_A_PART: usize = 32;

/// Rounding cannot mislead a row whose squared distance from all others is over this part of its squared length.
const CLEAR: f64 = 1e-6;

/// A sample of the latest parts. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct EarlierRows(Arc<Mutex<Sample>>);

#[derive(Clone, Debug, Default)]
struct Sample {
    dim: usize,
    wide: Vec<Exact>,
    rounded: Vec<f32>,
}

impl Sample {
    fn push(&mut self, (part, rounded): (&WideRows<impl Fn(usize, usize) -> Exact>, &[f32]), row: usize) {
        self.wide.extend((0..self.dim).map(|column| (part.number)(row, column)));
        self.rounded.extend(&rounded[row * self.dim..][..self.dim]);
    }

    fn shape(&self) -> [usize; 2] {
        [self.wide.len() / self.dim, self.dim]
    }

    /// The rows of a part that are nearest to these, unless all are clear of them.
    fn closest(&self, part: MatrixView<'_, f32>) -> Result<Vec<usize>> {
        if self.wide.is_empty() {
            return Ok(Vec::new());
        }
        let own = MatrixView::from_slice(&self.rounded, self.shape())?;
        let found = exact::search(&Device::cpu(), part, own, 1, &exact::SearchParams::new())?;
        let is_near = |(row, distance): (&[f32], f32)| f64::from(distance) <= CLEAR * simd::squared_norm(row);
        if !self.rounded.chunks(self.dim).zip(found.distances.to_vec()?).any(is_near) {
            return Ok(Vec::new());
        }
        let mut rows = Vec::from_iter(found.ids.to_vec()?.into_iter().flat_map(usize::try_from));
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }
}

impl EarlierRows {
    /// Checks the sample together with its nearest rows in the next `part`. A part that is refused leaves no trace.
    pub(super) fn admit(
        &self,
        part: &WideRows<impl Fn(usize, usize) -> Exact + Sync>,
        rounded: &[f32],
        consent: &str,
    ) -> Result<()> {
        let ([rows, dim], mut kept) = (part.shape, self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if rows == 0 || dim == 0 {
            return Ok(());
        }
        // The caller refuses a wrong dimension, which may have been the first.
        if dim != kept.dim {
            *kept = Sample { dim, ..Sample::default() };
        }
        let closest = kept.closest(MatrixView::from_slice(rounded, part.shape)?)?;
        if !closest.is_empty() {
            let mut both = kept.clone();
            closest.into_iter().for_each(|row| both.push((part, rounded), row));
            let wide = WideRows { shape: both.shape(), number: |row, column| both.wide[row * dim + column] };
            if let Some(gap) = wide.lost_gap(&both.rounded)? {
                return Err(gap.error("two of these rows and those before them", false, consent));
            }
        }
        sample(rows, ROWS_A_PART).for_each(|row| kept.push((part, rounded), row));
        let forgotten = kept.wide.len().saturating_sub(KEPT_ROWS * dim);
        kept.wide.drain(..forgotten);
        kept.rounded.drain(..forgotten);
        Ok(())
    }
}
