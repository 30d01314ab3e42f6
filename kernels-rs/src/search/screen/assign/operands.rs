//! Queries and rows as halves whose products are bounds.
//!
//! Both are centred and scaled alike, and rows are negated. For those, `a` and `r`, the product is at most
//! `|r|²/2 − a·r + |a|²`: half their squared distance, and a constant of the query that keeps it positive.
//! Four lanes share two vectors, and each has four consecutive columns of every run.

use super::ring::RUN_PIECES;
use super::{Assign, MOST_DIM, TILE_ROWS};
use crate::search::distance::Metric;
use crate::search::rows::{Quad, Rows};
use crate::search::screen::products::Piece;
use crate::search::screen::unit::{LARGEST, Sums};
use crate::search::screen::weight;
use crate::simt::math::{mul_add, narrow_f16_pair, power_of_two_within, sqrt, widen_f16};
use crate::simt::thread::{self, block_share, stepping, sync_threads};
use crate::simt::{Global, Shared, warp};

/// The shared memory that has the scaled centre, and then the scale.
pub const FRAME_BYTES: u32 = 2048;

/// Scaled vectors from these norms on are not multiplied.
const LONGEST_QUERY: f32 = 512.0;
const LONGEST_ROW: f32 = 4.0 * LONGEST_QUERY;

/// The bound of a row that is too long, or absent.
pub(super) const DISTANT: f32 = LONGEST_ROW * (0.5 * LONGEST_ROW - LONGEST_QUERY);

/// Added to norms, since halves below 2⁻¹⁴ are rounded as coarsely as that.
const NORM_FLOOR: f32 = 1.0 / 512.0;

/// A row's bias is the sum of three halves, times these.
const BIAS_UNITS: [f32; 3] = [256.0, 1.0, 1.0 / 4096.0];

/// What one factor of a term is divided by and the other multiplied, so that both are normal halves.
const BALANCE: f32 = 32.0;

fn scale() -> f32 {
    Shared::base().load(MOST_DIM)
}

/// The scale is a power of two that brings the longest of some rows to a norm of 4 to 8. A barrier must follow.
pub(super) fn keep_centre(job: &Assign) {
    let sampled = (u64::from(warp::lane_id()) * u64::from(job.row_count) / u64::from(warp::LANES)) as u32;
    let longest = warp::group_max(job.row_terms.read(sampled).norm, warp::LANES);
    let scale = power_of_two_within(if longest > 0.0 { 8.0 / longest } else { 1.0 });
    for column in block_share(MOST_DIM + 1) {
        let value = if column < job.rows.format.dim { job.centre.read(column) } else { 0.0 };
        Shared::base().store(column, if column == MOST_DIM { scale } else { scale * value });
    }
}

/// A lane's share of two vectors.
struct Pair<'a> {
    source: &'a Rows,
    vectors: [Global<u8>; 2],
    /// What the stored values are multiplied by.
    factors: [f32; 2],
    /// Of the steps so far; infinite for a vector that has no direction under cosine.
    squares: [f32; 2],
}

impl<'a> Pair<'a> {
    fn new(job: &Assign, source: &'a Rows, numbers: [u32; 2], mut after_step: impl FnMut()) -> Self {
        let vectors = numbers.map(|number| source.row(number));
        let mut pair = Self { source, vectors, factors: [scale(); 2], squares: [0.0; 2] };
        if job.metric == Metric::Cosine {
            let mut sums = [Sums::default(); 2];
            for step in stepping(0, job.steps(), 1) {
                let quads = pair.load(step);
                for half in 0..2 {
                    sums[half].add(&[0, 1, 2, 3].map(|run| quads[2 * run + half]));
                }
                after_step();
            }
            for half in 0..2 {
                let (factor, _) = sums[half].of_team(4, Metric::Cosine).normalised();
                pair.factors[half] *= factor;
                pair.squares[half] = if factor > 0.0 { 0.0 } else { f32::INFINITY };
            }
        }
        pair
    }

    fn load(&self, step: u32) -> [Quad; 8] {
        let (first, each) = (64 * step + warp::lane_id() % 4 * 4, [0, 1, 2, 3, 4, 5, 6, 7]);
        self.source
            .format
            .quads_of(each.map(|at| self.vectors[at % 2]), each.map(|at| first + at as u32 / 2 * 16))
    }

    /// The four runs of a step.
    fn pack(&mut self, step: u32) -> [Piece; 4] {
        let (quads, mut runs) = (self.load(step), [[0; 4]; 4]);
        for run in 0..4 {
            let centre = Shared::<Quad>::base().load(16 * step + 4 * run as u32 + warp::lane_id() % 4);
            let mut values = [quads[2 * run], quads[2 * run + 1]];
            for at in 0..8 {
                let (half, value) = (at / 4, &mut values[at / 4][at % 4]);
                *value = mul_add(*value, self.factors[half], -centre[at % 4]);
                self.squares[half] = mul_add(*value, *value, self.squares[half]);
            }
            runs[run] = narrowed(values);
        }
        runs
    }
}

/// A lane's columns of two vectors, in the order of a product's registers.
fn narrowed(values: [Quad; 2]) -> Piece {
    [0, 1, 2, 3]
        .map(|part| narrow_f16_pair(values[part % 2][part / 2 * 2], values[part % 2][part / 2 * 2 + 1]))
}

/// The last run: the first lane has the bias and the slack, and the second the query's constant.
fn terms_run(values: [(Quad, f32); 2]) -> Piece {
    narrowed(values.map(|(first, second)| match warp::lane_id() % 4 {
        0 => first,
        1 => [second, 0.0, 0.0, 0.0],
        _ => [0.0; 4],
    }))
}

/// A row's scaled norm and bias.
fn row_terms(job: &Assign, row: u32) -> (f32, f32) {
    let terms = job.row_terms.read(row);
    let bias =
        if terms.bias.abs() < LARGEST { terms.bias * scale() * scale() } else { terms.bias * f32::INFINITY };
    (terms.norm * scale(), bias / weight(job.metric))
}

#[derive(Clone, Copy)]
pub(super) struct Query {
    norm: f32,
}

impl Query {
    pub fn is_bounded(self) -> bool {
        self.norm < LONGEST_QUERY
    }

    /// By how much another bound must exceed that of `row`, for `row` to be the nearer.
    pub fn margin(self, job: &Assign, row: u32) -> f32 {
        let (norm, bias) = row_terms(job, row);
        let allowed = job.slack * self.norm * (norm + NORM_FLOOR) + mul_add(0.5 * norm, norm, -bias).abs();
        // The sums are cut off beside the query's constant, and normalising moves a vector by up to 2⁻²².
        let moved = if job.metric == Metric::Cosine { scale() / (1 << 20) as f32 } else { 0.0 };
        2.0 * allowed + self.norm * (self.norm / (1 << 18) as f32 + moved)
    }
}

/// A thread's share of 64 queries.
pub(super) struct Held<const STEPS: usize> {
    pub values: [[Piece; 4]; STEPS],
    pub terms: Piece,
}

impl<const STEPS: usize> Held<STEPS> {
    pub fn queries(job: &Assign, numbers: [u32; 2], mut after_step: impl FnMut()) -> (Self, [Query; 2]) {
        let mut pair = Pair::new(
            job,
            &job.queries,
            numbers.map(|number| number.min(job.query_count - 1)),
            &mut after_step,
        );
        let mut values = [[[0; 4]; 4]; STEPS];
        for step in stepping(0, job.steps(), 1) {
            let runs = pair.pack(step);
            for at in 0..STEPS {
                if at as u32 == step {
                    values[at] = runs;
                }
            }
            after_step();
        }
        let queries =
            warp::group_sums(pair.squares, 4).map(|squares| Query { norm: sqrt(squares) + NORM_FLOOR });
        let [high, middle, low] = BIAS_UNITS;
        let terms =
            queries.map(|Query { norm }| ([high, middle, low, norm / BALANCE], norm * norm / BALANCE));
        (Self { values, terms: terms_run(terms) }, queries)
    }
}

/// Writes the rows as tiles, run after run, and clears the count of queries in doubt. Two threads for each row.
pub fn lay_out(job: &Assign) {
    keep_centre(job);
    sync_threads();
    if thread::index() == 0 {
        job.doubtful.store(0u32, 0);
    }
    let numbers = [0, 8].map(|half| 16 * warp::index() + half + warp::lane_id() / 4);
    let mut pair = Pair::new(job, &job.rows, numbers.map(|row| row.min(job.row_count - 1)), || ());
    // A row's terms come from a sum in another order, which may have found a direction where this one finds none.
    let terms = [0, 1].map(|half| match pair.squares[half].is_finite() {
        true => row_terms(job, numbers[half]),
        false => (0.0, f32::NEG_INFINITY),
    });
    let is_plain = terms.map(|(norm, bias)| norm < LONGEST_ROW && bias.abs() < 4.0 * DISTANT);
    let write = |run: u32, piece: Piece| {
        for part in 0..4 {
            let (tile, line) = (numbers[part % 2] / TILE_ROWS, numbers[part % 2] % TILE_ROWS);
            let at =
                tile * job.tile_pieces() + run * RUN_PIECES + line / 8 * 16 + part as u32 / 2 * 8 + line % 8;
            job.laid_out.offset(at).cast().store(warp::lane_id() % 4, piece[part]);
        }
    };
    for step in stepping(0, job.steps(), 1) {
        let runs = pair.pack(step);
        let write_run = |run: usize| {
            let negated =
                [0, 1, 2, 3].map(|part| if is_plain[part % 2] { runs[run][part] ^ 0x8000_8000 } else { 0 });
            if 4 * step + (run as u32) < job.runs {
                write(4 * step + run as u32, negated);
            }
        };
        crate::unrolled!(write_run: 0 1 2 3);
    }
    let terms = [0, 1].map(|half| {
        let (norm, bias) = terms[half];
        let (norm, mut rest) =
            if is_plain[half] { (norm, bias) } else { (0.0, bias.clamp(-DISTANT, DISTANT)) };
        let [high, middle, low] = BIAS_UNITS.map(|unit| {
            let part = widen_f16(narrow_f16_pair(rest / unit, 0.0) as u16);
            rest -= part * unit;
            part
        });
        ([high, middle, low, -BALANCE * job.slack * (norm + NORM_FLOOR)], BALANCE)
    });
    write(job.runs, terms_run(terms));
}
