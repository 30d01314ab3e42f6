//! Which queries have had too few candidates, by the error bound of RaBitQ.
//!
//! With a row's scale `s`, its estimated product with a query is off by about `s‖q − c‖ / 3`: one standard deviation.
//! The error is at right angles to the row's residual, so `‖q − x‖` will do in place of `‖q − c‖` if it is less.
//!
//! No row beyond the candidates has a better estimate than the last one. A query is in doubt if such a row, with an
//! error like those of the last few, could still be nearer than its last result.

use super::pages::Pages;
use crate::quant::rabitq::Planes;
use crate::search::distance::{Metric, TEAM};
use crate::search::key::NOWHERE;
use crate::search::rows::Rows;
use crate::simt::math::{mul_add, sqrt, sqrt_f64};
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// How many of the last candidates tell the size of the errors.
pub const WITNESSES: u32 = warp::LANES / TEAM;

/// The root mean square of what a value loses to the grid, in steps. It is 0.29 to 0.33 for any number of bits.
const ROUNDING: f32 = 1.0 / 3.0;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bound {
    pub metric: Metric,
    /// How many standard deviations an estimate may be off by.
    pub deviations: f32,
}

impl Bound {
    /// The greatest `‖q − x‖` of a row that is nearer than this distance.
    pub fn reach(self, distance: f32) -> f32 {
        match self.metric {
            Metric::InnerProduct => f32::INFINITY,
            Metric::Cosine => sqrt(2.0 * distance),
            Metric::Euclidean => distance,
            _ => sqrt(distance),
        }
    }

    /// From the last candidate's estimate, the last result's distance, and the witnesses' sum of squared errors.
    pub fn doubts(self, estimate: f32, distance: f32, squares: f64) -> bool {
        let error = self.deviations * ROUNDING * sqrt_f64(squares / f64::from(WITNESSES)) as f32;
        match self.metric {
            // Beyond the range of f32 there is no bound.
            _ if !error.is_finite() => false,
            Metric::InnerProduct => estimate + error > distance,
            Metric::Cosine => (estimate - error).max(0.0) < distance,
            Metric::Euclidean => (estimate * estimate - 2.0 * error).max(0.0) < distance * distance,
            _ => (estimate - 2.0 * error).max(0.0) < distance,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Doubt {
    pub pages: Pages,
    pub planes: Planes,
    pub bound: Bound,
    /// The centroids if rows are stored as residuals, else null.
    pub origins: Global<f32>,
    pub queries: Rows,
    pub query_count: u32,
    /// For each query, `candidates` times an offset and a list, or `NOWHERE` for both; and their estimates.
    pub places: Global<[u32; 2]>,
    pub estimates: Global<f32>,
    /// At least [`WITNESSES`].
    pub candidates: u32,
    /// The exact distances of each query's `k` results.
    pub distances: Global<f32>,
    pub k: u32,
    /// 1 for each query in doubt, and 0 for the others.
    pub doubts: Global<u8>,
}

impl Doubt {
    /// The squared distance of a scaled query from `origin`, which may be null. A team shares the work.
    fn squares(&self, query: u32, scale: f32, origin: Global<f32>) -> f32 {
        let (values, mut sum) = (self.queries.row(query), 0.0);
        for column in stepping(warp::lane_id() % TEAM, self.planes.dim, TEAM) {
            let centre = if origin.is_null() { 0.0 } else { origin.read(column) };
            let gap = mul_add(self.queries.format.value(values, column), scale, -centre);
            sum = mul_add(gap, gap, sum);
        }
        warp::group_sum(sum, TEAM)
    }
}

/// A warp for each query, and a team for each witness.
pub fn doubt(job: &Doubt) {
    let query = warp::index();
    if query >= job.query_count {
        return;
    }
    let last = (u64::from(query) + 1) * u64::from(job.candidates) - 1;
    let mut doubts = false;
    // If there are fewer candidates than were asked for, no row is left.
    if job.places.read(last)[1] != NOWHERE {
        let [offset, list] = job.places.read(last - u64::from(warp::lane_id() / TEAM));
        let origin = match job.origins.is_null() {
            true => Global::NULL,
            false => job.origins.offset(u64::from(list) * u64::from(job.planes.dim)),
        };
        let is_angle = job.bound.metric == Metric::Cosine;
        let length = if is_angle { sqrt(job.squares(query, 1.0, Global::NULL)) } else { 1.0 };
        let (unit, scale) = (1.0 / length, job.planes.scale(job.pages.slot(list, offset).row));
        let distance = job.distances.read((u64::from(query) + 1) * u64::from(job.k) - 1);
        let error = f64::from(scale * sqrt(job.squares(query, unit, origin)).min(job.bound.reach(distance)));
        let squares = [TEAM, 2 * TEAM]
            .into_iter()
            .fold(error * error, |sum, mask| sum + f64::from_bits(warp::shuffle_xor(sum.to_bits(), mask)));
        doubts = length > 0.0 && job.bound.doubts(job.estimates.read(last), distance, squares);
    }
    if warp::lane_id() == 0 {
        job.doubts.store(query, doubts.into());
    }
}
