//! A hash of each row, by which identical ones are found.

use crate::search::rows::{Format, Rows};
use crate::simt::thread::{self, stepping};
use crate::simt::{Atomic, Global, warp};

/// A row's fingerprint is the wrapping sum of these. Zeros of either sign add nothing.
#[inline]
pub fn term(value: f32, column: u32) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    if value == 0.0 { 0 } else { mix(mix(mix(u64::from(column) << 32 | u64::from(value.to_bits())))) }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub rows: Rows,
    pub count: u32,
    pub prints: Global<u64>,
    /// `count` slots that start as zero. Each holds a part of the last print that hashed to it.
    pub latest: Global<u32>,
    /// Set if a print finds itself there.
    pub repeated: Global<u32>,
}

/// A warp for each row.
pub fn fingerprint(job: &Fingerprint) {
    let (row, format) = (thread::index() / u64::from(warp::LANES), job.rows.format);
    if row < job.count.into() {
        let mut sum = 0u64;
        for column in stepping(4 * warp::lane_id(), format.dim, 4 * warp::LANES) {
            let values = format.quad(job.rows.row(row as u32), column);
            sum = (0..4).fold(sum, |sum, part| sum.wrapping_add(term(values[part], column + part as u32)));
        }
        for step in 0..5 {
            sum = sum.wrapping_add(warp::shuffle_xor(sum, 1 << step));
        }
        if warp::lane_id() == 0 {
            job.prints.store(row, sum);
            let (slot, part) = (((sum >> 32) * u64::from(job.count)) >> 32, sum as u32 | 1);
            if job.latest.atomic(slot, Atomic::Exchange, part) == part {
                job.repeated.atomic(0u32, Atomic::Or, 1);
            }
        }
    }
}
