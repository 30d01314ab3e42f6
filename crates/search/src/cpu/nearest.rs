//! Finding the nearest of a few fixed targets, such as centroids, for each of many rows.

use rayon::prelude::*;
use warpnear_core::internal::{check_host_memory, check_interrupt};
use warpnear_core::{Metric, Result};
use warpnear_tensor::internal::batches;

use super::screen::{Frame, QueryPanel, RowPanel, for_each_survivor, is_out, low_score};
use super::simd::vectorized;
use super::waste::Waste;
use super::{Query, centre_of, floats, stint};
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
    /// In the frames without bytes and with them.
    panels: [RowPanel; 2],
}

impl Targets {
    /// Prepares at least one target in host memory.
    pub fn new(targets: MatrixView<'_, f32>, metric: Metric) -> Result<Self> {
        assert!(metric.has_product_bound() && targets.rows() > 0);
        // Both panels, as they grow, and a transposed copy.
        check_host_memory(4 * targets.rows() * targets.columns() * size_of::<f32>())?;
        let centre = centre_of(targets.into(), metric);
        let panels = [false, true].map(|bytes| {
            let (frame, mut panel) = (Frame::new(metric, &centre, bytes), RowPanel::default());
            if frame.bytes.is_some() == bytes {
                panel.load(frame, floats(targets.into(), 0..targets.rows(), &mut Vec::new()));
            }
            if !bytes {
                panel.transpose(centre.len());
            }
            panel
        });
        Ok(Self { metric, centre, panels })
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
    ) -> Result<()> {
        let (block, values) = (self.block_rows(targets), targets.rows() + 2 * targets.columns());
        let busy_rows = rows.rows().min(block * rayon::current_num_threads());
        check_host_memory(busy_rows * values * size_of::<f32>())?;
        batches(rows.rows(), stint(targets.rows() * targets.columns())).try_for_each(|part| {
            self.assign_all(
                targets,
                rows.slice_rows(part.clone())?,
                &mut nearest[part.clone()],
                &mut keys[part],
            );
            check_interrupt()
        })
    }

    fn block_rows(&self, targets: MatrixView<'_, f32>) -> usize {
        (BLOCK_VALUES / self.centre.len().max(targets.rows())).clamp(BLOCK_ROWS.0, BLOCK_ROWS.1)
    }

    fn assign_all(
        &self,
        targets: MatrixView<'_, f32>,
        rows: Vectors<'_>,
        nearest: &mut [u32],
        keys: &mut [f64],
    ) {
        let (dim, block) = (self.centre.len(), self.block_rows(targets));
        let blocks = nearest.par_chunks_mut(block).zip(keys.par_chunks_mut(block)).enumerate();
        blocks.for_each_init(
            <(Vec<f32>, QueryPanel, Vec<f32>, Waste)>::default,
            |(buffer, panel, products, waste), (index, (nearest, keys))| {
                let (frame, mut wasted) = (Frame::new(self.metric, &self.centre, !waste.needs_floats()), 0);
                let prepared = &self.panels[usize::from(frame.bytes.is_some())];
                let values = floats(rows, index * block..index * block + nearest.len(), buffer);
                panel.load(frame, values.chunks_exact(dim));
                panel.multiply(frame, prepared, products);
                for (row, scores) in products.chunks_exact_mut(targets.rows()).enumerate() {
                    (keys[row], nearest[row]) = (f64::NAN, NO_TARGET);
                    let Some(query) = Query::new(self.metric, &values[row * dim..][..dim]) else { continue };
                    let bound = &panel.bounds[row];
                    let mut best = (f64::INFINITY, NO_TARGET);
                    let offer = |best: &mut (f64, u32), target: usize| {
                        let entry = (query.key(targets.host_row(target)), target as u32);
                        *best = if entry < *best { entry } else { *best };
                    };
                    vectorized(
                        #[inline(always)]
                        || {
                            bound.score(prepared, scores);
                            let lowest = low_score(scores, 1);
                            for_each_survivor(scores, lowest, |target, _| offer(&mut best, target));
                            for_each_survivor(scores, bound.limit(best.0), |target, score| {
                                if is_out(score, lowest) {
                                    wasted += 1;
                                    offer(&mut best, target);
                                }
                            });
                        },
                    );
                    (keys[row], nearest[row]) = best;
                }
                waste.note(frame, wasted, products.len());
            },
        );
    }
}
