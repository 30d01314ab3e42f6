//! Exchanges within a warp. All 32 lanes must make each call together.

use super::raw;
pub use super::raw::{ballot, match_any, reduce_min, sync_warp};

pub const LANES: u32 = 32;

pub fn lane_id() -> u32 {
    raw::thread_idx_x() % LANES
}

/// This warp's number in its block.
pub fn warp_id() -> u32 {
    raw::thread_idx_x() / LANES
}

/// This warp's number in the whole grid.
pub fn index() -> u32 {
    (super::thread::index() / u64::from(LANES)) as u32
}

/// How many bits of `mask` belong to lower lanes.
pub fn count_below(mask: u32) -> u32 {
    (mask & ((1 << lane_id()) - 1)).count_ones()
}

/// A value that lanes can exchange.
pub trait Shuffled: Copy {
    fn map_words(self, exchange: impl Fn(u32) -> u32) -> Self;
}

impl Shuffled for u32 {
    fn map_words(self, exchange: impl Fn(u32) -> u32) -> Self {
        exchange(self)
    }
}

impl Shuffled for f32 {
    fn map_words(self, exchange: impl Fn(u32) -> u32) -> Self {
        f32::from_bits(exchange(self.to_bits()))
    }
}

impl Shuffled for u64 {
    fn map_words(self, exchange: impl Fn(u32) -> u32) -> Self {
        u64::from(exchange(self as u32)) | u64::from(exchange((self >> 32) as u32)) << 32
    }
}

/// The `value` of `lane`, taken modulo 32.
pub fn shuffle<T: Shuffled>(value: T, lane: u32) -> T {
    value.map_words(|word| raw::shuffle(word, lane))
}

/// The `value` of the lane whose number differs from this one's in the bits of `mask`.
pub fn shuffle_xor<T: Shuffled>(value: T, mask: u32) -> T {
    value.map_words(|word| raw::shuffle_xor(word, mask))
}

/// The sum over each aligned group of `lanes` lanes, a power of two. Every lane gets the same bits.
pub fn group_sum(value: f32, lanes: u32) -> f32 {
    group_sums([value], lanes)[0]
}

/// Several such sums, whose exchanges overlap.
pub fn group_sums<const N: usize>(mut values: [f32; N], lanes: u32) -> [f32; N] {
    for step in 0..5 {
        if lanes > 1 << step {
            for index in 0..N {
                values[index] += shuffle_xor(values[index], 1 << step);
            }
        }
    }
    values
}

/// The greatest value in each aligned group of `lanes` lanes, a power of two.
pub fn group_max(mut value: f32, lanes: u32) -> f32 {
    for step in 0..5 {
        if lanes > 1 << step {
            value = value.max(shuffle_xor(value, 1 << step));
        }
    }
    value
}

/// The sum of `value` over this lane and the lower ones.
pub fn inclusive_sum(mut value: u32) -> u32 {
    for step in 0..5 {
        let lower = shuffle(value, lane_id().wrapping_sub(1 << step));
        if lane_id() >= 1 << step {
            value += lower;
        }
    }
    value
}

/// The sum of `value` over the whole warp.
pub fn sum(value: u32) -> u32 {
    (0..5).fold(value, |sum, step| sum + shuffle_xor(sum, 1 << step))
}
