//! Finding the nearest of a few fixed targets, such as centroids, for each of many rows.

use rayon::prelude::*;
use warpnear_core::Metric;

use super::filter::{Frame, QueryPanel, RowPanel, for_each_survivor, is_out, low_score};
use super::simd::vectorized;
use super::{Query, centre_of, floats};
use crate::{MatrixView, Vectors};

/// What a row that is not finite is assigned to.
pub const NO_TARGET: u32 = u32::MAX;

/// The most values in a block of rows, and in its products.
const BLOCK_VALUES: usize = 96 << 10;

/// The fewest and the most rows in a block.
const BLOCK_ROWS: (usize, usize) = (24, 384);

/// Targets made ready for products with rows. Any metric but `l1` will do.
pub struct Targets {
    metric: Metric,
    centre: Vec<f32>,
    panel: RowPanel,
}

impl Targets {
    /// Prepares at least one target in host memory.
    pub fn new(targets: MatrixView<'_, f32>, metric: Metric) -> Self {
        assert!(metric != Metric::L1 && targets.rows() > 0);
        let (centre, mut panel) = (centre_of(targets.into(), metric), RowPanel::default());
        panel.load(
            Frame { metric, centre: &centre },
            floats(targets.into(), 0..targets.rows(), &mut Vec::new()),
        );
        panel.transpose();
        Self { metric, centre, panel }
    }

    /// Writes the nearest of `targets`, which these were prepared from, and its key for each host row.
    ///
    /// Ties go to the lower target. A row that is not finite gets [`NO_TARGET`] and a NaN.
    pub fn assign(
        &self,
        targets: MatrixView<'_, f32>,
        rows: Vectors<'_>,
        nearest: &mut [u32],
        keys: &mut [f64],
    ) {
        let (frame, dim) = (Frame { metric: self.metric, centre: &self.centre }, self.centre.len());
        let block = (BLOCK_VALUES / dim.max(self.panel.len())).clamp(BLOCK_ROWS.0, BLOCK_ROWS.1);
        let blocks = nearest.par_chunks_mut(block).zip(keys.par_chunks_mut(block)).enumerate();
        blocks.for_each_init(
            <(Vec<f32>, QueryPanel, Vec<f32>)>::default,
            |(buffer, panel, products), (index, (nearest, keys))| {
                let values = floats(rows, index * block..index * block + nearest.len(), buffer);
                panel.load(frame, values.chunks_exact(dim));
                panel.multiply(&self.panel, products);
                for (row, scores) in products.chunks_exact_mut(self.panel.len()).enumerate() {
                    (keys[row], nearest[row]) = (f64::NAN, NO_TARGET);
                    let Some(query) = Query::new(self.metric, &values[row * dim..][..dim]) else { continue };
                    let gauge = &panel.gauges[row];
                    let mut best = (f64::INFINITY, NO_TARGET);
                    let offer = |best: &mut (f64, u32), target: usize| {
                        let entry = (query.key(targets.host_row(target)), target as u32);
                        *best = if entry < *best { entry } else { *best };
                    };
                    vectorized(
                        #[inline(always)]
                        || {
                            gauge.score(&self.panel, scores);
                            let lowest = low_score(scores, 1);
                            for_each_survivor(scores, lowest, |target, _| offer(&mut best, target));
                            for_each_survivor(scores, gauge.limit(best.0), |target, score| {
                                if is_out(score, lowest) {
                                    offer(&mut best, target);
                                }
                            });
                        },
                    );
                    (keys[row], nearest[row]) = best;
                }
            },
        );
    }
}
