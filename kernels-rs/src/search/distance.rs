//! Exact distances in f32, each by a team of eight lanes and always summed in the same order.

use super::rows::{Format, Plain, Quad, Quads};
use super::source::Row;
use crate::simt::math::{mul_add, reciprocal, sqrt};
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// The lanes that share a row.
pub const TEAM: u32 = 8;

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    L2,
    Euclidean,
    InnerProduct,
    Cosine,
    L1,
}

impl Metric {
    /// What users see for a score, of which the least is always best.
    pub fn distance(self, score: f32) -> f32 {
        if self == Self::InnerProduct { 0.0 - score } else { score }
    }
}

/// A vector that rows are compared with.
#[derive(Clone, Copy)]
pub struct Query {
    pub values: Global<u8>,
    pub format: Plain,
    pub metric: Metric,
}

/// `add` over sixteen pairs, in two chains.
pub(super) fn sum(query: &Quads, row: &Quads, add: impl Fn(f32, f32, f32) -> f32) -> f32 {
    let mut sums = [0.0; 2];
    for index in 0..16 {
        sums[index % 2] = add(query[index / 4][index % 4], row[index / 4][index % 4], sums[index % 2]);
    }
    sums[0] + sums[1]
}

pub(super) fn squared_gaps(query: &Quads, row: &Quads) -> f32 {
    sum(query, row, |q, x, sum| mul_add(x - q, x - q, sum))
}

/// One minus the cosine, from the sums of q·x, q·q, x·x, d·d and q·d, where d = x − q.
pub(super) fn cosine([qx, qq, xx, dd, qd]: [f32; 5]) -> f32 {
    if !(qq + xx).is_finite() {
        return f32::NAN;
    }
    if qq == 0.0 || xx == 0.0 {
        return 1.0;
    }
    let cosine = qx / (sqrt(qq) * sqrt(xx));
    // For close vectors 1 − cos cancels, but sin² / (1 + cos) does not.
    let distance = if dd < 0.01 * qq { (dd - qd * (qd / qq)) / (xx * (1.0 + cosine)) } else { 1.0 - cosine };
    distance.clamp(0.0, 2.0)
}

/// What brings values into the range where their squares sum well, given that sum as it first came out.
pub(super) fn rescue(squares: f32) -> f32 {
    const UP: f32 = (1u128 << 90) as f32;
    const DOWN: f32 = 1.0 / (1u128 << 80) as f32;
    if squares < 1e-24 {
        UP
    } else if squares > 1e36 {
        DOWN
    } else {
        1.0
    }
}

impl Query {
    /// One pass over the row that this lane's team shares. `scales` are for the query and for the row, or under
    /// the Euclidean metric for nothing and for their difference.
    #[inline(always)]
    fn team_sums(self, format: impl Format, row: Row, scales: Option<[f32; 2]>) -> [f32; 5] {
        let mut sums = [0.0; 5];
        let end = if row.is_present() { format.dim() } else { 0 };
        for first in stepping(warp::lane_id() % TEAM * 4, end, 16 * TEAM) {
            let mut x = row.quads(format, first, 4 * TEAM);
            let mut q = self.format.quads(self.values, first, 4 * TEAM);
            if let Some([of_query, of_row]) = scales {
                let subtracted = if self.metric == Metric::Euclidean { -1.0 } else { 0.0 };
                for (quad, part) in (0..16).map(|index| (index / 4, index % 4)) {
                    x[quad][part] = mul_add(q[quad][part], subtracted, x[quad][part]) * of_row;
                    q[quad][part] *= of_query;
                }
            }
            let squares = || squared_gaps(&q, &x);
            match self.metric {
                Metric::L2 | Metric::Euclidean => sums[0] += squares(),
                Metric::InnerProduct => sums[0] -= sum(&q, &x, mul_add),
                Metric::L1 => sums[0] += sum(&q, &x, |q, x, sum| sum + (x - q).abs()),
                Metric::Cosine => {
                    sums[0] += sum(&q, &x, mul_add);
                    sums[1] += sum(&q, &q, mul_add);
                    sums[2] += sum(&x, &x, mul_add);
                    sums[3] += squares();
                    sums[4] += sum(&q, &x, |q, x, sum| mul_add(q, x - q, sum));
                }
            }
        }
        sums[0] = warp::group_sum(sums[0], TEAM);
        if self.metric == Metric::Cosine {
            for index in 1..5 {
                sums[index] = warp::group_sum(sums[index], TEAM);
            }
        }
        sums
    }

    /// The same sum under L2, for aligned f32. Branches and tests of the row's end would take more instructions than
    /// the arithmetic does.
    #[inline(always)]
    fn team_squares(self, row: Row) -> f32 {
        let (floats, member) = (Plain::aligned_floats(self.format.dim), warp::lane_id() % TEAM);
        let (mut total, end) = (0.0, if row.is_present() { floats.dim } else { 0 });
        for first in stepping(4 * member, end, 16 * TEAM) {
            let whole = |values: Global<u8>| {
                [0, 1, 2, 3].map(|turn| values.cast::<f32>().offset(first).cast::<Quad>().read(turn * TEAM))
            };
            let [q, x] = match first + 12 * TEAM < end {
                true => [self.values, row.values].map(whole),
                false => [self.values, row.values].map(|values| floats.quads(values, first, 4 * TEAM)),
            };
            total += squared_gaps(&q, &x);
        }
        warp::group_sum(total, TEAM)
    }

    /// The score of the row that this lane's team shares, or NaN where it is not finite. The whole warp calls.
    #[inline(always)]
    pub fn team_score<F: Format>(self, format: F, row: Row) -> f32 {
        if F::ESTIMATES {
            return self.team_estimate(format, row);
        }
        let mut scales = None;
        let score = loop {
            let by_squares = matches!(self.metric, Metric::L2 | Metric::Euclidean) && scales.is_none();
            let sums = if by_squares && format.is_aligned_floats() && self.format.is_aligned_floats() {
                [self.team_squares(row), 0.0, 0.0, 0.0, 0.0]
            } else {
                self.team_sums(format, row, scales)
            };
            // These two metrics have an f32 answer even where their squares do not.
            let (score, wanted) = match self.metric {
                Metric::Euclidean => (
                    sqrt(sums[0]) * scales.map_or(1.0, |[_, scale]| reciprocal(scale)),
                    [0.0, rescue(sums[0])],
                ),
                Metric::Cosine => (cosine(sums), [rescue(sums[1]), rescue(sums[2])]),
                _ => break sums[0],
            };
            let in_range = wanted[1] == 1.0 && (wanted[0] == 1.0 || self.metric == Metric::Euclidean);
            if scales.is_some() || warp::ballot(row.is_present() && !in_range) == 0 {
                break score;
            }
            scales = Some(wanted);
        };
        if row.is_present() && score.is_finite() { score } else { f32::NAN }
    }
}
