//! Drawing rows by hash.

use std::ops::Range;

use warpnear_quant::internal::Sample;

/// `count` of the rows, ascending, or all if there are no more.
pub(crate) fn sample_of(rows: Range<usize>, count: usize, seed: u64) -> impl Iterator<Item = u32> {
    let sample = Sample { count: count.min(rows.len()), seed };
    let place = move |pick, total| if sample.count == total { pick } else { sample.row(pick, total) };
    (0..sample.count).map(move |pick| (rows.start + place(pick, rows.len())) as u32)
}
