//! Whether rounding loses the differences from stored rows that no sample has, such as those of a Faiss file.

use warpnear_core::Result;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::MatrixView;

use super::gaps::{CANDIDATES, Gap};
use super::sample::{Label, SLIGHT, Sample, TELLING_ROWS};

/// Rows are of one size while their squared lengths differ by less than this factor.
const SIZE_SPAN: f64 = 256.0;

/// Rows crowd at the resolution of `f32` if a row has this many others within this part of its length.
const CROWD: usize = 2;
const FEW_STEPS: f64 = 2.0 * f32::EPSILON as f64;

/// A row as it is stored, and whether the change replaces it.
type Near = (Vec<f32>, bool);

/// For each of some queries, up to this many of the nearest stored rows.
pub trait Nearest: FnOnce(MatrixView<'_, f32>, usize) -> Result<Vec<Vec<Near>>> {}

impl<F: FnOnce(MatrixView<'_, f32>, usize) -> Result<Vec<Vec<Near>>>> Nearest for F {}

fn are_of_one_size(one: &[f32], other: &[f32]) -> bool {
    (1.0 / SIZE_SPAN..SIZE_SPAN).contains(&(simd::squared_norm(one) / simd::squared_norm(other)))
}

impl Sample {
    /// Checks the waiting rows against the `nearest` stored ones. Most data needs no search.
    ///
    /// If those are `foreign`, from a file that keeps no sample, only they can show what was lost before.
    pub fn check_stored(&self, nearest: impl Nearest, foreign: bool, consent: &str) -> Result<()> {
        let is_doubtful = |&row: &usize| {
            let own = self.rounded_row(row);
            let alike = || self.stored_rows().filter(|other| are_of_one_size(own, other)).count();
            matches!(self.labels[row], Label::Waiting(_))
                && self.gap_to(row, own).before > SLIGHT
                && (foreign || alike() < TELLING_ROWS)
        };
        let doubtful = Vec::from_iter((0..self.labels.len()).filter(is_doubtful));
        if doubtful.is_empty() {
            return Ok(());
        }
        let queries = Vec::from_iter(doubtful.iter().flat_map(|&row| self.rounded_row(row)).copied());
        let found = nearest(MatrixView::from_slice(&queries, [doubtful.len(), self.dim])?, CANDIDATES)?;
        let lost = doubtful.iter().zip(found).find_map(|(&row, near)| self.lost_to(row, near, foreign));
        let which = "one of these rows and what was stored of one of those before them";
        lost.map_or(Ok(()), |gap| Err(gap.error(which, false, consent)))
    }

    fn rounded_row(&self, row: usize) -> &[f32] {
        &self.rounded[row * self.dim..][..self.dim]
    }

    fn stored_rows(&self) -> impl Iterator<Item = &[f32]> {
        let stored = (0..self.labels.len()).filter(|&row| matches!(self.labels[row], Label::Id(_)));
        stored.map(|row| self.rounded_row(row))
    }

    fn gap_to(&self, row: usize, other: &[f32]) -> Gap {
        let pairs = self.wide[row * self.dim..].iter().zip(other);
        let before = pairs.map(|(own, &other)| own.minus(other.into()).powi(2)).sum::<f64>().sqrt();
        Gap {
            rows: [row; 2],
            before,
            after: simd::squared_distance(self.rounded_row(row), 1.0, other).sqrt(),
        }
    }

    /// A row's gap to the closest of the `near` ones that stay, if it is lost. That one may be a copy, whose wide
    /// values are gone. It is taken for one where enough rows of its size show that `f32` tells them apart.
    fn lost_to(&self, row: usize, near: Vec<Near>, foreign: bool) -> Option<Gap> {
        let own = self.rounded_row(row);
        if near.iter().any(|(other, is_replaced)| *is_replaced && other == own) {
            return None;
        }
        let stays =
            |(other, is_replaced): Near| (!is_replaced && are_of_one_size(own, &other)).then_some(other);
        let mut near = Vec::from_iter(near.into_iter().filter_map(stays));
        near.sort_unstable_by(|a, b| a.partial_cmp(b).expect("stored rows are finite"));
        let repeats =
            Vec::from_iter(near.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0] == own));
        // Else row after row could pass for a copy, each with a loading of the file.
        let may_have_merged = foreign && (repeats.len() > 1 || repeats.contains(&true));
        near.dedup();
        let mut gaps = Vec::from_iter(near.iter().map(|other| (self.gap_to(row, other), other)));
        gaps.sort_unstable_by(|a, b| a.0.after.total_cmp(&b.0.after));
        let &(gap, closest) = gaps.first()?;
        let is_resolved =
            gaps.len() >= TELLING_ROWS && gaps[CROWD].0.after > FEW_STEPS * simd::squared_norm(own).sqrt();
        let is_sampled = self.stored_rows().any(|sampled| sampled == closest);
        (gap.is_lost() && (may_have_merged || !is_resolved) && !is_sampled).then_some(gap)
    }
}
