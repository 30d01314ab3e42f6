//! Whether a query has had enough candidates, judged by the exact distances of its last few.
//!
//! An index's curves are of all its rows. Those that a filter allows may be far harder for its codes to tell apart.

use warpnear_core::internal::try_collect;
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{Device, MatrixView, Metric, Result};

/// How many of the last candidates stand for the rows beyond them.
const WITNESSES: usize = 16;

/// A query in doubt gets this many times the candidates.
pub const WIDENING: usize = 3;

/// How many standard deviations a normal value exceeds with this chance, by Tukey's lambda distribution.
pub fn normal_tail(chance: f64) -> f64 {
    let chance = chance.min(0.5);
    4.91 * ((1.0 - chance).powf(0.14) - chance.powf(0.14))
}

/// What a search has promised.
#[derive(Clone, Copy)]
#[allow(missing_docs)] // as in a request
pub struct Doubt {
    pub metric: Metric,
    pub recall: f64,
}

impl Doubt {
    /// The witnesses come on top of the `candidates` that `k` results need, and clear of those results.
    pub fn with_witnesses(candidates: usize, k: usize) -> usize {
        candidates.max(k + WITNESSES).saturating_add(WITNESSES)
    }

    /// The queries that would miss too much if as many rows again as their `candidates` were like the last of those.
    ///
    /// `rank` writes the nearest of some candidates, as it has `ranked` them all. Its arguments are in host memory.
    pub(crate) fn queries(
        self,
        candidates: MatrixView<'_, i64>,
        ranked: &NeighborsMut<'_>,
        rank: impl FnOnce(MatrixView<'_, i64>, NeighborsMut<'_>) -> Result<()>,
    ) -> Result<Vec<usize>> {
        let (count, k, shape) = (candidates.columns(), ranked.k(), [candidates.rows(), WITNESSES]);
        let witnesses = candidates.slice_columns(count - WITNESSES..count)?.to_vec()?;
        let measured = Neighbors::filled_by(&Device::cpu(), shape, |out| {
            rank(MatrixView::from_slice(&witnesses, shape)?, out)
        })?;
        let lasts = ranked.distances().slice_columns(k - 1..k)?.to_vec()?;
        let deviations = normal_tail((1.0 - self.recall) * k as f64 / count as f64);
        let is_in_doubt = |&query: &usize| {
            let distances = measured.distances.view().host_row(query).iter().filter(|own| own.is_finite());
            let gaps = distances
                .map(|&own| f64::from(self.metric.sign()) * (f64::from(own) - f64::from(lasts[query])));
            let count = gaps.clone().count() as f64;
            let mean = gaps.clone().sum::<f64>() / count;
            let spread = (gaps.map(|gap| (gap - mean).powi(2)).sum::<f64>() / count).sqrt();
            witnesses[(query + 1) * WITNESSES - 1] != -1 && mean < deviations * spread
        };
        try_collect((0..shape[0]).filter(is_in_doubt))
    }
}
