//! Rounds each visit's query to bytes: its offset from the list's grid or, under the inner product, the query itself.

use super::{PASS, VisitTerms, Visitors, rounding};
use crate::ivf::visits::Inversion;
use crate::quant::bytes::{ByteScale, STEP};
use crate::search::distance::{Metric, TEAM};
use crate::search::rows::{Format, Plain, Quad, Rows};
use crate::search::screen::ALWAYS;
use crate::search::screen::unit::{LARGEST, SMALLEST};
use crate::simt::math::{ROUNDER, dot_bytes, mul_add, sqrt};
use crate::simt::thread::{self, stepping};
use crate::simt::{Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Prepare {
    pub grid: ByteScale,
    pub centroids: Global<f32>,
    pub metric: Metric,
    pub queries: Rows,
    pub inversion: Inversion,
    /// How many visits there are.
    pub count: Global<u32>,
    pub visitors: Visitors,
}

impl Prepare {
    /// A team for each probe, and for each line past the last visit's.
    pub fn threads(&self) -> usize {
        (self.inversion.items() + PASS) as usize * TEAM as usize
    }
}

/// A visit's vectors, as one of its lanes reads them.
#[derive(Clone, Copy)]
struct Vectors<const FLOATS: bool, const EVEN: bool> {
    grid: ByteScale,
    format: Plain,
    query: Global<u8>,
    centroid: Global<u8>,
    /// What the query and the origin are multiplied by.
    scale: f32,
    taken: f32,
}

impl<const FLOATS: bool, const EVEN: bool> Vectors<FLOATS, EVEN> {
    /// This lane's two columns in each step.
    fn columns(self) -> impl Iterator<Item = [u32; 2]> {
        let end = self.grid.dim.next_multiple_of(STEP);
        stepping(4 * (warp::lane_id() % TEAM), end, STEP).map(|first| [first, first + STEP / 2])
    }

    fn load(self, format: Plain, vector: Global<u8>, column: u32) -> Quad {
        if FLOATS { Plain::aligned_floats(self.grid.dim) } else { format }.quad(vector, column)
    }

    fn column_table(table: Global<f32>, even: f32, column: u32) -> Quad {
        if EVEN { [even; 4] } else { table.cast().read(column / 4) }
    }

    /// What is rounded, the grid's origin, and the former times the steps.
    #[inline(always)]
    fn at(self, column: u32) -> [Quad; 3] {
        let query = self.load(self.format, self.query, column);
        let centroid = self.load(Plain::floats(self.grid.dim), self.centroid, column);
        let (middles, steps) = (
            Self::column_table(self.grid.middles, -0.0, column),
            Self::column_table(self.grid.steps, 1.0, column),
        );
        let origin = [0, 1, 2, 3].map(|part| centroid[part] + middles[part]);
        let values = [0, 1, 2, 3].map(|part| mul_add(self.taken, origin[part], query[part] * self.scale));
        [values, origin, [0, 1, 2, 3].map(|part| values[part] * steps[part])]
    }
}

fn add_products(sum: &mut f32, a: Quad, b: Quad) {
    (0..4).for_each(|part| *sum = mul_add(a[part], b[part], *sum));
}

fn most_of(most: f32, values: Quad) -> f32 {
    most.max(values[0].abs().max(values[1].abs())).max(values[2].abs().max(values[3].abs()))
}

fn team_most(value: f32) -> f32 {
    [1, 2, 4].into_iter().fold(value, |most, lanes| most.max(warp::shuffle_xor(most, lanes)))
}

pub fn prepare<const FLOATS: bool, const EVEN: bool>(job: &Prepare) {
    let (Prepare { grid, visitors, metric, .. }, item) = (*job, (thread::index() / u64::from(TEAM)) as u32);
    let visit = job.inversion.visit(item);
    if warp::ballot(visit.is_some() || item >= job.inversion.items()) == 0 {
        return;
    }
    // A spare line is that of the first query in the first list.
    let spare = item.checked_sub(job.inversion.items()).filter(|&spare| spare < PASS);
    let line = visit.map(|(_, number, _)| number).or_else(|| spare.map(|spare| job.count.read(0u32) + spare));
    let [list, query, first_tile] =
        visit.map_or([0; 3], |(list, _, visit)| [list, visit.query, visit.first_tile]);
    let mut vectors = Vectors::<FLOATS, EVEN> {
        grid,
        format: job.queries.format,
        query: job.queries.row(query),
        centroid: job.centroids.offset(u64::from(list) * u64::from(grid.dim)).cast(),
        scale: 1.0,
        taken: if metric == Metric::InnerProduct { 0.0 } else { -1.0 },
    };
    let mut is_bounded = true;
    if metric == Metric::Cosine {
        let mut squares = 0.0;
        for columns in vectors.columns() {
            let quads = columns.map(|column| vectors.load(vectors.format, vectors.query, column));
            (0..2).for_each(|half| add_products(&mut squares, quads[half], quads[half]));
        }
        let squares = warp::group_sum(squares, TEAM);
        (vectors.scale, is_bounded) = (1.0 / sqrt(squares), (SMALLEST..LARGEST).contains(&squares));
    }

    let (mut sums, mut largest, mut widest) = ([0.0; 3], 0.0, 0.0);
    for columns in vectors.columns() {
        let mut add = |half: usize| {
            let [values, origin, weighed] = vectors.at(columns[half]);
            add_products(&mut sums[0], values, values);
            add_products(&mut sums[1], origin, origin);
            add_products(&mut sums[2], values, origin);
            (largest, widest) = (most_of(largest, weighed), most_of(widest, values));
        };
        crate::unrolled!(add: 0 1);
    }
    let ([squares, origin_squares, along_origin], largest) =
        (warp::group_sums(sums, TEAM), team_most(largest));
    let is_zero = if EVEN { largest } else { team_most(widest) } == 0.0;
    is_bounded &= ((SMALLEST..LARGEST).contains(&squares) | is_zero) & (origin_squares < LARGEST);

    let unit = (largest / 127.0).max(SMALLEST);
    let (per_unit, mut lost, mut total) = (1.0 / unit, 0.0, 0);
    let mut words = visitors.line(0, line.unwrap_or(0)).cast::<u32>().offset(warp::lane_id() % TEAM);
    for columns in vectors.columns() {
        let rounded = columns.map(|column| {
            let (weighed, inverses) = (
                vectors.at(column)[2],
                Vectors::<FLOATS, EVEN>::column_table(grid.inverse_steps, 1.0, column),
            );
            let rounded = weighed.map(|value| mul_add(value, per_unit, ROUNDER));
            let errors = [0, 1, 2, 3]
                .map(|part| mul_add(weighed[part], per_unit, ROUNDER - rounded[part]) * inverses[part]);
            add_products(&mut lost, errors, errors);
            let word = u32::from_le_bytes(rounded.map(|value| value.to_bits() as u8));
            total = dot_bytes(word, 0x0101_0101, total);
            word
        });
        if line.is_some() {
            (0..2).for_each(|half| words.store(half as u32 * TEAM, rounded[half]));
        }
        words = words.offset(16 * u64::from(visitors.lines));
    }
    let [lost, total] = warp::group_sums([lost, total as f32], TEAM);

    let (norm, reach, rounding) = (sqrt(squares), sqrt(origin_squares), rounding(grid.dim));
    let slack = mul_add(unit, sqrt(lost), rounding * norm);
    // A row is rounded once its centroid is added, however near the query is to that. So is a unit query.
    let moved = (reach + grid.reach + if metric == Metric::Cosine { 1.0 } else { 0.0 }) / (1 << 21) as f32;
    let (weight, slack, bias) = if metric == Metric::InnerProduct {
        let underflow = if norm > 0.0 { 4.0 * f32::MIN_POSITIVE } else { 0.0 };
        (-1.0, slack, -along_origin - norm * (rounding * reach + moved + grid.error) - underflow)
    } else {
        (-2.0, slack + moved, squares * (1.0 - rounding) - 2.0 * moved * norm)
    };
    let factor = weight * unit;
    let terms = VisitTerms { factor, offset: factor * grid.shift * total, slack: weight * slack, bias };
    if let Some(line) = line.filter(|_| warp::lane_id().is_multiple_of(TEAM)) {
        let unbounded = VisitTerms { factor: 0.0, offset: 0.0, slack: 0.0, bias: ALWAYS };
        visitors.terms.store(line, if is_bounded && bias.abs() < LARGEST { terms } else { unbounded });
        visitors.first_tiles.store(line, first_tile);
    }
}
