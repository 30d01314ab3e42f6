//! The scores of a format that [estimates](Format::ESTIMATES), each by a team and always summed in the same order.

use super::distance::{Metric, Query, TEAM, rescue, sum};
use super::rows::Format;
use super::source::Row;
use crate::simt::math::{mul_add, reciprocal, sqrt};
use crate::simt::thread::stepping;
use crate::simt::warp;

impl Query {
    /// What brings the query to unit length; zero if it has none. The whole warp calls.
    fn to_unit(self) -> f32 {
        let mut zoom = 1.0;
        loop {
            let mut squares = 0.0;
            for column in stepping(warp::lane_id(), self.format.dim, warp::LANES) {
                let value = self.format.value(self.values, column) * zoom;
                squares = mul_add(value, value, squares);
            }
            let squares = warp::group_sum(squares, warp::LANES);
            if zoom != 1.0 || rescue(squares) == 1.0 {
                return if squares == 0.0 { 0.0 } else { (zoom / sqrt(squares)).min(f32::MAX) };
            }
            zoom = rescue(squares);
        }
    }

    /// Over the row that this lane's team shares: the negated products, or the squares of `zoom × (x − unit × q)`.
    #[inline(always)]
    fn team_sum(self, format: impl Format, row: Row, unit: f32, zoom: f32) -> f32 {
        let (mut total, end) = (0.0, if row.is_present() { format.dim() } else { 0 });
        for first in stepping(warp::lane_id() % TEAM * 4, end, 16 * TEAM) {
            let (x, q) =
                (row.quads(format, first, 4 * TEAM), self.format.quads(self.values, first, 4 * TEAM));
            total += match self.metric {
                Metric::InnerProduct => -sum(&q, &x, mul_add),
                _ => sum(&q, &x, |q, x, sum| {
                    let gap = mul_add(q, -unit, x) * zoom;
                    mul_add(gap, gap, sum)
                }),
            };
        }
        warp::group_sum(total, TEAM)
    }

    /// As [`team_score`](Self::team_score), for a warp whose teams all have this query. Not under L1.
    #[inline(always)]
    pub(super) fn team_estimate(self, format: impl Format, row: Row) -> f32 {
        let correction = if row.is_present() { format.correction(row.values) } else { f32::NAN };
        let (unit, mut zoom) = (if self.metric == Metric::Cosine { self.to_unit() } else { 1.0 }, 1.0);
        // The Euclidean metric has an f32 answer even where its squares do not.
        let mut may_zoom = self.metric == Metric::Euclidean;
        let total = loop {
            let total = self.team_sum(format, row, unit, zoom);
            if !may_zoom || warp::ballot(row.is_present() && rescue(total) != 1.0) == 0 {
                break total;
            }
            (zoom, may_zoom) = (rescue(total), false);
        };
        let score = match self.metric {
            Metric::InnerProduct => total + correction,
            Metric::Cosine if unit == 0.0 => 1.0,
            Metric::Cosine => mul_add(0.5, total, correction).max(0.0),
            Metric::Euclidean => sqrt((total + correction * zoom * zoom).max(0.0)) * reciprocal(zoom),
            _ => (total + correction).max(0.0),
        };
        if total.is_finite() && correction.is_finite() && score.is_finite() { score } else { f32::NAN }
    }
}
