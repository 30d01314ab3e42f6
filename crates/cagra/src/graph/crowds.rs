//! Rows that have more near copies than a list of neighbours holds.
//!
//! NN-Descent rounds the rows as coarsely as most of them allow, so within a rare crowd it lists any members. Among
//! themselves the crowded rows are the rule, and a second search tells them apart. And since no link leaves a crowd, few
//! lead into it: each is searched for, where a sample of all rows would overlook it.

use std::ops::ControlFlow;

use warpnear_core::internal::try_collect;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_refine::{RefineParams, refine};
use warpnear_search::internal::{Picked, Table};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{MatrixView, Metric, Result, Vectors};

use super::near;
use crate::params::Config;

/// A row is crowded if its last neighbour is this many times nearer than that of a typical row.
const CROWDED: f32 = 16.0;

/// One row in this many is looked at, which hardly any crowd escapes. It is a prime, since data is often periodic.
const SAMPLED: usize = 13;

/// Among fewer rows, a crowd is common enough to show in any sample.
const LEAST_ROWS: usize = 8192;

/// The rows from `first` on, with their lists of near ones.
#[derive(Clone, Copy)]
pub(super) struct Neighborhoods<'a> {
    pub rows: Vectors<'a>,
    pub first: usize,
    pub near: MatrixView<'a, u32>,
    pub metric: Metric,
}

impl Neighborhoods<'_> {
    /// A few rows of each crowd.
    pub fn some_crowded(self) -> Result<Vec<u32>> {
        if self.near.rows() < LEAST_ROWS { Ok(Vec::new()) } else { self.crowded(SAMPLED) }
    }

    /// The crowded ones among every `step`th row.
    fn crowded(self, step: usize) -> Result<Vec<u32>> {
        let Self { rows, first, near, metric } = self;
        let queries = rows.slice_rows(first..rows.rows())?.step_by(step);
        let last = near.slice_columns(near.columns() - 1..near.columns())?.step_by(step);
        let params = RefineParams::new().metric(near::distance(metric).ranking());
        let radii = refine(rows.device(), rows, queries, last, 1, &params)?.distances.to_vec()?;
        // Cosine distances and counts of bits grow as the square of a length.
        let is_squared = metric.normalizes() || metric.reads_bits();
        let limit = median(&radii) / if is_squared { CROWDED * CROWDED } else { CROWDED };
        let crowded = radii.iter().enumerate().filter(|&(_, &radius)| radius < limit);
        try_collect(crowded.map(|(place, _)| (first + place * step) as u32))
    }
}

/// Corrects the `lists` of the crowded rows. The metric is a distance.
pub(super) fn resolve(rows: Vectors<'_>, lists: &mut Table<u32>, config: Config) -> Result<()> {
    let all = Neighborhoods { rows, first: 0, near: lists.view(rows.rows()), metric: config.metric };
    let crowded = if all.some_crowded()?.is_empty() { Vec::new() } else { all.crowded(1)? };
    if crowded.is_empty() {
        return Ok(());
    }
    let (device, columns) = (rows.device(), lists.columns);
    let (params, most) =
        (RefineParams::new().metric(config.metric.ranking()), device.scratch_budget() / (32 * columns));
    let picked = Picked::new(rows, &crowded)?;
    let within = near::among(picked.vectors(), config, &mut |_| ControlFlow::Continue(()))?;
    // At the rim of a crowd, some of the first neighbours are the better ones.
    for batch in batches(crowded.len(), most) {
        let (numbers, second) = (&crowded[batch.clone()], within.view().slice_rows(batch.clone())?.to_vec()?);
        let first = lists.read(numbers)?;
        let among_all = |&link: &u32| if link == NOWHERE { NOWHERE } else { crowded[link as usize] };
        let pairs = first.chunks_exact(columns).zip(second.chunks_exact(columns));
        let both = try_collect(
            pairs.flat_map(|(first, second)| first.iter().copied().chain(second.iter().map(among_all))),
        )?;
        let both = MatrixView::from_slice(&both, [batch.len(), 2 * columns])?;
        let best = refine(device, rows, picked.vectors().slice_rows(batch)?, both, columns, &params)?
            .ids
            .to_vec()?;
        lists.apply(&lists.patch(numbers, try_collect(best.into_iter().map(|row| row as u32))?)?)?;
    }
    Ok(())
}

/// That of about a thousand of the finite values, or zero if there are none.
fn median(values: &[f32]) -> f32 {
    let mut few = Vec::from_iter(values.iter().copied().step_by(values.len() / 1024 + 1));
    // A short list has no last neighbour.
    few.retain(|value| value.is_finite());
    few.sort_unstable_by(f32::total_cmp);
    few.get(few.len() / 2).copied().unwrap_or(0.0)
}
