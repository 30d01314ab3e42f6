//! The rows that walks start from. A query is compared with them all, and starts at the nearest.

use std::ops::Range;

use warpnear_core::internal::{Buffer, try_collect, try_extend};
use warpnear_quant::internal::Sample;
use warpnear_tensor::internal::Picked;
use warpnear_tensor::{Metric, Result, Vectors, exact};

use crate::params::Settings;
use crate::store::pick;

/// Under `ip`, this many rows are searched for with each entry that is sampled. Most have the same few winners.
const RIM_SAMPLE: usize = 4;

pub(crate) struct Entries {
    /// Ascending.
    pub rows: Vec<u32>,
    pub on_device: Buffer<u32>,
    /// A contiguous copy of their vectors.
    picked: Picked,
}

impl Entries {
    /// `numbers` are some of `rows`, which are on the device.
    pub(super) fn new(rows: Vectors<'_>, numbers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut numbers = try_collect(numbers)?;
        numbers.sort_unstable();
        numbers.dedup();
        let picked = pick(rows, &numbers)?;
        Ok(Self { on_device: Buffer::from_slice(rows.device(), &numbers)?, rows: numbers, picked })
    }

    pub fn vectors(&self) -> Vectors<'_> {
        self.picked.vectors()
    }

    pub(super) fn bytes(&self) -> usize {
        self.on_device.bytes() + self.rows.len() * self.picked.bytes().columns()
    }
}

/// `count` of the rows, ascending, or all if there are no more.
pub(crate) fn sample_of(rows: Range<usize>, count: usize, seed: u64) -> impl Iterator<Item = u32> {
    let sample = Sample { count: count.min(rows.len()), seed };
    let place = move |pick, total| if sample.count == total { pick } else { sample.row(pick, total) };
    (0..sample.count).map(move |pick| (rows.start + place(pick, rows.len())) as u32)
}

/// The entries that the rows from `first` on bring, ascending. A graph of n rows has about √n.
pub(super) fn choose(rows: Vectors<'_>, first: usize, settings: Settings) -> Result<Vec<u32>> {
    let (new, seed) = (first..rows.rows(), settings.seed ^ first as u64);
    // Later rows are sampled as densely as those of a graph that is built at once.
    let count = (new.end.isqrt() - first.isqrt()) * if first == 0 { 1 } else { 2 };
    let mut chosen = try_collect(sample_of(new.clone(), count, seed))?;
    if settings.metric == Metric::InnerProduct && count > 0 {
        // The largest products are with rows at the rim of the data, which near links lead to only slowly.
        let sample = try_collect(sample_of(new, RIM_SAMPLE * count, !seed))?;
        let params = exact::SearchParams::new().metric(Metric::InnerProduct);
        let found = exact::search(rows.device(), rows, pick(rows, &sample)?.vectors(), 1, &params)?;
        try_extend(&mut chosen, found.ids.to_vec()?.into_iter().filter_map(|row| u32::try_from(row).ok()))?;
        chosen.sort_unstable();
        chosen.dedup();
    }
    Ok(chosen)
}
