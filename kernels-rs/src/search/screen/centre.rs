//! The point that rows and queries are centred on.

use super::unit::LARGEST;
use crate::search::distance::Metric;
use crate::search::rows::{Format, Rows};
use crate::simt::math::{mul_add, power_of_two_within, sqrt};
use crate::simt::thread::{self, block_share, stepping, sync_threads};
use crate::simt::{Global, Shared, warp};

/// How many rows a centre is the mean of. Any centre gives right results; a good one rules more rows out.
pub const CENTRE_SAMPLE: u32 = 64;

/// With less, a product of halves could outweigh the bias of a row that is always or never measured.
const LEAST_SCALE: f32 = 1.0 / (1 << 30) as f32;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Centre {
    pub rows: Rows,
    pub count: u32,
    pub metric: Metric,
    pub centre: Global<f32>,
    /// Gets a power of two that brings the longest sampled row to a norm of about 16. Halves then hold rows
    /// that are thousands of times longer or shorter.
    pub scale: Global<f32>,
}

/// One block, with two shared f32 for each sampled row.
pub fn centre(job: &Centre) {
    let (format, weights) = (job.rows.format, Shared::<f32>::base());
    let norms = weights.offset(CENTRE_SAMPLE);
    let sampled = job.count.min(CENTRE_SAMPLE);
    let row = |sample: u32| job.rows.row(sample * (job.count / sampled));
    for sample in stepping(warp::warp_id(), sampled, thread::block_dim_x() / warp::LANES) {
        let mut squares = 0.0;
        for column in stepping(4 * warp::lane_id(), format.dim, 4 * warp::LANES) {
            squares += format.quad(row(sample), column).iter().map(|value| value * value).sum::<f32>();
        }
        let squares = warp::group_sum(squares, warp::LANES);
        let scale = if job.metric == Metric::Cosine { 1.0 / sqrt(squares) } else { 1.0 };
        if warp::lane_id() == 0 {
            let counts = squares < LARGEST && scale.is_finite();
            weights.store(sample, if counts { scale } else { 0.0 });
            norms.store(sample, if counts { scale * sqrt(squares) } else { 0.0 });
        }
    }
    sync_threads();
    if thread::thread_idx_x() == thread::block_dim_x() - 1 {
        let longest = stepping(0, sampled, 1).fold(0.0, |longest, sample| norms.load(sample).max(longest));
        let scale = if longest > 0.0 { (16.0 / longest).clamp(LEAST_SCALE, 1.0 / LEAST_SCALE) } else { 1.0 };
        job.scale.store(0u32, power_of_two_within(scale));
    }
    for column in block_share(format.dim) {
        let (mut sum, mut count) = (0.0, 0.0f32);
        for sample in 0..sampled {
            let (weight, value) = (weights.load(sample), format.value(row(sample), column));
            if weight > 0.0 {
                (sum, count) = (mul_add(weight, value, sum), count + 1.0);
            }
        }
        job.centre.store(column, sum / count.max(1.0));
    }
}
