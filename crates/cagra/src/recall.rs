//! Measuring which widths reach which recalls.

use rayon::prelude::*;
use warpnear_index::internal::{Curve, Curves, FEW_ROWS, LEFT_OUT, NEIGHBORS, NEVER, SAMPLE_ROWS, Truth};
use warpnear_kernels::cagra::doubt::Scrutiny;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_refine::internal::queue_refine;
use warpnear_search::internal::{Goal, Picked, Scratch};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Matrix, Result, Vectors};

use crate::Index;
use crate::sample::sample_of;
use crate::walk::{Extras, Walk};

const WIDTHS: [u32; 9] = [10, 20, 50, 100, 200, 500, 1000, 2000, 4000];

/// Recall varies less over many neighbours, so this many queries are enough for that many.
const DEEP_QUERIES: usize = 32;
const DEEP_NEIGHBORS: usize = 1000;

/// Once walks miss only this share, the rest are taken to need two more steps. Wide walks are slow to try.
const FEW_MISSES: f64 = 0.004;

/// Queries to measure with: some `rows` of a matrix, which is the index's own or the user's.
#[derive(Clone, Copy)]
struct Sample<'a> {
    matrix: Vectors<'a>,
    rows: &'a [i64],
    is_own: bool,
}

impl Index {
    pub(crate) fn measure_walks(&self, queries: Option<Vectors<'_>>) -> Result<Curves> {
        if self.len() <= FEW_ROWS {
            return Ok(Curves::default());
        }
        // A wider walk follows more links than there are rows.
        let widest = self.len() / self.degree();
        let widths = Vec::from_iter(WIDTHS.into_iter().filter(|&width| width as usize <= widest));
        let mut curve = Curve::new(widths.clone(), self.len(), self.len());
        let rows = match queries {
            Some(queries) => Vec::from_iter(0..queries.rows() as i64),
            None => {
                let all = 0..self.store.rows().rows();
                self.store.visible_among(&Vec::from_iter(sample_of(all, SAMPLE_ROWS, !self.config.seed)))?
            }
        };
        let sample =
            Sample { matrix: queries.unwrap_or(self.store.rows()), rows: &rows, is_own: queries.is_none() };
        curve.learn(&self.needs(sample, NEIGHBORS, &widths, 0)?, 1);

        let wide = widths.partition_point(|&width| width as usize <= NEIGHBORS);
        if let Some(&last) = widths[wide..].last() {
            let few = Vec::from_iter(rows.iter().copied().step_by(rows.len().div_ceil(DEEP_QUERIES).max(1)));
            let k = DEEP_NEIGHBORS.min(last as usize);
            curve.learn(&self.needs(Sample { rows: &few, ..sample }, k, &widths, wide)?, 1);
        }
        Ok(Curves { effort: curve, ..Curves::default() })
    }

    /// From which of the `widths` on each query's `k` nearest rows are found. It starts at number `first`.
    fn needs(&self, sample: Sample<'_>, k: usize, widths: &[u32], first: usize) -> Result<Vec<Vec<u8>>> {
        let mut open = Vec::from_iter(0..sample.rows.len());
        let truth = self.results(sample, &open, [k + LEFT_OUT, k], |scratch, _, queries, out| {
            self.store.scan_rows(scratch, (self.metric(), None, None), queries, Goal::nearest(out))
        })?;
        let mut needs = Vec::from_iter(truth.neighbors.iter().map(|rows| vec![first as u8; rows.len()]));
        let (mut step, mut unfound) = (first, NEVER);
        while let Some(walk) = widths.get(step).and_then(|&width| self.trial_walk(width as usize, k)) {
            let walk_for = |scratch, chosen: &[usize], queries: Vectors<'_>, out: NeighborsMut<'_>| {
                let (walk, left_out) = (Walk { scratch, ..walk }, self.left_out(&truth, chosen)?);
                let ends = walk.run(queries, Extras { left_out: Some(left_out.view()), peers: None })?;
                queue_refine(
                    walk.inner(),
                    walk.rows,
                    queries,
                    ends.candidates.view(queries.rows()),
                    walk.metric,
                    out,
                )
            };
            let found =
                self.results(Sample { is_own: false, ..sample }, &open, [k.min(walk.kept); 2], walk_for)?;
            let each = open.par_iter().zip(&found.neighbors).with_min_len(32);
            let missed: Vec<_> = each.map(|(&query, found)| missed(&truth.neighbors[query], found)).collect();
            step += 1;
            for (&query, ranks) in open.iter().zip(&missed) {
                ranks.iter().for_each(|&rank| needs[query][rank] = step as u8);
            }
            open = open
                .into_iter()
                .zip(&missed)
                .filter(|(_, ranks)| !ranks.is_empty())
                .map(|(query, _)| query)
                .collect();
            if missed.iter().map(Vec::len).sum::<usize>() as f64 <= FEW_MISSES * (k * needs.len()) as f64 {
                unfound = step as u8 + 1;
                break;
            }
        }
        needs
            .iter_mut()
            .flatten()
            .filter(|need| usize::from(**need) == step)
            .for_each(|need| *need = unfound);
        Ok(needs)
    }

    /// A walk that is never repeated for rows in doubt, and so finds no more than a search of that width.
    fn trial_walk(&self, width: usize, k: usize) -> Option<Walk<'_>> {
        let kept = width.min(2 * k);
        Some(self.walk(None, [width, kept], Scrutiny::none(kept as u32))).filter(|walk| walk.is_possible(0))
    }

    fn left_out(&self, truth: &Truth, chosen: &[usize]) -> Result<Matrix<u32>> {
        let columns = chosen.iter().map(|&query| truth.left_out[query].len()).fold(1, usize::max);
        let row = |&query: &usize| {
            let rows = truth.left_out[query].iter().map(|&row| row as u32);
            rows.chain(std::iter::repeat(NOWHERE)).take(columns)
        };
        Matrix::from_vec(self.device(), chosen.iter().flat_map(row).collect(), [chosen.len(), columns])
    }

    /// The first `k` of the `room` rows that `find` writes for each of the `chosen` queries.
    fn results<'a>(
        &'a self,
        sample: Sample<'_>,
        chosen: &[usize],
        [room, k]: [usize; 2],
        find: impl Fn(Scratch<'a>, &[usize], Vectors<'_>, NeighborsMut<'_>) -> Result<()>,
    ) -> Result<Truth> {
        let (device, mut all) = (self.device(), Truth::default());
        let (scratch, bytes) =
            (Scratch::of(device), sample.matrix.bytes().columns() + 2 * room * Neighbors::RESULT_BYTES);
        for batch in batches(chosen.len(), scratch.bytes / 4 / bytes) {
            let (chosen, mut staging) = (&chosen[batch], Staging::default());
            let rows = Vec::from_iter(chosen.iter().map(|&query| sample.rows[query]));
            let picked = Picked::new(sample.matrix, &rows)?;
            let (queries, scratch) =
                (picked.vectors().on(device, &mut staging)?, scratch.less(rows.len() * bytes));
            let found =
                Neighbors::filled_by(device, [rows.len(), room], |out| find(scratch, chosen, queries, out))?;
            all.extend(&found, if sample.is_own { &rows } else { &[] }, k)?;
        }
        Ok(all)
    }
}

/// The ranks of the true neighbours that were not found. Another row at the same distance will do for one.
fn missed(truth: &[(i64, f32)], found: &[(i64, f32)]) -> Vec<usize> {
    let mut rows = Vec::from_iter(found.iter().map(|&(row, _)| row));
    rows.sort_unstable();
    let at = |some: &[(i64, f32)], distance| some.iter().filter(|&&(_, other)| other == distance).count();
    let is_missed = |&rank: &usize| {
        let (row, distance) = truth[rank];
        let stand_ins = || at(found, distance);
        rows.binary_search(&row).is_err() && (stand_ins() == 0 || stand_ins() <= at(&truth[..rank], distance))
    };
    (0..truth.len()).filter(is_missed).collect()
}
