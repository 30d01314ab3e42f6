//! Passes over a batch in host memory.

use rayon::prelude::*;
use warpnear_core::Result;
use warpnear_core::internal::try_vec;
use warpnear_search::internal::cpu::simd::{is_finite, vectorized, wide_dot};
use warpnear_search::internal::cpu::widen;
use warpnear_tensor::Matrix;

use super::{Batch, Faults, Limits, Ranges, Residuals};

/// Rayon hands out at least this many rows at a time.
const ROWS_PER_TASK: usize = 256;

impl Batch<'_> {
    /// What is subtracted from a row, if anything.
    pub(crate) fn host_centroid(&self, row: usize) -> Option<&[f32]> {
        let Residuals { centroids, lists } = self.residuals?;
        let list = lists.host_row(row)[0] as usize;
        (list < centroids.rows()).then(|| centroids.host_row(list))
    }

    /// Writes a row as a codec sees it. A skipped row becomes NaNs.
    pub(crate) fn prepare(&self, row: usize, values: &mut [f32]) {
        vectorized(
            #[inline(always)]
            || {
                widen(self.rows.element_type(), self.rows.bytes().host_row(row), values);
                if self.normalized {
                    let scale = (wide_dot(values, values).sqrt().recip() as f32).min(f32::MAX);
                    values.iter_mut().for_each(|value| *value *= scale);
                }
                match self.host_centroid(row) {
                    Some(centroid) => {
                        values.iter_mut().zip(centroid).for_each(|(value, mean)| *value -= mean)
                    }
                    None if self.is_residual() => values.fill(f32::NAN),
                    None => {}
                }
            },
        );
    }
}

impl Limits {
    /// Without an early exit, so that it is vectorised.
    pub fn hold_all(self, values: &[f32]) -> bool {
        vectorized(
            #[inline(always)]
            || values.iter().fold(true, |all, &value| all & self.hold(value)),
        )
    }
}

pub(super) fn gather(batch: &Batch, picks: &[u32]) -> Result<(Matrix<f32>, Vec<bool>)> {
    let mut values = try_vec(picks.len() * batch.dim())?;
    let rows = values.par_chunks_mut(batch.dim()).zip(picks).with_min_len(ROWS_PER_TASK);
    let usable = rows.map(|(values, &row)| {
        batch.prepare(row as usize, values);
        is_finite(values)
    });
    let usable = usable.collect();
    Ok((Matrix::from_vec(batch.device(), values, [picks.len(), batch.dim()])?, usable))
}

/// Visits every row, with a state for each task.
fn fold_rows<State: Send>(
    batch: &Batch,
    start: impl Fn() -> State + Sync + Send,
    visit: impl Fn(&mut State, usize, &[f32]) + Sync + Send,
) -> impl ParallelIterator<Item = State> {
    let rows = (0..batch.rows()).into_par_iter().with_min_len(ROWS_PER_TASK);
    let states = rows.fold(
        move || (start(), vec![0.0; batch.dim()]),
        move |(mut state, mut values), row| {
            batch.prepare(row, &mut values);
            visit(&mut state, row, &values);
            (state, values)
        },
    );
    states.map(|(state, _)| state)
}

impl Ranges {
    fn include(&mut self, least: &[f32], most: &[f32], rows: usize) {
        // Adding zero turns −0 into 0, so that the order of the rows leaves no trace.
        self.least.iter_mut().zip(least).for_each(|(ours, theirs)| *ours = ours.min(theirs + 0.0));
        self.most.iter_mut().zip(most).for_each(|(ours, theirs)| *ours = ours.max(theirs + 0.0));
        self.rows += rows;
    }
}

pub(super) fn ranges(batch: &Batch) -> Ranges {
    let empty = || Ranges { least: vec![f32::MAX; batch.dim()], most: vec![f32::MIN; batch.dim()], rows: 0 };
    let parts = fold_rows(batch, empty, |ranges, _, values| {
        if is_finite(values) {
            ranges.include(values, values, 1);
        }
    });
    parts.reduce(empty, |mut all, part| {
        all.include(&part.least, &part.most, part.rows);
        all
    })
}

pub(super) fn faults(batch: &Batch, limits: Limits) -> Faults {
    let parts = fold_rows(batch, Faults::default, |faults, row, values| {
        if !limits.hold_all(values) {
            let finite = is_finite(values);
            if finite { &mut faults.outside } else { &mut faults.unusable }.get_or_insert(row);
        }
    });
    parts.reduce(Faults::default, |first, later| Faults {
        unusable: first.unusable.or(later.unusable),
        outside: first.outside.or(later.outside),
    })
}
