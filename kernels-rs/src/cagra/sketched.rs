//! A walk on the sketch, which reads half the bytes.
//!
//! The 8-bit codes then rank the beam that it ends with. The two scores of those rows show the sketch's error around this
//! query. Unless the results are well clear of the beam's limit, given that error, the walk goes on by the 8-bit codes.

use super::beam::{Beam, row_of, score_of};
use super::grid::Grid;
use super::scorer::{Coded, Scorer};
use super::task::Task;
use super::walk::{Starts, Walk};
use crate::simt::math::{mul_add, opaque, sqrt};
use crate::simt::thread::{block_idx_x, stepping};
use crate::simt::{Global, warp};

/// By how many standard deviations of the error the last result must be clear of the limit.
const CLEARANCE: f32 = 2.5;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sketched {
    /// It has no peers and leaves no rows out, its codes are signed, and a step has room to propose all of its beam.
    pub walk: Walk,
    pub sketch: Global<u32>,
    pub grid: Grid,
    /// What turns a score on that grid into one on the task's, if their divisors are the same.
    pub unit: f32,
}

/// The sums that give the mean and the deviation of some errors.
#[derive(Clone, Copy, Default)]
pub struct Errors {
    pub count: f32,
    pub sum: f32,
    pub squares: f32,
}

impl Errors {
    #[inline]
    pub fn with(self, error: f32) -> Self {
        Self { count: self.count + 1.0, sum: self.sum + error, squares: mul_add(error, error, self.squares) }
    }

    /// Whether a row whose score is `gap` within the limit stays there in spite of its error.
    #[inline]
    pub fn allow(self, gap: f32) -> bool {
        let mean = self.sum / self.count;
        gap - mean > CLEARANCE * sqrt(mul_add(-mean, mean, self.squares / self.count).max(0.0))
    }
}

/// Whether a query that gives x·x this weight is at most twice as far out as the levels reach. Beyond that, its nearest
/// rows may be clamped so badly that none gets into the beam to show the error.
#[inline]
pub fn is_within_reach(square_weight: f32) -> bool {
    square_weight == 0.0 || square_weight >= 0.5
}

/// A query's divisor on the sketch's grid over that on the other, given the weights that follow from them.
#[inline]
pub fn divisor_ratio(rough_weight: f32, fine_weight: f32) -> f32 {
    // Products have no weight, and the same divisor on any grid.
    if rough_weight == 0.0 { 1.0 } else { fine_weight / rough_weight }
}

/// The score of the last result, or `None` if the beam has too few wanted rows. A whole warp calls.
fn last_result(task: &Task, beam: &Beam) -> Option<f32> {
    let mut count = 0;
    for start in stepping(0, beam.count(), warp::LANES) {
        let rank = start + warp::lane_id();
        let is_wanted = rank < beam.count() && task.wanted.has(row_of(beam.ranked(rank)));
        let wanted = warp::ballot(is_wanted);
        let last = warp::ballot(is_wanted && count + warp::count_below(wanted) + 1 == task.scrutiny.rank);
        if last != 0 {
            return Some(score_of(beam.ranked(start + last.trailing_zeros())));
        }
        count += wanted.count_ones();
    }
    None
}

/// Whether the sketch has lost no result of a full beam that was just ranked again. Each warp comes to the same answer.
fn is_clear(job: &Sketched, beam: &Beam, unit: f32) -> bool {
    let scores = |rank: u32| {
        let [rough, fine] = beam.both_keys(rank);
        [score_of(rough), score_of(fine)]
    };
    // Scores are taken from those of the last row, or their squares would lose the differences.
    let last = scores(beam.count() - 1);
    let own = stepping(warp::lane_id(), beam.count(), warp::LANES)
        .map(scores)
        .fold(Errors::default(), |errors, [rough, fine]| {
            errors.with(mul_add(rough - last[0], unit, last[1] - fine))
        });
    let [count, sum, squares] = warp::group_sums([own.count, own.sum, own.squares], warp::LANES);
    last_result(&job.walk.task, beam)
        .is_some_and(|score| Errors { count, sum, squares }.allow(last[1] - score))
}

/// A block for each query.
pub fn walk(job: &Sketched) {
    // As constants, these free registers.
    let task = &Task { grid: Grid { unsigned: false, ..job.walk.task.grid }, ..job.walk.task };
    let walk = &Walk { task: *task, peers: Starts::NONE, left_out: Starts::NONE, ..job.walk };
    let (query, values) = (block_idx_x(), task.queries.row(block_idx_x()));
    let rough =
        Coded::<4, 3, 3, 2>::new(&Task { codes: job.sketch, grid: job.grid, ..*task }, values, walk.room());
    let mut beam = walk.start(query);
    let is_sketched = is_within_reach(rough.square_weight);
    if is_sketched {
        walk.settle(query, &mut beam, &rough);
    }

    // Otherwise all that follows from these would be worked out before the walk, and held in registers.
    let values = task.queries.row(opaque(query));
    let fine = Coded::<4, 1, 6>::new(task, values, walk.room());
    beam.rank_again(&fine);
    let unit = job.unit * divisor_ratio(rough.square_weight, fine.square_weight);
    if !is_sketched || beam.count() == walk.shape.width && !is_clear(job, &beam, unit) {
        beam.forget();
        walk.settle(query, &mut beam, &fine);
    }
    walk.write(query, &beam, &fine);
}
