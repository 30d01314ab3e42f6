//! Whether link codes pay. Among rows that are all about as far from each other, their error rules too few out.

use rayon::prelude::*;
use warpnear_kernels::cagra::beam::score_of;
use warpnear_search::internal::Picked;
use warpnear_tensor::{MatrixView, Result};

use super::walker::{Job, Walker};
use crate::sample::sample_of;
use crate::walk::{Extras, Walk};

/// One row in this many serves as a query, within these bounds.
const ROWS_PER_QUERY: usize = 128;
const QUERIES: [usize; 2] = [32, 128];

/// Keeping a row in the queue, and measuring it, take as long as reading this many more bytes.
const QUEUE_BYTES: usize = 64;
const MEASURE_BYTES: usize = 64;

/// They must make walks this many times as quick to be worth their memory.
const LEAST_GAIN: f64 = 1.25;

/// Two walks differ by chance, but link codes may not lose more than this share of the results.
const MOST_LOSS: f64 = 0.025;

/// How one query's walk went.
struct Outcome {
    /// Of its candidates, ascending.
    scores: Vec<f32>,
    followed: usize,
    measured: usize,
}

impl Walk<'_> {
    /// Searches for some of the graph's rows, with the screen and without.
    pub fn screen_pays(&self, seed: u64) -> Result<bool> {
        let (Some(screen), Some(codes)) = (self.screen, self.codes) else { return Ok(false) };
        let count = (self.rows.rows() / ROWS_PER_QUERY).clamp(QUERIES[0], QUERIES[1]);
        let sample = Vec::from_iter(sample_of(0..self.rows.rows(), count, seed));
        let (screened, plain) = (self.outcomes(&sample)?, Self { screen: None, ..*self }.outcomes(&sample)?);
        let cost = |outcomes: &[Outcome], following: usize, measuring: usize| {
            let measuring = measuring + MEASURE_BYTES + 4 * codes.table.columns;
            outcomes.iter().map(|own| own.followed * following + own.measured * measuring).sum::<usize>()
                as f64
        };
        let gain =
            cost(&plain, 4 * self.links.columns, 0) / cost(&screened, screen.codes.row_bytes(), QUEUE_BYTES);
        let lost: isize = plain.iter().zip(&screened).map(|(a, b)| lead(&a.scores, &b.scores)).sum();
        Ok(gain >= LEAST_GAIN && lost as f64 <= MOST_LOSS * (sample.len() * self.kept) as f64)
    }

    /// Each row is left out of its own walk.
    fn outcomes(&self, sample: &[u32]) -> Result<Vec<Outcome>> {
        let queries = Picked::new(self.rows, sample)?;
        let extras =
            Extras { left_out: Some(MatrixView::from_slice(sample, [sample.len(), 1])?), peers: None };
        let nearest = self.nearest_entries(queries.vectors())?;
        let job = Job { walk: self, queries: queries.vectors(), extras, nearest: nearest.as_ref() };
        let outcome = |walker: &mut Walker, number| {
            walker.list(job, number, &mut [])?;
            let beam = &walker.path.beam;
            let scores = beam.keys.iter().copied().map(score_of).collect();
            Ok(Outcome { scores, followed: beam.followed, measured: beam.measured })
        };
        (0..sample.len())
            .into_par_iter()
            .map(|number| Walker::with(|walker| outcome(walker, number)))
            .collect()
    }
}

/// How many more of the best rows that either walk found are the first one's. A tie will do for a row.
fn lead(first: &[f32], second: &[f32]) -> isize {
    let mut all = [first, second].concat();
    all.sort_unstable_by(f32::total_cmp);
    all.dedup();
    let last = all.get(first.len().max(second.len()).saturating_sub(1)).copied().unwrap_or(f32::INFINITY);
    let among_best = |scores: &[f32]| scores.partition_point(|&score| score <= last) as isize;
    among_best(first) - among_best(second)
}
