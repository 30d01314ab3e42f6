//! Whether a grid is fine enough: outliers, tight clusters and few dimensions can each make it too coarse.

use rayon::prelude::*;
use warpnear_kernels::cagra::beam::beam_key;
use warpnear_kernels::cagra::sketched::{Errors, divisor_ratio, is_within_reach};
use warpnear_search::exact;
use warpnear_search::internal::cpu::isa::Isa;
use warpnear_search::internal::{Picked, row_scale};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::{CodedQuery, Grid, SketchGrid};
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

/// Shorter codes fit a cache line, and are read hardly more slowly than a sketch would be.
const LEAST_SKETCHED_DIM: usize = 129;

/// A sketch's levels are fitted to one in this many of the rows that the queries find.
const FITTED_SHARE: usize = 8;

/// A walk that the sketch fails is made twice, so it may fail only one in this many.
const FEW_FAILURES: usize = 4;

/// How many nearest rows it may lose without a sign. Under `ip`, those are rows so long that the levels clamp them.
const MOST_LOSSES: usize = 1;

/// How the codes rank one query's nearest rows.
struct Outcome {
    misses: usize,
    /// Whether more than `TOLERATED` of them are rivals of the best.
    is_crowded: bool,
    /// The codes and the scores of the rows, and the weight of x·x in those.
    codes: Vec<u32>,
    scores: Vec<f32>,
    square_weight: f32,
}

/// Tries the grid on some of the rows, which are on their device. If it passes, it gets levels that do too, if any.
pub(super) fn approved(grid: Grid, rows: Vectors<'_>, seed: u64) -> Result<Option<Grid>> {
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
        return Ok(None);
    }
    let neighbors = Picked::new(rows, &ids)?.to_floats()?;
    let each =
        queries.par_chunks(dim).zip(neighbors.par_chunks(found * dim)).zip(distances.par_chunks(found));
    let outcomes: Vec<_> =
        each.map(|((query, rows), distances)| try_on(&grid, query, rows, distances)).collect();
    let crowded = outcomes.iter().filter(|outcome| outcome.is_crowded && outcome.misses > 0).count()
        * rows.rows()
        / outcomes.len();
    let are_few = crowded <= (rows.rows() / CROWDED_SHARE).max(FEW_CROWDED.min(rows.rows() / 2));
    let counted = outcomes.iter().filter(|outcome| !(outcome.is_crowded && are_few));
    let missed: usize = counted.map(|outcome| outcome.misses).sum();
    if FEW_MISSES * missed > NEAREST * view.rows() {
        return Ok(None);
    }
    let may_sketch = dim >= LEAST_SKETCHED_DIM && found == FOUND && !grid.is_unsigned();
    let levels = may_sketch.then(|| levels_for(&grid, &queries, outcomes)).flatten();
    Ok(Some(Grid { levels, ..grid }))
}

/// `None` if a sketch would fail too many queries, or lose their nearest rows unnoticed.
fn levels_for(grid: &Grid, queries: &[f32], outcomes: Vec<Outcome>) -> Option<SketchGrid> {
    let found = outcomes.iter().flat_map(|outcome| outcome.codes.chunks_exact(grid.words()));
    let levels = SketchGrid::fit(grid.centre.len(), &Vec::from_iter(found.step_by(FITTED_SHARE)));
    let coarse = levels.suit(grid).then(|| levels.grid(grid))?;
    let each = queries.par_chunks(grid.centre.len()).zip(outcomes).map(|(query, mut outcome)| {
        let coded = CodedQuery::new(&coarse, grid.metric, query);
        let unit = levels.unit(grid) * divisor_ratio(coded.square_weight, outcome.square_weight);
        levels.coarsen(&mut outcome.codes, grid.words());
        let rough = outcome.codes.chunks_exact(grid.words()).map(|words| score(&coded, words) * unit);
        is_within_reach(coded.square_weight).then(|| losses(rough, &outcome.scores))?
    });
    let losses = Vec::from_par_iter(each);
    let failures = losses.iter().filter(|lost| lost.is_none()).count();
    let passes =
        FEW_FAILURES * failures <= losses.len() && losses.iter().flatten().sum::<usize>() <= MOST_LOSSES;
    passes.then_some(levels)
}

/// How many of the nearest rows a beam that ends at the last of these would lose, given both scores of each. `None` if
/// the errors of the rows that it keeps would make a walk go on by the 8-bit codes.
fn losses(rough: impl Iterator<Item = f32>, fine: &[f32]) -> Option<usize> {
    let errors = Vec::from_iter(rough.zip(fine).map(|(rough, fine)| rough - fine));
    let usual = *errors.clone().select_nth_unstable_by(FOUND / 2, f32::total_cmp).1;
    let is_lost = |&rank: &usize| rank < NEAREST && fine[rank] + errors[rank] - usual > fine[FOUND - 1];
    let kept = (0..FOUND).filter(|rank| !is_lost(rank));
    let of_kept = kept.fold(Errors::default(), |sums, rank| sums.with(errors[rank] - usual));
    of_kept.allow(fine[FOUND - 1] - fine[NEAREST - 1]).then(|| (0..NEAREST).filter(is_lost).count())
}

fn score(query: &CodedQuery, words: &[u32]) -> f32 {
    Isa::best(
        #[inline(always)]
        |isa| query.score(isa, words),
    )
}

fn try_on(grid: &Grid, query: &[f32], rows: &[f32], distances: &[f32]) -> Outcome {
    let (coded, mut codes) =
        (CodedQuery::new(grid, grid.metric, query), vec![0; distances.len() * grid.words()]);
    let each = rows.chunks_exact(query.len()).zip(codes.chunks_exact_mut(grid.words()));
    let scores = Vec::from_iter(each.map(|(row, words)| {
        grid.encode_row(row, row_scale(row, grid.metric.normalizes()), words);
        score(&coded, words)
    }));
    let pairs = || scores.iter().zip(distances);
    let rivals = |(score, distance)| pairs().filter(|&(other, at)| other <= score && at != distance).count();
    let keys = || scores.iter().map(|&score| beam_key(score, 0));
    let limit = keys().min().map_or(0, |best| coded.blur(query.len(), false).rivals(best).all);
    Outcome {
        misses: pairs().take(NEAREST).filter(|&pair| rivals(pair) >= TOLERATED).count(),
        is_crowded: keys().filter(|&key| key < limit).count() > TOLERATED,
        codes,
        scores,
        square_weight: coded.square_weight,
    }
}
