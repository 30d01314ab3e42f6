//! Choosing a new range for an index whose rows have outgrown the old one.

use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::quant::codecs::scalar::LOST_ROW;

use crate::Codec;
use crate::coder::Coder;
use crate::scalar::Scalar;
use crate::scalar::fence::{FENCE_SAMPLE, Fence, stretch};
use crate::scalar::range::{Outliers, Range};
use crate::scheme::Scheme;

/// Fewer rows than this tell little of what range their like need.
const TELLING_ROWS: usize = 32;

/// Some rows, as their codec sees them.
#[derive(Clone, Copy)]
pub struct Population<'a> {
    /// Finite rows in host memory. Any leading part of them stands for all.
    pub sample: &'a [f32],
    /// How many rows there are in all.
    pub rows: usize,
}

/// The rows of an index, and those that it is offered.
pub struct Refit<'a> {
    /// Its codec, which has a trained range.
    pub coder: &'a Coder,
    /// Its metric.
    pub metric: Metric,
    /// The rows that it has, decoded.
    pub stored: Population<'a>,
    /// The new rows.
    pub offered: Population<'a>,
}

/// A range that might replace an index's own.
pub struct Candidate {
    /// The codec's parameters.
    pub parameters: Vec<f32>,
    /// The share of the offered rows that it would lose.
    pub lost_share: f64,
    /// Whether it is far finer than the present range.
    pub is_finer: bool,
    /// Whether it is too coarse to tell the stored rows from each other.
    pub blurs_stored: bool,
    /// Likewise, the offered rows.
    pub blurs_offered: bool,
}

impl Refit<'_> {
    /// The share of the offered rows that the present range loses.
    pub fn lost_share(&self) -> Result<f64> {
        self.lost_share_under(self.coder.parameters())
    }

    /// The range for all rows but the outliers among them, unless it is to hold `every_row`.
    pub fn candidate(&self, every_row: bool) -> Result<Candidate> {
        let (codec, dim) = (self.coder.codec(), self.coder.dim());
        let present = Range::of(codec, dim, self.coder.parameters()).expect("the codec has a range");
        let fence =
            (!every_row && Outliers::under(self.metric) == Outliers::Clamped).then(|| self.fence()).flatten();
        let all = [self.stored, self.offered].into_iter().flat_map(|rows| rows.sample.chunks(dim));
        let kept = Vec::from_iter(all.filter(|row| fence.as_ref().is_none_or(|fence| fence.holds_row(row))));
        // Later rows reach the further past these, the fewer these are. Few levels cannot afford as much room.
        let margin = (stretch(codec) / 2.0 / (kept.len() as f64).sqrt()).min(1.0) as f32;
        let fitted = Range::around(codec, kept).map_or(present.clone(), |range| range.padded(margin));
        // A sample lacks the furthest rows, so it has to show far more to justify cutting a range.
        let is_whole = [self.stored, self.offered].iter().all(|rows| rows.sample.len() == rows.rows * dim);
        let is_finer = fitted.diagonal()
            < present.diagonal() * if is_whole { 1.0 - stretch(codec) / 16.0 } else { 0.125 };
        let range = if is_finer { fitted } else { fitted.joined(&present) };
        let blurs = |rows| range.diagonal() > 2.0 * present.diagonal() && blurs(codec, &range, rows, dim);
        let parameters = range.parameters()?;
        Ok(Candidate {
            lost_share: self.lost_share_under(&parameters)?,
            parameters,
            is_finer,
            blurs_stored: blurs(self.stored),
            blurs_offered: blurs(self.offered),
        })
    }

    /// From a sample in which both sides have their share, in turn.
    fn fence(&self) -> Option<Fence> {
        let (dim, total) = (self.coder.dim(), self.stored.rows + self.offered.rows);
        let (mut stored, mut offered) = (self.stored.sample.chunks(dim), self.offered.sample.chunks(dim));
        let is_offered =
            |pick: usize| (pick + 1) * self.offered.rows / total > pick * self.offered.rows / total;
        let picks = (0..FENCE_SAMPLE.min(total))
            .filter_map(|pick| if is_offered(pick) { offered.next() } else { stored.next() });
        Fence::around(self.coder.codec(), &Vec::from_iter(picks))
    }

    fn lost_share_under(&self, parameters: &[f32]) -> Result<f64> {
        let (dim, sample) = (self.coder.dim(), self.offered.sample);
        let lost = Scalar::new(&Device::cpu(), self.coder.codec(), dim, parameters)?.lost_host(sample);
        Ok(lost as f64 / f64::from(LOST_ROW) / (sample.len() / dim).max(1) as f64)
    }
}

/// Whether `range` is so much wider than these rows need that they would be little more than noise.
fn blurs(codec: Codec, range: &Range, rows: Population<'_>, dim: usize) -> bool {
    let sample = Vec::from_iter(rows.sample.chunks(dim).take(FENCE_SAMPLE));
    let Some(fence) = Fence::around(codec, &sample).filter(|_| sample.len() >= TELLING_ROWS) else {
        return false;
    };
    let needed = Range::around(codec, sample.into_iter().filter(|row| fence.holds_row(row)));
    needed.is_some_and(|needed| range.diagonal() > stretch(codec).powi(2) * needed.diagonal())
}
