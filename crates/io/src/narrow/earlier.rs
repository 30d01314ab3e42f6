//! Whether rounding loses the differences between rows that come in separate parts, such as files or calls.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warpnear_core::{Device, Result};
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::MatrixView;

use super::{WideRows, sample};
use crate::number::Exact;

/// How many rows are remembered, and how many of those may be of one part.
const KEPT_ROWS: usize = 64;
const ROWS_A_PART: usize = 32;

/// Rounding cannot mislead a row whose squared distance from all others is over this part of its squared length.
const CLEAR: f64 = 1e-6;

/// A row this near to an earlier one is taken for another version of that, unless those are near each other too.
const SLIGHT: f64 = 1e-4;

/// This many rows that are clear of each other show that the data suits `f32`, and no file needs to keep them.
const TELLING_ROWS: usize = 8;

/// In an index file: the dimension, and then two `f64` for each value.
const FIELD: &str = "wide_rows";

/// A sample of the latest parts. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct EarlierRows(Arc<Mutex<Arc<Sample>>>);

#[derive(Clone, Debug, Default)]
struct Sample {
    /// How often rows were forgotten before these.
    era: usize,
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
        [self.wide.len() / self.dim.max(1), self.dim]
    }

    fn rows(&self) -> WideRows<impl Fn(usize, usize) -> Exact + Sync> {
        WideRows { shape: self.shape(), number: |row, column| self.wide[row * self.dim + column] }
    }

    /// The `k` rows of a part that are nearest to each of these, unless all are clear of the last of theirs.
    fn closest(&self, part: MatrixView<'_, f32>, k: usize) -> Result<Vec<usize>> {
        if self.wide.is_empty() {
            return Ok(Vec::new());
        }
        let own = MatrixView::from_slice(&self.rounded, self.shape())?;
        let found = exact::search(&Device::cpu(), part, own, k, &exact::SearchParams::new())?;
        let is_near = |(row, own): (&[f32], &[f32])| f64::from(own[k - 1]) <= CLEAR * simd::squared_norm(row);
        if !self.rounded.chunks(self.dim).zip(found.distances.to_vec()?.chunks(k)).any(is_near) {
            return Ok(Vec::new());
        }
        let mut rows = Vec::from_iter(found.ids.to_vec()?.into_iter().flat_map(usize::try_from));
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }

    fn has_near_rows(&self) -> Result<bool> {
        Ok(!self.closest(MatrixView::from_slice(&self.rounded, self.shape())?, 2)?.is_empty())
    }

    /// Whether a part's row is just what one of these was rounded to, as when it is read back and stored again.
    fn has_rounded(&self, part: &WideRows<impl Fn(usize, usize) -> Exact>, row: usize) -> bool {
        let is_equal =
            |(column, &value): (usize, &f32)| (part.number)(row, column).minus(value.into()) == 0.0;
        self.rounded.chunks(self.dim).any(|own| own.iter().enumerate().all(is_equal))
    }
}

impl EarlierRows {
    fn sample(&self) -> MutexGuard<'_, Arc<Sample>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks the sample together with its nearest rows in the next `part`. A part that is refused leaves no trace.
    pub(super) fn admit(
        &self,
        part: &WideRows<impl Fn(usize, usize) -> Exact + Sync>,
        rounded: &[f32],
        consent: &str,
    ) -> Result<()> {
        let ([rows, dim], earlier) = (part.shape, self.sample().clone());
        if rows == 0 || dim == 0 {
            return Ok(());
        }
        // The caller refuses a wrong dimension.
        let mut kept = if dim == earlier.dim {
            Sample::clone(&earlier)
        } else {
            Sample { era: earlier.era, dim, ..Sample::default() }
        };
        let mut closest = kept.closest(MatrixView::from_slice(rounded, part.shape)?, 1)?;
        closest.retain(|&row| !kept.has_rounded(part, row));
        if !closest.is_empty() {
            let mut both = kept.clone();
            closest.into_iter().for_each(|row| both.push((part, rounded), row));
            if let Some(gap) = both.rows().lost_gap(&both.rounded)?
                && (gap.before > SLIGHT || kept.has_near_rows()?)
            {
                return Err(gap.error("two of these rows and those before them", false, consent));
            }
        }
        let finite = sample(rows, ROWS_A_PART).filter(|row| simd::is_finite(&rounded[row * dim..][..dim]));
        finite.for_each(|row| kept.push((part, rounded), row));
        let forgotten = kept.wide.len().saturating_sub(KEPT_ROWS * dim);
        kept.wide.drain(..forgotten);
        kept.rounded.drain(..forgotten);
        *self.sample() = kept.into();
        Ok(())
    }

    /// One that starts as this is now, for a change that may yet fail.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self(Arc::new(self.sample().clone().into()))
    }

    /// Becomes the `later` one, unless it has had to [`forget`](Self::forget) since that was copied.
    pub fn set(&self, later: &Self) {
        let (later, mut own) = (later.sample().clone(), self.sample());
        if later.era == own.era {
            *own = later;
        }
    }

    /// Called once any row is removed or replaced, which no file may go on holding.
    pub fn forget(&self) {
        let mut own = self.sample();
        *own = Sample { era: own.era + 1, ..Sample::default() }.into();
    }

    /// Whether it has the same rows.
    pub fn is_like(&self, other: &Self) -> bool {
        let other = other.sample().clone();
        self.sample().rounded == other.rounded
    }

    /// A copy that has taken the rows of another as its next part.
    pub fn joined(&self, other: &Self) -> Result<Self> {
        let (both, other) = (self.copy(), other.sample().clone());
        both.admit(&other.rows(), &other.rounded, super::ARRAY_CONSENT).map(|()| both)
    }

    /// Writes its field of an index file, if later rows may need it.
    pub fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        let own = self.sample().clone();
        if own.wide.is_empty() || own.shape()[0] >= TELLING_ROWS && !own.has_near_rows()? {
            return Ok(());
        }
        let values = own.wide.iter().flat_map(|value| [value.rounded, value.rest]);
        out.array(FIELD, &Vec::from_iter([own.dim as f64].into_iter().chain(values)))
    }

    /// Those in a file. Whoever loads its index finds any damage.
    pub fn in_file(file: &[u8]) -> Self {
        let words = Fields::peek(file, FIELD).unwrap_or_default().as_chunks().0;
        let Some((&dim, values)) = words.split_first() else { return Self::default() };
        let (dim, values) = (f64::from_le_bytes(dim) as usize, values.as_chunks().0);
        if !values.len().is_multiple_of(dim) || values.len() / dim.max(1) > KEPT_ROWS {
            return Self::default();
        }
        let exact =
            |pair: &[_; 2]| Exact { rounded: f64::from_le_bytes(pair[0]), rest: f64::from_le_bytes(pair[1]) };
        let wide = Vec::from_iter(values.iter().map(exact));
        let rounded = wide.iter().map(|value| value.minus(0.0) as f32).collect();
        Self(Arc::new(Arc::new(Sample { era: 0, dim, wide, rounded }).into()))
    }
}
