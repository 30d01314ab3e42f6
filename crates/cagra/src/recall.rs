//! Measuring which widths reach which recalls.

use std::ops::Range;

use warpnear_core::internal::try_extend;
use warpnear_index::internal::{
    Curve, Curves, FEW_ROWS, LEFT_OUT, NEAR_NEIGHBORS, NEIGHBORS, SAMPLE_ROWS, group_around,
};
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

/// Recall varies less over many neighbours, so this many queries are enough for a hundred, and this many for more.
const SOME_QUERIES: usize = 128;
const DEEP_QUERIES: usize = 32;
const DEEP_NEIGHBORS: usize = 1000;

/// Once walks miss only this share, the rest are taken to need two more steps. Wide walks are slow to try.
const FEW_MISSES: f64 = 0.004;

/// How far rounding may move a row in a list of results.
const NEAR_TIES: usize = 4;

/// Results in host memory: `room` for each query.
#[derive(Default)]
struct Results {
    rows: Vec<i64>,
    distances: Vec<f32>,
    room: usize,
}

impl Results {
    /// Without padding.
    fn of(&self, query: usize) -> (&[i64], &[f32]) {
        let rows = &self.rows[query * self.room..][..self.room];
        let count = rows.partition_point(|&row| row != -1);
        (&rows[..count], &self.distances[query * self.room..][..count])
    }
}

/// One query on its way up the ladder.
struct Trial {
    /// The row that it is, in the sample's matrix.
    row: i64,
    left_out: Vec<u32>,
    /// Its true neighbours, with the first step from which each is found.
    rows: Vec<i64>,
    distances: Vec<f32>,
    needs: Vec<u32>,
}

impl Trial {
    /// Notes what a walk has `found` at this step, and returns how many it missed. A tie will do for a neighbour.
    fn judge(&mut self, (rows, distances): (&[i64], &[f32]), step: u32, sign: f32) -> usize {
        let (mut next, mut misses) = (0, 0);
        for ((row, &distance), need) in self.rows.iter().zip(&self.distances).zip(&mut self.needs) {
            next += distances[next..].iter().take_while(|&&found| sign * found < sign * distance).count();
            // The two searches may round differently, and so order near ties differently.
            let is_tie = distances.get(next) == Some(&distance);
            if !is_tie
                && !rows[next.saturating_sub(NEAR_TIES)..rows.len().min(next + NEAR_TIES)].contains(row)
            {
                (*need, misses) = (step + 1, misses + 1);
            }
            next += usize::from(is_tie);
        }
        misses
    }
}

impl Index {
    pub(crate) fn measure_walks(&self, queries: Option<Vectors<'_>>) -> Result<Curves> {
        if self.len() <= FEW_ROWS {
            return Ok(Curves::default());
        }
        // A wider walk follows more links than there are rows.
        let widths =
            Vec::from_iter(WIDTHS.into_iter().filter(|&width| width as usize <= self.len() / self.degree()));
        let rows = match queries {
            Some(queries) => Vec::from_iter(0..queries.rows() as i64),
            None => {
                let all = 0..self.store.rows().rows();
                self.store.visible_among(&Vec::from_iter(sample_of(all, SAMPLE_ROWS, !self.config.seed)))?
            }
        };
        let (mut curve, steps) =
            (Curve::new(widths.clone(), self.len(), self.len()), Vec::from_iter(1..=widths.len() as u32));
        let deepest = DEEP_NEIGHBORS.min(widths.last().map_or(0, |&width| width as usize));
        let mut known = 0;
        for (count, k) in [
            (rows.len(), NEAR_NEIGHBORS),
            (rows.len().div_ceil(4).max(SOME_QUERIES), NEIGHBORS),
            (DEEP_QUERIES, deepest),
        ] {
            // A narrower walk cannot return more neighbours than are known.
            let first = widths.partition_point(|&width| width as usize <= known);
            if first < widths.len() {
                let some =
                    Vec::from_iter(rows.iter().copied().step_by(rows.len().div_ceil(count.max(1)).max(1)));
                let trials = self.climb(queries, self.trials(queries, &some, k, first)?, &widths, first)?;
                curve.learn(trials.iter().map(|trial| (&*trial.needs, &*steps)), 1);
            }
            known = k;
        }
        Ok(Curves { effort: curve, ..Curves::default() })
    }

    /// For these rows of the user's queries or else of the index, with their `k` nearest. None is found before step `first`.
    fn trials(
        &self,
        queries: Option<Vectors<'_>>,
        rows: &[i64],
        k: usize,
        first: usize,
    ) -> Result<Vec<Trial>> {
        let truth = self.results(queries, rows, k + LEFT_OUT, |scratch, _, queries, out| {
            self.store.scan_rows(scratch, (self.metric(), None, None), queries, Goal::nearest(out))
        })?;
        let trial = |(query, &row): (usize, &i64)| {
            let ((rows, distances), own) = (truth.of(query), queries.is_none().then_some(row));
            let copies = rows
                .iter()
                .position(|&found| Some(found) == own)
                .map_or(0..0, |own| group_around(self.metric(), distances, own));
            let left_out = own
                .iter()
                .filter(|_| copies.is_empty())
                .chain(&rows[copies.clone()])
                .map(|&row| row as u32)
                .collect();
            let others = || (0..copies.start).chain(copies.end..rows.len()).take(k);
            let (rows, distances) =
                (others().map(|at| rows[at]).collect(), others().map(|at| distances[at]).collect());
            Trial { row, left_out, rows, distances, needs: vec![first as u32; others().count()] }
        };
        Ok(rows.iter().enumerate().map(trial).collect())
    }

    /// Walks at each of the `widths` from number `first` on, for the queries that still miss any neighbour.
    fn climb(
        &self,
        queries: Option<Vectors<'_>>,
        mut trials: Vec<Trial>,
        widths: &[u32],
        first: usize,
    ) -> Result<Vec<Trial>> {
        let k = trials.iter().map(|trial| trial.rows.len()).fold(1, usize::max);
        let (mut open, mut step, mut unfound) = (Vec::from_iter(0..trials.len()), first, u32::MAX);
        while let Some(walk) = widths.get(step).and_then(|&width| self.trial_walk(width as usize, k)) {
            let rows = Vec::from_iter(open.iter().map(|&query| trials[query].row));
            let found = self.results(queries, &rows, k.min(walk.kept), |scratch, batch, queries, out| {
                let (walk, left_out) = (Walk { scratch, ..walk }, self.left_out(&trials, &open[batch])?);
                let ends = walk.run(queries, Extras { left_out: Some(left_out.view()), peers: None })?;
                queue_refine(
                    walk.inner(),
                    walk.rows,
                    queries,
                    ends.candidates.view(queries.rows()),
                    walk.metric,
                    out,
                )
            })?;
            let (sign, mut all_misses, mut turns) = (self.metric().padding().signum(), 0, 0..);
            open.retain(|&query| {
                let misses = trials[query].judge(found.of(turns.next().unwrap_or(0)), step as u32, sign);
                all_misses += misses;
                misses > 0
            });
            step += 1;
            if all_misses as f64 <= FEW_MISSES * (k * trials.len()) as f64 {
                unfound = step as u32 + 1;
                break;
            }
        }
        let needs = trials.iter_mut().flat_map(|trial| &mut trial.needs);
        needs.filter(|need| **need as usize == step).for_each(|need| *need = unfound);
        Ok(trials)
    }

    /// A walk that is never repeated for rows in doubt, and so finds no more than a search of that width.
    fn trial_walk(&self, width: usize, k: usize) -> Option<Walk<'_>> {
        let kept = width.min(2 * k);
        Some(self.walk(None, [width, kept], Scrutiny::none(kept as u32))).filter(|walk| walk.is_possible(0))
    }

    fn left_out(&self, trials: &[Trial], chosen: &[usize]) -> Result<Matrix<u32>> {
        let columns = chosen.iter().map(|&query| trials[query].left_out.len()).fold(1, usize::max);
        let row = |&query: &usize| {
            trials[query].left_out.iter().copied().chain(std::iter::repeat(NOWHERE)).take(columns)
        };
        Matrix::from_vec(self.device(), chosen.iter().flat_map(row).collect(), [chosen.len(), columns])
    }

    /// What `find` writes, batch by batch, for these rows of the user's queries or else of the index.
    fn results<'a>(
        &'a self,
        queries: Option<Vectors<'_>>,
        rows: &[i64],
        room: usize,
        find: impl Fn(Scratch<'a>, Range<usize>, Vectors<'_>, NeighborsMut<'_>) -> Result<()>,
    ) -> Result<Results> {
        let (device, matrix, mut all) =
            (self.device(), queries.unwrap_or(self.store.rows()), Results { room, ..Results::default() });
        let (scratch, bytes) =
            (Scratch::of(device), matrix.bytes().columns() + 2 * room * Neighbors::RESULT_BYTES);
        for batch in batches(rows.len(), scratch.bytes / 4 / bytes) {
            let (picked, mut staging) = (Picked::new(matrix, &rows[batch.clone()])?, Staging::default());
            let (queries, scratch) =
                (picked.vectors().on(device, &mut staging)?, scratch.less(batch.len() * bytes));
            let found =
                Neighbors::filled_by(device, [batch.len(), room], |out| find(scratch, batch, queries, out))?;
            try_extend(&mut all.rows, found.ids.to_vec()?)?;
            try_extend(&mut all.distances, found.distances.to_vec()?)?;
        }
        Ok(all)
    }
}
