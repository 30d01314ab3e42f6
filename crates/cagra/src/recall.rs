//! Measuring which widths reach which recalls.

use std::iter::repeat;
use std::ops::Range;

use warpnear_core::internal::try_extend;
use warpnear_index::internal::{
    Curve, Curves, FEW_ROWS, Family, LEFT_OUT, NEIGHBORS, SAMPLE_ROWS, groups_around,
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

/// All queries have this many neighbours looked at. Recall varies less over more, so fewer queries are enough for those.
const NEAR_NEIGHBORS: usize = 10;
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
    family: Option<Family>,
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

/// The trials for one number of neighbours.
struct Cohort {
    trials: Vec<Trial>,
    k: usize,
    /// The next step that they take, and those of them that still miss any neighbour.
    step: usize,
    open: Vec<usize>,
    /// The step that is taken to find what the last one missed.
    unfound: u32,
}

impl Cohort {
    fn new(trials: Vec<Trial>, step: usize) -> Self {
        let k = trials.iter().map(|trial| trial.rows.len()).fold(1, usize::max);
        Self { open: Vec::from_iter(0..trials.len()), trials, k, step, unfound: u32::MAX }
    }

    /// Ends a step, given the results of each open trial in turn.
    fn judge<'a>(&mut self, found: impl Iterator<Item = (&'a [i64], &'a [f32])>, sign: f32) {
        let mut all_misses = 0;
        for (query, found) in std::mem::take(&mut self.open).into_iter().zip(found) {
            let misses = self.trials[query].judge(found, self.step as u32, sign);
            all_misses += misses;
            self.open.extend((misses > 0).then_some(query));
        }
        self.step += 1;
        if all_misses as f64 <= FEW_MISSES * (self.k * self.trials.len()) as f64 {
            (self.open, self.unfound) = (Vec::new(), self.step as u32 + 1);
        }
    }

    fn teach(mut self, curve: &mut Curve, steps: &[u32]) {
        let needs = self.trials.iter_mut().flat_map(|trial| &mut trial.needs);
        needs.filter(|need| **need as usize == self.step).for_each(|need| *need = self.unfound);
        curve.learn(self.trials.iter().map(|trial| (&*trial.needs, steps)), 1);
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
        let deepest = DEEP_NEIGHBORS.min(widths.last().map_or(0, |&width| width as usize));
        let (mut cohorts, mut known) = (Vec::new(), 0);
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
                cohorts.push(Cohort::new(self.trials(queries, &some, k, first)?, first));
            }
            known = k;
        }
        let deepest = cohorts.last().map_or(&[][..], |cohort| &cohort.trials);
        let family =
            Family::typical(self.metric(), &Vec::from_iter(deepest.iter().map(|trial| trial.family)));
        self.climb(queries, &mut cohorts, &widths)?;
        let steps = Vec::from_iter(1..=widths.len() as u32);
        let mut curve = Curve::new(widths, self.len(), self.len());
        cohorts.into_iter().for_each(|cohort| cohort.teach(&mut curve, &steps));
        Ok(Curves { effort: curve, family, ..Curves::default() })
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
        let own_place = |query: usize| {
            truth.of(query).0.iter().position(|&found| queries.is_none() && found == rows[query])
        };
        let groups =
            groups_around(self.metric(), (0..rows.len()).map(|query| (truth.of(query).1, own_place(query))));
        let trial = |(query, &row): (usize, &i64)| {
            let ((rows, distances), own) = (truth.of(query), queries.is_none().then_some(row));
            let copies = &groups[query];
            let left_out = own
                .iter()
                .filter(|_| copies.is_empty())
                .chain(&rows[copies.clone()])
                .map(|&row| row as u32)
                .collect();
            let family = own.and_then(|_| Family::around(self.metric(), distances, (&[], 1)));
            let others = || (0..copies.start).chain(copies.end..rows.len()).take(k);
            let (rows, distances) =
                (others().map(|at| rows[at]).collect(), others().map(|at| distances[at]).collect());
            Trial { row, left_out, rows, distances, needs: vec![first as u32; others().count()], family }
        };
        Ok(rows.iter().enumerate().map(trial).collect())
    }

    /// Walks at each of the `widths`. So few walks take as long as one, so the cohorts go together.
    fn climb(&self, queries: Option<Vectors<'_>>, cohorts: &mut [Cohort], widths: &[u32]) -> Result<()> {
        for (step, &width) in widths.iter().enumerate() {
            let is_due = |cohort: &&mut Cohort| cohort.step == step && !cohort.open.is_empty();
            let due = Vec::from_iter(cohorts.iter_mut().filter(is_due));
            let Some(k) = due.iter().map(|cohort| cohort.k).max() else { continue };
            let Some(walk) = self.trial_walk(width as usize, k) else { break };
            let open = due.iter().flat_map(|cohort| cohort.open.iter().map(|&query| &cohort.trials[query]));
            let open = Vec::from_iter(open);
            let rows = Vec::from_iter(open.iter().map(|trial| trial.row));
            let found = self.results(queries, &rows, k.min(walk.kept), |scratch, batch, queries, out| {
                let (walk, left_out) = (Walk { scratch, ..walk }, self.left_out(&open[batch])?);
                let ends = walk.run(queries, Extras { left_out: Some(left_out.view()), peers: None })?;
                let candidates = ends.candidates.view(queries.rows());
                queue_refine(walk.inner(), walk.rows, queries, candidates, walk.metric, out)
            })?;
            let mut each = (0..rows.len()).map(|query| found.of(query));
            due.into_iter().for_each(|cohort| cohort.judge(&mut each, self.metric().padding().signum()));
        }
        Ok(())
    }

    /// A walk that is never repeated for rows in doubt, and so finds no more than a search of that width.
    fn trial_walk(&self, width: usize, k: usize) -> Option<Walk<'_>> {
        let kept = width.min(2 * k);
        Some(self.walk(None, [width, kept], Scrutiny::none(kept as u32))).filter(|walk| walk.is_possible(0))
    }

    fn left_out(&self, trials: &[&Trial]) -> Result<Matrix<u32>> {
        let columns = trials.iter().map(|trial| trial.left_out.len()).fold(1, usize::max);
        let padded =
            trials.iter().flat_map(|trial| trial.left_out.iter().chain(repeat(&NOWHERE)).take(columns));
        Matrix::from_vec(self.device(), padded.copied().collect(), [trials.len(), columns])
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
