//! Which rows are finite, and what gives them unit length.

use super::rows::{Format, Plain, Quad, Rows};
use crate::simt::math::{mul_add, sqrt};
use crate::simt::thread::{self, stepping};
use crate::simt::{Atomic, Global, warp};

/// The bits of the greatest magnitude among the warp's `quads`. Those of a NaN are the greatest of all.
pub fn largest_bits(quads: impl Iterator<Item = Quad>) -> u32 {
    let of_quad =
        |most: u32, quad: Quad| quad.into_iter().fold(most, |most, value| most.max(value.abs().to_bits()));
    !warp::reduce_min(!quads.fold(0, of_quad))
}

/// This lane's share of a row.
fn lane_quads(format: Plain, row: Global<u8>) -> impl Iterator<Item = Quad> {
    stepping(4 * warp::lane_id(), format.dim, 4 * warp::LANES).map(move |column| format.quad(row, column))
}

/// What a row is multiplied by: 1, or what gives it `unit` length, which is 0 for a row of zeros. It is NaN
/// for a row that is not finite. The whole warp calls.
pub fn row_scale(format: Plain, row: Global<u8>, unit: bool) -> f32 {
    let largest = f32::from_bits(largest_bits(lane_quads(format, row)));
    if !largest.is_finite() {
        return f32::NAN;
    }
    if !unit || largest < f32::MIN_POSITIVE {
        return if unit { 0.0 } else { 1.0 };
    }
    let inverse = 1.0 / largest;
    let squares = lane_quads(format, row).fold(0.0, |sum, quad| {
        quad.into_iter().fold(sum, |sum, value| mul_add(value * inverse, value * inverse, sum))
    });
    inverse / sqrt(warp::group_sum(squares, warp::LANES))
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scales {
    pub rows: Rows,
    pub count: u32,
    pub unit: bool,
    /// The [`row_scale`] of each row.
    pub scales: Global<f32>,
    /// Unless it is null, it becomes 1 if any row is not finite.
    pub any_non_finite: Global<u32>,
}

/// A warp for each row.
pub fn scales(job: &Scales) {
    let row = thread::index() / u64::from(warp::LANES);
    if row < job.count.into() {
        let scale = row_scale(job.rows.format, job.rows.row(row as u32), job.unit);
        if warp::lane_id() == 0 {
            job.scales.store(row, scale);
            if scale.is_nan() && !job.any_non_finite.is_null() {
                job.any_non_finite.atomic(0u32, Atomic::Max, 1);
            }
        }
    }
}
