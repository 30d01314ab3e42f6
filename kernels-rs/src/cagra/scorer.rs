//! How a walk measures rows: by their codes, or exactly as numbers or as bits.

use super::doubt::{Blur, Rivals};
use super::grid::{REACH, word};
use super::task::Task;
use crate::search::bits::team_distances;
use crate::search::distance::{Metric, Query, TEAM};
use crate::search::rows::{Format, Rows};
use crate::search::scales::{largest_bits, row_scale};
use crate::search::source::Row;
use crate::simt::math::{byte_gaps, dot_bytes, mul_add};
use crate::simt::thread::{block_dim_x, block_share, stepping};
use crate::simt::{Global, Shared, warp};

const TEAMS: u32 = warp::LANES / TEAM;

/// Sixteen codes.
type Piece = [u32; 4];

/// The whole block makes each call, unless it says otherwise.
pub trait Scorer {
    /// `room` is for the query's codes. A barrier must follow.
    fn new(task: &Task, query: Global<u8>, room: Shared<u32>) -> Self;

    /// Gives `take` the score and the number of each of `count` rows.
    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32));

    /// The rivals of the row with this key. A whole warp calls.
    fn rivals(&self, task: &Task, key: u64) -> Rivals;
}

/// The first item of each of this warp's turns, when a team takes `each` items at once.
fn turns(count: u32, each: u32) -> impl Iterator<Item = u32> {
    stepping(warp::warp_id() * TEAMS * each, count, block_dim_x() / TEAM * each)
}

pub struct Exact {
    query: Query,
    rows: Rows,
}

impl Scorer for Exact {
    fn new(task: &Task, values: Global<u8>, _: Shared<u32>) -> Self {
        Self { query: Query { values, format: task.queries.format, metric: task.metric }, rows: task.rows }
    }

    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32)) {
        for start in turns(count, 1) {
            let item = start + warp::lane_id() / TEAM;
            let row = rows.load(item.min(count - 1));
            let score =
                self.query.team_score(self.rows.format, Row { values: self.rows.row(row), ..Row::ABSENT });
            if item < count && warp::lane_id().is_multiple_of(TEAM) {
                take(score, row);
            }
        }
    }

    fn rivals(&self, _: &Task, _: u64) -> Rivals {
        Rivals::NONE
    }
}

/// Packed bits are as short as any code, so a walk reads the rows themselves.
pub struct Bits {
    query: Global<u8>,
    rows: Rows,
}

impl Scorer for Bits {
    fn new(task: &Task, query: Global<u8>, _: Shared<u32>) -> Self {
        Self { query, rows: task.rows }
    }

    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32)) {
        const ROWS: usize = 4;
        let (team, member) = (warp::lane_id() / TEAM, warp::lane_id() % TEAM);
        for start in turns(count, ROWS as u32) {
            let item = |turn: usize| start + turn as u32 * TEAMS + team;
            let rows: [u32; ROWS] = core::array::from_fn(|turn| rows.load(item(turn).min(count - 1)));
            let scores = team_distances(self.query, rows.map(|row| self.rows.row(row)), self.rows.format.dim);
            let own = (1..ROWS).fold((scores[0], rows[0]), |own, turn| {
                if member == turn as u32 { (scores[turn], rows[turn]) } else { own }
            });
            if member < ROWS as u32 && item(member as usize) < count {
                take(own.0, own.1);
            }
        }
    }

    fn rivals(&self, _: &Task, _: u64) -> Rivals {
        Rivals::NONE
    }
}

/// The most steps from the centre that a query's value is taken to be.
pub const FARTHEST: f32 = 1e30;

/// What a query's steps are divided by to make its codes, given the largest of them. A query outside the grid
/// is drawn in along its direction; under L1, clamping it keeps every row's rank.
pub fn query_divisor(metric: Metric, largest: f32) -> f32 {
    match metric {
        Metric::L1 => 1.0,
        Metric::InnerProduct => largest.max(f32::MIN_POSITIVE) / REACH,
        _ => (largest.min(FARTHEST) / (REACH + 1.0)).max(1.0),
    }
}

/// The weight of x·x in a score, where that of q·x is −2.
pub fn square_weight(metric: Metric, divisor: f32) -> f32 {
    if metric == Metric::InnerProduct { 0.0 } else { 1.0 / divisor }
}

/// A team has `ROWS` rows in flight, and each of its lanes `DEPTH` pieces of each. Scores depend on neither.
pub struct Coded<const ROWS: usize, const DEPTH: usize> {
    codes: Global<Piece>,
    pieces: u32,
    query: Shared<Piece>,
    square_weight: f32,
    absolute: bool,
}

impl<const ROWS: usize, const DEPTH: usize> Coded<ROWS, DEPTH> {
    /// Folds `add` over this lane's words of the query and of each row.
    fn sums(&self, rows: [u32; ROWS], add: impl Fn([i32; 2], u32, u32) -> [i32; 2]) -> [[i32; 2]; ROWS] {
        let starts = rows.map(|row| self.codes.offset(u64::from(row) * u64::from(self.pieces)));
        let mut sums = [[0; 2]; ROWS];
        for first in stepping(warp::lane_id() % TEAM, self.pieces, DEPTH as u32 * TEAM) {
            let piece = |depth: usize| {
                Some(first + depth as u32 * TEAM).filter(|&piece| depth == 0 || piece < self.pieces)
            };
            let mut loaded = [[[0; 4]; ROWS]; DEPTH];
            for depth in 0..DEPTH {
                if let Some(piece) = piece(depth) {
                    loaded[depth] = starts.map(|start| start.read(piece));
                }
            }
            for depth in 0..DEPTH {
                if let Some(piece) = piece(depth) {
                    let query = self.query.load(piece);
                    for index in 0..4 * ROWS {
                        let (row, part) = (index % ROWS, index / ROWS);
                        sums[row] = add(sums[row], query[part], loaded[depth][row][part]);
                    }
                }
            }
        }
        sums
    }
}

impl<const ROWS: usize, const DEPTH: usize> Scorer for Coded<ROWS, DEPTH> {
    fn new(task: &Task, query: Global<u8>, room: Shared<u32>) -> Self {
        let (format, grid, metric) = (task.queries.format, task.grid, task.metric);
        let scale = if metric == Metric::Cosine { row_scale(format, query, true) } else { 1.0 };
        let steps = |number: u32| match format.quad(query, 4 * number) {
            values if metric == Metric::InnerProduct => values,
            values => grid.steps(values, scale, number),
        };
        let largest = largest_bits(stepping(warp::lane_id(), grid.words, warp::LANES).map(steps));
        let divisor = query_divisor(metric, f32::from_bits(largest));
        for number in block_share(grid.words) {
            room.store(number, word(steps(number).map(|steps| steps / divisor), grid.unsigned));
        }
        Self {
            codes: task.codes.cast(),
            pieces: grid.words / 4,
            query: room.cast(),
            square_weight: square_weight(metric, divisor),
            absolute: grid.unsigned,
        }
    }

    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32)) {
        let (team, member) = (warp::lane_id() / TEAM, warp::lane_id() % TEAM);
        for start in turns(count, ROWS as u32) {
            let item = |turn: u32| start + turn * TEAMS + team;
            let rows: [u32; ROWS] = core::array::from_fn(|turn| rows.load(item(turn as u32).min(count - 1)));
            let shares = match self.absolute {
                true => {
                    self.sums(rows, |[gaps, _], q, x| [byte_gaps(q, x, gaps), 0]).map(|[gaps, _]| gaps as f32)
                }
                false => self
                    .sums(rows, |[qx, xx], q, x| [dot_bytes(q, x, qx), dot_bytes(x, x, xx)])
                    .map(|[qx, xx]| mul_add(xx as f32, self.square_weight, (-2 * qx) as f32)),
            };
            let mut own = (0.0, 0);
            for turn in 0..ROWS {
                let score = warp::group_sum(shares[turn], TEAM);
                if member == turn as u32 {
                    own = (score, rows[turn]);
                }
            }
            if member < ROWS as u32 && item(member) < count {
                take(own.0, own.1);
            }
        }
    }

    fn rivals(&self, task: &Task, key: u64) -> Rivals {
        let words = stepping(warp::lane_id(), 4 * self.pieces, warp::LANES)
            .map(|number| self.query.cast::<u32>().load(number));
        let blur = Blur {
            dim: task.queries.format.dim,
            absolute: self.absolute,
            square_weight: self.square_weight,
            query_squares: warp::sum(words.fold(0, |sum, word| dot_bytes(word, word, sum)) as u32) as f32,
            lossless: task.scrutiny.lossless,
        };
        blur.rivals(key)
    }
}
