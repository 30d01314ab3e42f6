//! A result as one integer: its score above its position, so that integer order is the order of results.

use crate::simt::math::{from_ordered_bits, ordered_bits};

/// Stands for no position.
pub const NOWHERE: u32 = u32::MAX;

/// Stands for no result, and comes after all others.
pub const NO_KEY: u64 = u64::MAX;

/// The key of a `score`, of which the least is best. NaN has none.
pub fn key(score: f32, position: u32) -> u64 {
    if score.is_nan() { NO_KEY } else { u64::from(ordered_bits(score)) << 32 | u64::from(position) }
}

pub fn score(key: u64) -> f32 {
    from_ordered_bits((key >> 32) as u32)
}

pub fn position(key: u64) -> u32 {
    key as u32
}
