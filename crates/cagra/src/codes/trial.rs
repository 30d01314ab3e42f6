//! Whether a grid is fine enough: outliers, tight clusters and few dimensions can each make it too coarse.

use rayon::prelude::*;
use warpnear_kernels::cagra::beam::beam_key;
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_search::internal::{Picked, row_scale};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::{CodedQuery, Grid};
use crate::sample::sample_of;

/// The most rows that serve as queries, and the most values in all the rows that they find.
const QUERIES: usize = 96;
const MOST_VALUES: usize = 1 << 22;

/// Among a query's `FOUND` nearest rows, the codes must put the `NEAREST` within the first `TOLERATED`. A search
/// measures more than that exactly.
const FOUND: usize = 32;
const NEAREST: usize = 10;
const TOLERATED: usize = 15;

/// They may fail to for one row in this many.
const FEW_MISSES: usize = 250;

/// Among near copies they always fail, but a search sees that and measures them all, which finds each where a walk on
/// the rows themselves might not. So their misses do not count, while they are few: one row in `CROWDED_SHARE`, or up to
/// half if that is no more than `FEW_CROWDED` rows.
const CROWDED_SHARE: usize = 32;
const FEW_CROWDED: usize = 8192;

/// How the codes rank one query's nearest rows.
struct Outcome {
    misses: usize,
    /// Whether more than `TOLERATED` of them are rivals of the best.
    is_crowded: bool,
}

/// Tries the grid on some of the rows, which are on their device.
pub(super) fn ranks_well(grid: &Grid, rows: Vectors<'_>, seed: u64) -> Result<bool> {
    let (dim, found) = (rows.dim(), FOUND.min(rows.rows()));
    let count = QUERIES.min(MOST_VALUES / (FOUND * dim)).min(rows.rows() / 16).max(4);
    let queries = Picked::new(rows, &Vec::from_iter(sample_of(0..rows.rows(), count, !seed).map(i64::from)))?
        .to_floats()?;
    let view = MatrixView::from_slice(&queries, [queries.len() / dim, dim])?;
    let truth = exact::search(
        rows.device(),
        rows,
        view,
        found,
        &exact::SearchParams::new().metric(grid.metric.ranking()),
    )?;
    let (ids, distances) = (truth.ids.to_vec()?, truth.distances.to_vec()?);
    if ids.contains(&-1) {
        // Distances overflow.
        return Ok(false);
    }
    let neighbors = Picked::new(rows, &ids)?.to_floats()?;
    let each =
        queries.par_chunks(dim).zip(neighbors.par_chunks(found * dim)).zip(distances.par_chunks(found));
    let outcomes: Vec<_> =
        each.map(|((query, rows), distances)| try_on(grid, query, rows, distances)).collect();
    let crowded = outcomes.iter().filter(|outcome| outcome.is_crowded && outcome.misses > 0).count()
        * rows.rows()
        / outcomes.len();
    let are_few = crowded <= (rows.rows() / CROWDED_SHARE).max(FEW_CROWDED.min(rows.rows() / 2));
    let counted = outcomes.iter().filter(|outcome| !(outcome.is_crowded && are_few));
    let missed: usize = counted.map(|outcome| outcome.misses).sum();
    Ok(FEW_MISSES * missed <= NEAREST * view.rows())
}

fn try_on(grid: &Grid, query: &[f32], rows: &[f32], distances: &[f32]) -> Outcome {
    let (coded, mut words) = (CodedQuery::new(grid, grid.metric, query), vec![0; grid.words()]);
    let scores = Vec::from_iter(rows.chunks_exact(query.len()).map(|row| {
        grid.encode_row(row, row_scale(row, grid.metric.normalizes()), &mut words);
        simd::vectorized(
            #[inline(always)]
            || coded.score(&words),
        )
    }));
    let pairs = || scores.iter().zip(distances);
    let rivals = |(score, distance)| pairs().filter(|&(other, at)| other <= score && at != distance).count();
    let keys = || scores.iter().map(|&score| beam_key(score, 0));
    let limit = keys().min().map_or(0, |best| coded.blur(query.len(), false).rivals(best).all);
    Outcome {
        misses: pairs().take(NEAREST).filter(|&pair| rivals(pair) >= TOLERATED).count(),
        is_crowded: keys().filter(|&key| key < limit).count() > TOLERATED,
    }
}
