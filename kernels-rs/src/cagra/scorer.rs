//! How a walk measures rows: by their codes, or exactly as numbers or as bits.

use super::doubt::{Blur, Rivals};
use super::grid::{REACH, word};
use super::sketch::unpacked;
use super::task::Task;
use crate::search::bits::team_distances;
use crate::search::distance::{Metric, Query, TEAM};
use crate::search::rows::{Format, Rows};
use crate::search::scales::{largest_bits, row_scale};
use crate::search::source::Row;
use crate::simt::math::{byte_gaps, dot_bytes, mul_add, opaque};
use crate::simt::thread::{block_dim_x, block_share, stepping};
use crate::simt::{Global, Shared, warp};

const TEAMS: u32 = warp::LANES / TEAM;

/// What a lane loads at once.
pub type Piece = [u32; 4];

const LINE_PIECES: u32 = 8;

/// Codes of up to so many cache lines are asked for as soon as their row is known. Longer ones would evict each other.
const PREFETCHED_LINES: u32 = 1;
const PREFETCHED_SKETCH_LINES: u32 = 4;

/// The whole block makes each call, unless it says otherwise.
pub trait Scorer {
    /// `room` is for the query's codes. A barrier must follow.
    fn new(task: &Task, query: Global<u8>, room: Shared<u32>) -> Self;

    /// One thread tells that a row is about to be measured.
    fn prefetch(&self, _row: u32) {}

    /// Gives `take` the score of each of `count` rows, its number, and its place in the list.
    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32, u32));

    /// The rivals of the row with this key. A whole warp calls.
    fn rivals(&self, task: &Task, key: u64) -> Rivals;
}

/// The first item of each of this warp's turns, when a team of `lanes` takes `each` items at once.
fn turns(count: u32, lanes: u32, each: u32) -> impl Iterator<Item = u32> {
    stepping(warp::warp_id() * (warp::LANES / lanes) * each, count, block_dim_x() / lanes * each)
}

pub struct Exact {
    query: Query,
    rows: Rows,
}

impl Scorer for Exact {
    fn new(task: &Task, values: Global<u8>, _: Shared<u32>) -> Self {
        Self { query: Query { values, format: task.queries.format, metric: task.metric }, rows: task.rows }
    }

    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32, u32)) {
        for start in turns(count, TEAM, 1) {
            let item = start + warp::lane_id() / TEAM;
            let row = rows.load(item.min(count - 1));
            let score =
                self.query.team_score(self.rows.format, Row { values: self.rows.row(row), ..Row::ABSENT });
            if item < count && warp::lane_id().is_multiple_of(TEAM) {
                take(score, row, item);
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

    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32, u32)) {
        const ROWS: usize = 4;
        let (team, member) = (warp::lane_id() / TEAM, warp::lane_id() % TEAM);
        for start in turns(count, TEAM, ROWS as u32) {
            let item = |turn: usize| start + turn as u32 * TEAMS + team;
            let rows: [u32; ROWS] = core::array::from_fn(|turn| rows.load(item(turn).min(count - 1)));
            let scores = team_distances(self.query, rows.map(|row| self.rows.row(row)), self.rows.format.dim);
            let own = (1..ROWS).fold((scores[0], rows[0]), |own, turn| {
                if member == turn as u32 { (scores[turn], rows[turn]) } else { own }
            });
            if member < ROWS as u32 && item(member as usize) < count {
                take(own.0, own.1, item(member as usize));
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

/// Gives `put` the words of a query's codes that have these `numbers`, and returns the largest of its steps.
/// A whole warp calls.
pub fn encode_query(
    task: &Task,
    query: Global<u8>,
    numbers: impl Iterator<Item = u32>,
    put: impl Fn(u32, u32),
) -> f32 {
    let (format, grid, metric) = (task.queries.format, task.grid, task.metric);
    let scale = if metric == Metric::Cosine { row_scale(format, query, true) } else { 1.0 };
    let steps = |number: u32| match format.quad(query, 4 * number) {
        values if metric == Metric::InnerProduct => values,
        values => grid.steps(values, scale, number),
    };
    let largest = f32::from_bits(largest_bits(stepping(warp::lane_id(), grid.words, warp::LANES).map(steps)));
    let divisor = query_divisor(metric, largest);
    for number in numbers {
        put(number, word(steps(number).map(|steps| steps / divisor), grid.unsigned));
    }
    largest
}

/// `LANES` lanes share a row. They have `ROWS` rows in flight, and each lane `DEPTH` pieces of each. A byte of a row
/// holds `PACKED` codes: one of the 8-bit copy, or two of the [sketch](super::sketch).
pub struct Coded<const LANES: u32, const ROWS: usize, const DEPTH: usize, const PACKED: usize = 1> {
    codes: Global<Piece>,
    pieces: u32,
    query: Shared<Piece>,
    pub square_weight: f32,
    absolute: bool,
}

impl<const LANES: u32, const ROWS: usize, const DEPTH: usize, const PACKED: usize>
    Coded<LANES, ROWS, DEPTH, PACKED>
{
    fn start_of(&self, row: u32) -> Global<Piece> {
        self.codes
            .cast::<u8>()
            .offset(u64::from(row) * u64::from(self.pieces * size_of::<Piece>() as u32))
            .cast()
    }

    /// Folds `add` over this lane's words of the query and of each row.
    fn sums(&self, rows: [u32; ROWS], add: impl Fn([i32; 2], u32, u32) -> [i32; 2]) -> [[i32; 2]; ROWS] {
        let starts = rows.map(|row| self.start_of(row));
        let mut sums = [[0; 2]; ROWS];
        for first in stepping(warp::lane_id() % LANES, self.pieces, DEPTH as u32 * LANES) {
            let exists = |depth: usize| depth == 0 || first + depth as u32 * LANES < self.pieces;
            let (starts, query) =
                (starts.map(|start| start.offset(first)), self.query.offset(PACKED as u32 * first));
            let mut loaded = [[[0; 4]; ROWS]; DEPTH];
            for depth in 0..DEPTH {
                if exists(depth) {
                    loaded[depth] = starts.map(|start| start.read(depth as u32 * LANES));
                }
            }
            for depth in 0..DEPTH {
                if exists(depth) {
                    for half in 0..PACKED {
                        let query = query.load((PACKED * depth) as u32 * LANES + half as u32);
                        for index in 0..4 * ROWS {
                            let (row, part) = (index % ROWS, index / ROWS);
                            let word = loaded[depth][row][(4 * half + part) / PACKED];
                            let codes = if PACKED == 1 { word } else { unpacked(word, part % 2) };
                            sums[row] = add(sums[row], query[part], codes);
                        }
                    }
                }
            }
        }
        sums
    }
}

impl<const LANES: u32, const ROWS: usize, const DEPTH: usize, const PACKED: usize> Scorer
    for Coded<LANES, ROWS, DEPTH, PACKED>
{
    fn new(task: &Task, query: Global<u8>, room: Shared<u32>) -> Self {
        let (grid, metric) = (task.grid, task.metric);
        let largest =
            encode_query(task, query, block_share(grid.words), |number, word| room.store(number, word));
        Self {
            codes: task.codes.cast(),
            pieces: grid.words / (4 * PACKED as u32),
            query: room.cast(),
            square_weight: square_weight(metric, query_divisor(metric, largest)),
            absolute: PACKED == 1 && grid.unsigned,
        }
    }

    fn prefetch(&self, row: u32) {
        let (start, pieces) = (self.start_of(row), opaque(self.pieces));
        let lines = if PACKED == 1 { PREFETCHED_LINES } else { PREFETCHED_SKETCH_LINES };
        if pieces <= lines * LINE_PIECES {
            start.prefetch();
            for line in 1..lines {
                if line * LINE_PIECES < pieces {
                    start.offset(line * LINE_PIECES).prefetch();
                }
            }
        }
    }

    fn measure(&self, rows: Shared<u32>, count: u32, take: impl Fn(f32, u32, u32)) {
        let (team, member) = (warp::lane_id() / LANES, warp::lane_id() % LANES);
        for start in turns(count, LANES, ROWS as u32) {
            let item = |turn: u32| start + turn * (warp::LANES / LANES) + team;
            let rows: [u32; ROWS] = core::array::from_fn(|turn| rows.load(item(turn as u32).min(count - 1)));
            let shares = match self.absolute {
                true => {
                    self.sums(rows, |[gaps, _], q, x| [byte_gaps(q, x, gaps), 0]).map(|[gaps, _]| gaps as f32)
                }
                false => self
                    .sums(rows, |[qx, xx], q, x| [dot_bytes(q, x, qx), dot_bytes(x, x, xx)])
                    .map(|[qx, xx]| mul_add(xx as f32, self.square_weight, (-2 * qx) as f32)),
            };
            let (scores, mut own) = (warp::group_sums(shares, LANES), (0.0, 0));
            for turn in 0..ROWS {
                if member == turn as u32 {
                    own = (scores[turn], rows[turn]);
                }
            }
            if member < ROWS as u32 && item(member) < count {
                take(own.0, own.1, item(member));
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
