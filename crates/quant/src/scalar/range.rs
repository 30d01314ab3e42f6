//! The range that a codec divides into levels, and its training.

use warpnear_core::{Device, Error, Metric, Result};

use super::fence::{FENCE_SAMPLE, Fence};
use super::parameter_count;
use crate::Codec;
use crate::batch::Batch;

/// Where there are outliers, the range is that of at most this many of the other rows.
const TRIMMED_SAMPLE: usize = 32_768;

/// What becomes of a few rows that are far from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outliers {
    Clamped,
    Held,
}

impl Outliers {
    /// Under `ip`, the furthest rows are the ones that searches find.
    pub fn under(metric: Metric) -> Self {
        if metric.is_similarity() { Self::Held } else { Self::Clamped }
    }
}

/// The least and the greatest value of each column.
#[derive(Clone, Debug)]
pub(crate) struct Range {
    codec: Codec,
    least: Vec<f32>,
    most: Vec<f32>,
}

impl Range {
    /// What these parameters say, if the codec has a trained range.
    pub fn of(codec: Codec, dim: usize, parameters: &[f32]) -> Option<Self> {
        let (starts, widths) = parameters.split_at(parameter_count(codec, dim) / 2);
        let ends = starts.iter().zip(widths).map(|(start, width)| start + width);
        let (least, most) =
            (starts.iter().copied().cycle().take(dim).collect(), ends.cycle().take(dim).collect());
        (!starts.is_empty()).then_some(Self { codec, least, most })
    }

    /// The narrowest that holds these rows, unless there are none.
    pub fn around<'a>(codec: Codec, rows: impl IntoIterator<Item = &'a [f32]>) -> Option<Self> {
        let mut rows = rows.into_iter();
        let first = rows.next()?;
        let mut range = Self { codec, least: first.to_vec(), most: first.to_vec() };
        rows.for_each(|row| range.include(row, row));
        Some(range.shared())
    }

    /// The narrowest that holds both.
    #[must_use]
    pub fn joined(mut self, other: &Self) -> Self {
        self.include(&other.least, &other.most);
        self
    }

    /// With this share of each column's width more on both sides.
    #[must_use]
    pub fn padded(mut self, share: f32) -> Self {
        for (least, most) in self.least.iter_mut().zip(&mut self.most) {
            let margin = share * (*most - *least);
            (*least, *most) = (*least - margin, *most + margin);
        }
        self
    }

    /// The distance between its furthest corners.
    pub fn diagonal(&self) -> f64 {
        let widths =
            self.least.iter().zip(&self.most).map(|(&least, &most)| f64::from(most) - f64::from(least));
        widths.map(|width| width * width).sum::<f64>().sqrt()
    }

    /// The start of each range that the codec has, and then the width of each.
    pub fn parameters(&self) -> Result<Vec<f32>> {
        let columns =
            self.least.iter().zip(&self.most).take(parameter_count(self.codec, self.least.len()) / 2);
        if let Some((least, most)) = columns.clone().find(|&(least, most)| !(most - least).is_finite()) {
            return Err(Error::InvalidInput(format!(
                "the values run from {least:e} to {most:e}, which is too wide for {}; use bf16",
                self.codec
            )));
        }
        Ok(columns
            .clone()
            .map(|(&least, _)| least)
            .chain(columns.map(|(least, most)| most - least))
            .collect())
    }

    fn include(&mut self, least: &[f32], most: &[f32]) {
        self.least.iter_mut().zip(least).for_each(|(ours, &theirs)| *ours = ours.min(theirs));
        self.most.iter_mut().zip(most).for_each(|(ours, &theirs)| *ours = ours.max(theirs));
    }

    /// The same in every column, if the codec has one range for all.
    fn shared(mut self) -> Self {
        if parameter_count(self.codec, self.least.len()) == 2 {
            let least = self.least.iter().copied().fold(f32::MAX, f32::min);
            let most = self.most.iter().copied().fold(f32::MIN, f32::max);
            self.least.fill(least);
            self.most.fill(most);
        }
        self
    }
}

/// The parameters of a scalar codec for the usable rows of a batch.
pub(crate) fn train(codec: Codec, batch: &Batch, outliers: Outliers) -> Result<Vec<f32>> {
    if parameter_count(codec, batch.dim()) == 0 {
        return Ok(Vec::new());
    }
    let extremes = batch.ranges()?;
    if extremes.rows == 0 {
        return Err(Error::InvalidInput(format!(
            "cannot train {codec} from 0 finite vectors; supply at least 1"
        )));
    }
    let mut range = Range { codec, least: extremes.least, most: extremes.most };
    if outliers == Outliers::Clamped {
        trim(&mut range, batch)?;
    }
    range.shared().parameters()
}

/// Moves each end that an outlier has set to where the other rows end.
fn trim(range: &mut Range, batch: &Batch) -> Result<()> {
    let (cpu, dim) = (Device::cpu(), batch.dim());
    let few = batch.sample(&cpu, FENCE_SAMPLE, 0)?;
    let fence = Fence::around(range.codec, &Vec::from_iter(few.buffer().host().chunks(dim)));
    let Some(fence) = fence.filter(|fence| !fence.holds_row(&range.least) || !fence.holds_row(&range.most))
    else {
        return Ok(());
    };
    let affordable = batch.device().scratch_budget() / 2 / (dim * size_of::<f32>());
    let many = batch.sample(&cpu, affordable.clamp(FENCE_SAMPLE, TRIMMED_SAMPLE), 0)?;
    let inliers = many.buffer().host().chunks(dim).filter(|row| fence.holds_row(row));
    let Some(inner) = Range::around(range.codec, inliers) else { return Ok(()) };
    for (ends, inner) in [(&mut range.least, inner.least), (&mut range.most, inner.most)] {
        for (column, (end, inner)) in ends.iter_mut().zip(inner).enumerate() {
            *end = if fence.holds(column, *end) { *end } else { inner };
        }
    }
    Ok(())
}
