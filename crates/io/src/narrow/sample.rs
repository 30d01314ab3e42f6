//! A few wide rows, beside what they were rounded to.

use std::collections::HashMap;

use warpnear_core::{Device, Result};
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::MatrixView;

use super::WideRows;
use crate::number::Exact;

/// How many it has at most.
pub(super) const KEPT_ROWS: usize = 64;

/// Rounding cannot mislead a row whose squared distance from all others is over this part of its squared length.
const CLEAR: f64 = 1e-6;

/// A row this near to an earlier one is taken for another version of that, unless those are near each other too.
pub(super) const SLIGHT: f64 = 1e-4;

/// This many rows that are clear of each other show that the data suits `f32`, and no file needs to keep them.
pub(super) const TELLING_ROWS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Label {
    Id(i64),
    /// Its place among the rows that are yet to be stored.
    Waiting(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    pub dim: usize,
    pub labels: Vec<Label>,
    pub wide: Vec<Exact>,
    pub rounded: Vec<f32>,
    /// How many admitted rows are yet to be stored.
    pub waiting: usize,
}

impl Sample {
    pub fn of(dim: usize, ids: impl IntoIterator<Item = i64>, wide: Vec<Exact>) -> Self {
        let rounded = wide.iter().map(|value| value.minus(0.0) as f32).collect();
        Self { dim, labels: ids.into_iter().map(Label::Id).collect(), wide, rounded, waiting: 0 }
    }

    pub fn push(&mut self, (part, rounded): (&WideRows<impl Fn(usize, usize) -> Exact>, &[f32]), row: usize) {
        self.labels.push(Label::Waiting(self.waiting + row));
        self.wide.extend((0..self.dim).map(|column| (part.number)(row, column)));
        self.rounded.extend(&rounded[row * self.dim..][..self.dim]);
    }

    /// The rows that `label` gives a label to, by their present one.
    pub fn relabelled(&self, mut label: impl FnMut(Label) -> Option<Label>) -> Self {
        let mut kept = Self { dim: self.dim, waiting: self.waiting, ..Self::default() };
        for (row, new) in self.labels.iter().enumerate().filter_map(|(row, &old)| Some((row, label(old)?))) {
            kept.labels.push(new);
            kept.wide.extend(&self.wide[row * self.dim..][..self.dim]);
            kept.rounded.extend(&self.rounded[row * self.dim..][..self.dim]);
        }
        kept
    }

    /// The latest of these rows and the `later` ones.
    pub fn followed_by(mut self, later: Self) -> Self {
        if later.labels.is_empty() {
            return Self { waiting: later.waiting, ..self };
        }
        if self.dim != later.dim {
            return later;
        }
        self.labels.extend(later.labels);
        self.wide.extend(later.wide);
        self.rounded.extend(later.rounded);
        let mut forgotten = 0..self.labels.len().saturating_sub(KEPT_ROWS);
        Self { waiting: later.waiting, ..self }
            .relabelled(|label| forgotten.next().is_none().then_some(label))
    }

    /// Where among `ids` each of its own ids last comes, but for the `skipped` places.
    pub fn last_places(&self, ids: &[i64], skipped: &[usize]) -> HashMap<i64, Option<usize>> {
        let id = |label: &Label| match *label {
            Label::Id(id) => Some(id),
            Label::Waiting(place) => ids.get(place).copied(),
        };
        let mut own = Vec::from_iter(self.labels.iter().filter_map(id).map(|id| (id, None)));
        own.sort_unstable();
        own.dedup();
        for (place, id) in ids.iter().enumerate() {
            if let Ok(found) = own.binary_search_by_key(id, |own| own.0)
                && skipped.binary_search(&place).is_err()
            {
                own[found].1 = Some(place);
            }
        }
        own.into_iter().collect()
    }

    fn shape(&self) -> [usize; 2] {
        [self.labels.len(), self.dim]
    }

    pub fn rows(&self) -> WideRows<impl Fn(usize, usize) -> Exact + Sync> {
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

    pub fn is_telling(&self) -> Result<bool> {
        Ok(self.labels.len() >= TELLING_ROWS && !self.has_near_rows()?)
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

    /// Checks these together with their nearest rows in the next `part`.
    pub fn check(
        &self,
        part: &WideRows<impl Fn(usize, usize) -> Exact + Sync>,
        rounded: &[f32],
        consent: &str,
    ) -> Result<()> {
        // The caller refuses a wrong dimension.
        if part.shape[0] == 0 || part.shape[1] != self.dim {
            return Ok(());
        }
        let mut closest = self.closest(MatrixView::from_slice(rounded, part.shape)?, 1)?;
        closest.retain(|&row| !self.has_rounded(part, row));
        if closest.is_empty() {
            return Ok(());
        }
        let mut both = self.clone();
        closest.into_iter().for_each(|row| both.push((part, rounded), row));
        match both.rows().lost_gap(&both.rounded)? {
            Some(gap) if gap.before > SLIGHT || self.has_near_rows()? => {
                Err(gap.error("two of these rows and those before them", false, consent))
            }
            _ => Ok(()),
        }
    }
}
