//! The compact copy of the rows: in the order of their slots, centred and scaled.

use super::Terms;
use crate::search::bits::{ones, piece_of_row};
use crate::search::distance::Metric;
use crate::search::rows::{Format, Plain, Rows};
use crate::simt::math::{ROUNDER, mul_add, narrow_f16_pair, sqrt, widen_f16};
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// Halves are clamped to this, so that a half holds the sum of 32 gaps between them.
pub const LARGEST_HALF: f32 = 1000.0;

/// Floats are clamped to this, so that no score overflows.
pub const LARGEST_FLOAT: f32 = 1e15;

/// The type of the values, and their size.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Signed; under L1, with 128 added.
    Bytes = 1,
    Halves = 2,
    Floats = 4,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Compact {
    pub values: Global<[u32; 4]>,
    /// The 16-byte pieces of a row: an even number.
    pub pieces: u32,
    pub precision: Precision,
    pub metric: Metric,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pack {
    pub rows: Rows,
    /// The row of each slot. If it is null, rows keep their order and `slots` is not written.
    pub order: Global<u32>,
    pub count: u32,
    pub centre: Global<f32>,
    pub scale: f32,
    pub compact: Compact,
    pub terms: Global<Terms>,
    /// Gets the slot of each row that has one.
    pub slots: Global<u32>,
}

impl Pack {
    fn row_in(&self, slot: u32) -> u32 {
        if self.order.is_null() { slot } else { self.order.read(slot) }
    }

    fn write_terms(&self, slot: u32, number: u32, bias: f32) {
        if warp::lane_id() == 0 {
            self.terms.store(slot, Terms { bias, limit: f32::INFINITY });
            if !self.order.is_null() {
                self.slots.store(number, slot);
            }
        }
    }
}

/// Two factors whose product gives a row unit length, though it may not be an f32 itself. Zero for a zero row.
fn to_unit(format: Plain, row: Global<u8>) -> [f32; 2] {
    let quads = || stepping(4 * warp::lane_id(), format.dim, 4 * warp::LANES).map(|at| format.quad(row, at));
    let largest = quads().fold(0.0f32, |most, quad| quad.iter().fold(most, |most, x| most.max(x.abs())));
    let first = 1.0 / f32::from_bits(!warp::reduce_min(!largest.to_bits())).clamp(1e-37, 1e37);
    let squares =
        quads().fold(0.0, |sum, quad| quad.iter().fold(sum, |sum, x| mul_add(x * first, x * first, sum)));
    let squares = warp::group_sum(squares, warp::LANES);
    [first, if squares > 0.0 { 1.0 / sqrt(squares) } else { 0.0 }]
}

/// A warp for each slot.
pub fn pack(job: &Pack) {
    let slot = warp::index();
    if slot >= job.count {
        return;
    }
    let (number, format) = (job.row_in(slot), job.rows.format);
    let Compact { values, pieces, precision, metric } = job.compact;
    let (row, to) = (job.rows.row(number), values.offset(u64::from(slot) * u64::from(pieces)));
    let [first, second] = if metric == Metric::Cosine { to_unit(format, row) } else { [1.0; 2] };
    let (least, largest, quads) = match precision {
        Precision::Bytes => (-128.0, 127.0, 4 * pieces),
        Precision::Halves => (-LARGEST_HALF, LARGEST_HALF, 2 * pieces),
        Precision::Floats => (-LARGEST_FLOAT, LARGEST_FLOAT, pieces),
    };
    let mut bias = 0.0;
    for quad in stepping(warp::lane_id(), quads, warp::LANES) {
        let centre = Plain::floats(format.dim).quad(job.centre.cast(), 4 * quad);
        let mut x = format.quad(row, 4 * quad);
        for part in 0..4 {
            x[part] = (mul_add(x[part] * first, second, -centre[part]) * job.scale).max(least).min(largest);
        }
        let rounded = match precision {
            Precision::Bytes => {
                let shifted = x.map(|x| x + ROUNDER);
                let word = u32::from_le_bytes(shifted.map(|x| x.to_bits() as u8));
                to.cast().store(quad, if metric == Metric::L1 { word ^ 0x8080_8080 } else { word });
                shifted.map(|x| x - ROUNDER)
            }
            Precision::Halves => {
                let pairs = [narrow_f16_pair(x[0], x[1]), narrow_f16_pair(x[2], x[3])];
                to.cast().store(quad, pairs);
                [0, 1, 2, 3].map(|part| widen_f16((pairs[part / 2] >> (part % 2 * 16)) as u16))
            }
            Precision::Floats => {
                to.cast().store(quad, x);
                continue;
            }
        };
        // With the norms of the rounded rows, a score is the distance between those, however near they are.
        for part in 0..4 {
            bias += match metric {
                Metric::L1 => 0.0,
                Metric::InnerProduct => -x[part] * (centre[part] * job.scale),
                _ => 0.5 * rounded[part] * rounded[part],
            };
        }
    }
    // A zero vector is at 1 from everything under cosine, and its place at the origin gives only a half.
    let bias =
        warp::group_sum(bias, warp::LANES) + if second == 0.0 { 0.5 * job.scale * job.scale } else { 0.0 };
    job.write_terms(slot, number, bias);
}

/// The same for packed bits, which are only padded. A row's bias is how many are set.
pub fn pack_bits(job: &Pack) {
    let slot = warp::index();
    if slot >= job.count {
        return;
    }
    let (number, Compact { values, pieces, .. }, mut count) = (job.row_in(slot), job.compact, 0);
    for place in stepping(warp::lane_id(), pieces, warp::LANES) {
        let piece = piece_of_row(job.rows.row(number), job.rows.format.dim, place);
        values.store(u64::from(slot) * u64::from(pieces) + u64::from(place), piece);
        count += ones(piece);
    }
    job.write_terms(slot, number, warp::sum(count) as f32);
}
