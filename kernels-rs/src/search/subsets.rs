//! Exact search in which each query has its own subset of a matrix's rows.
//!
//! Queries that share a subset are *bundled*, and a row is read once for a whole bundle. `score` writes every pair's
//! score, summed in the order of [`Query::team_score`], and `rank` keeps each query's best.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::best::{Best, Heap};
use super::distance::{Metric, Query, TEAM, cosine, rescue, squared_gaps, sum};
use super::key::{NOWHERE, key};
use super::output::Output;
use super::rows::{Format, Plain, Quad, Quads, Rows};
use super::source::{Comparison, Row, Source};
use crate::simt::math::{mul_add, opaque, sqrt};
use crate::simt::thread::{self, block_idx_x, stepping};
use crate::simt::{Global, warp};

// As for `refine`, the bound of `rank` caps the registers.
crate::kernels! {
    module "subsets" for "sm_80";
    WIDEN: subsets_widen(Subsets) = widen, threads 256, blocks 4;
    SQUARES: subsets_squares(Subsets) = score::<OF_SQUARES>, threads 128, blocks 4;
    PRODUCTS: subsets_products(Subsets) = score::<OF_PRODUCTS>, threads 128, blocks 4;
    GAPS: subsets_gaps(Subsets) = score::<OF_GAPS>, threads 128, blocks 4;
    RANK: subsets_rank(Subsets) = rank::<false>, threads 640, blocks 1;
    RANK_BITS: subsets_rank_bits(Subsets) = rank::<true>, threads 512, blocks 1;
}

const OF_SQUARES: u32 = 0;
const OF_PRODUCTS: u32 = 1;
const OF_GAPS: u32 = 2;

/// The most queries in a bundle.
pub const BUNDLE: usize = 16;

/// The threads of a block of `score`, and the rows that they have in hand at once: two for each team.
pub const SCORING_THREADS: u32 = 128;
pub const TURN_ROWS: u32 = 2 * SCORING_THREADS / TEAM;

/// The columns that a team loads at once.
pub const STEP: u32 = 16 * TEAM;

/// Below this, a cosine distance needs more sums than `score` takes.
const CLOSE_ANGLE: f32 = 0.006;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bundle {
    /// The address of the subset's row numbers, or 0 if they run on from `first_row`.
    pub numbers: u64,
    /// Where its scores start, query after query.
    pub scores: u64,
    pub first_row: u32,
    pub rows: u32,
    pub first_slot: u32,
    pub queries: u32,
}

impl Bundle {
    fn row(self, position: u32) -> u32 {
        if self.numbers == 0 { self.first_row + position } else { Global::at(self.numbers).read(position) }
    }

    fn scores_of(self, job: &Subsets, query: u32) -> Global<f32> {
        job.scores.offset(self.scores + u64::from(query) * u64::from(self.rows))
    }

    /// Its queries as `f32`: by step, query and column.
    fn widened(self, job: &Subsets) -> Global<f32> {
        job.widened.offset(u64::from(self.first_slot) * u64::from(job.padded_dim()))
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Subsets {
    pub base: Rows,
    /// The id of each row.
    pub ids: Global<i64>,
    pub queries: Rows,
    pub metric: Metric,
    pub bundles: Global<Bundle>,
    /// Bundle after bundle, each query's number and its bundle.
    pub slots: Global<[u32; 2]>,
    pub slot_count: u32,
    /// For each block of `score`, a bundle and the first of its `tile_rows` positions.
    pub tiles: Global<[u32; 2]>,
    pub tile_rows: u32,
    pub widened: Global<f32>,
    /// Each slot's squared length.
    pub squares: Global<f32>,
    /// NaN where `rank` must measure the pair itself.
    pub scores: Global<f32>,
    pub heap: Heap,
    /// With a row for each query's number.
    pub output: Output,
}

impl Subsets {
    pub fn padded_dim(&self) -> u32 {
        self.base.format.dim.next_multiple_of(STEP)
    }
}

/// A team for each slot.
fn widen(job: &Subsets) {
    let (team, member) = ((thread::index() / u64::from(TEAM)) as u32, warp::lane_id() % TEAM);
    let (slot, exists) = (team.min(job.slot_count - 1), team < job.slot_count);
    let [number, bundle] = job.slots.read(slot);
    let bundle = job.bundles.read(bundle);
    let (mut to, mut squares) = (bundle.widened(job).offset((slot - bundle.first_slot) * STEP), 0.0);
    for first in stepping(4 * member, if exists { job.padded_dim() } else { 0 }, STEP) {
        let quads = job.queries.format.quads(job.queries.row(number), first, 4 * TEAM);
        for turn in 0..4 {
            to.cast::<Quad>().store(turn * TEAM + member, quads[turn as usize]);
        }
        (to, squares) = (to.offset(bundle.queries * STEP), squares + sum(&quads, &quads, mul_add));
    }
    let squares = warp::group_sum(squares, TEAM);
    if exists && member == 0 {
        job.squares.store(slot, squares);
    }
}

/// One exchange of a team's sums, after which a lane holds half as many: the odd ones if it has this `bit`.
fn halve<const N: usize, const HALF: usize>(sums: [f32; N], bit: u32) -> [f32; HALF] {
    let (mut halved, is_odd) = ([0.0; HALF], warp::lane_id() & bit != 0);
    for index in 0..HALF {
        let [even, odd] = [sums[2 * index], sums[2 * index + 1]];
        let (kept, given) = if is_odd { (odd, even) } else { (even, odd) };
        halved[index] = kept + warp::shuffle_xor(given, bit);
    }
    halved
}

/// A pair's score from its sum and its squared lengths, or NaN if those do not give it exactly.
fn finish<const SUM: u32>(metric: Metric, sum: f32, [query, row]: [f32; 2]) -> f32 {
    let (score, is_exact) = match metric {
        Metric::Euclidean if SUM == OF_SQUARES => (sqrt(sum), rescue(sum) == 1.0),
        Metric::InnerProduct if SUM == OF_PRODUCTS => (0.0 - sum, true),
        _ if SUM == OF_PRODUCTS => {
            let score = cosine([sum, query, row, f32::INFINITY, 0.0]);
            (score, score > CLOSE_ANGLE && rescue(query) == 1.0 && rescue(row) == 1.0)
        }
        _ => (sum, true),
    };
    if is_exact && score.is_finite() { score } else { f32::NAN }
}

/// A block for each tile. Neighbouring blocks read the same rows for a subset's other bundles.
fn score<const SUM: u32>(job: &Subsets) {
    let [bundle, start] = job.tiles.read(block_idx_x());
    let (bundle, format) = (job.bundles.read(bundle), job.base.format);
    let (lane, member) = (warp::lane_id(), warp::lane_id() % TEAM);
    let count = job.tile_rows.min(bundle.rows - start);
    let numbers_at = |item: u32| [0, 1].map(|row| bundle.row(start + (item + row).min(count - 1)));
    let (first_turn, own) = (2 * warp::warp_id() * warp::LANES / TEAM, lane / TEAM * 2);
    let mut upcoming = numbers_at(first_turn + own);
    for turn in stepping(first_turn, count, TURN_ROWS) {
        let rows = upcoming.map(|number| job.base.row(number));
        upcoming = numbers_at(turn + TURN_ROWS + own);
        let (mut sums, mut squares) = ([[0.0; BUNDLE]; 2], [0.0; 2]);
        let mut queries = bundle.widened(job).cast::<Quad>().offset(member);
        for first in stepping(0, format.dim, STEP) {
            let values = rows.map(|row| format.quads(row, first + 4 * member, 4 * TEAM));
            for row in 0..2 {
                if SUM == OF_PRODUCTS {
                    squares[row] += sum(&values[row], &values[row], mul_add);
                }
            }
            let mut meet = |query: usize| {
                if (query as u32) < bundle.queries {
                    let quads: Quads =
                        [0, 1, 2, 3].map(|turn| queries.read((4 * query as u32 + turn) * TEAM));
                    for row in 0..2 {
                        sums[row][query] += match SUM {
                            OF_SQUARES => squared_gaps(&quads, &values[row]),
                            OF_PRODUCTS => sum(&quads, &values[row], mul_add),
                            _ => sum(&quads, &values[row], |q, x, sum| sum + (x - q).abs()),
                        };
                    }
                }
            };
            crate::unrolled!(meet: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            queries = queries.offset(bundle.queries * STEP / 4);
        }
        let squares = if SUM == OF_PRODUCTS { warp::group_sums(squares, TEAM) } else { squares };
        let write = |row: usize| {
            let totals: [f32; 2] = halve::<4, 2>(halve::<8, 4>(halve::<16, 8>(sums[row], 1), 2), 4);
            for half in 0..2 {
                let (query, item) = (half as u32 * TEAM + opaque(member), turn + own + row as u32);
                if query < bundle.queries && item < count {
                    let lengths = [job.squares.read(bundle.first_slot + query), squares[row]];
                    let score = finish::<SUM>(job.metric, totals[half], lengths);
                    bundle.scores_of(job, query).store(start + item, score);
                }
            }
        };
        crate::unrolled!(write: 0 1);
    }
}

/// The rows of one subset.
#[derive(Clone, Copy)]
struct Subset {
    base: Rows,
    ids: Global<i64>,
    bundle: Bundle,
}

impl Source for Subset {
    type Format = Plain;

    fn format(self) -> Plain {
        self.base.format
    }

    fn has_origins(self) -> bool {
        false
    }

    fn positions(self, _: u32) -> Range<u32> {
        0..self.bundle.rows
    }

    fn row(self, _: u32, position: u32) -> Row {
        Row { values: self.base.row(self.bundle.row(position)), ..Row::ABSENT }
    }

    fn id(self, _: u32, position: u32) -> i64 {
        self.ids.read(self.bundle.row(position))
    }
}

/// A block for each slot. Packed `BITS` have no scores, and are all measured here.
fn rank<const BITS: bool>(job: &Subsets) {
    let [number, bundle] = job.slots.read(block_idx_x());
    let bundle = job.bundles.read(bundle);
    let source = Subset { base: job.base, ids: job.ids, bundle };
    let query = Query { values: job.queries.row(number), format: job.queries.format, metric: job.metric };
    let comparison = Comparison::<_, BITS> { source, number, query };
    let scores = bundle.scores_of(job, block_idx_x() - bundle.first_slot);
    let mut best = Best::new(job.heap);
    best.scan(bundle.rows, |best, positions| {
        let unless_scored = |position| {
            let score = if BITS { f32::NAN } else { scores.read(position) };
            best.offer(key(score, position));
            if score.is_nan() { position } else { NOWHERE }
        };
        comparison.measure(positions, unless_scored, |_, key| best.offer(key));
    });
    job.output.write(number, &best, job.metric, |position| source.id(number, position));
}
