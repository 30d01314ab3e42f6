//! Arithmetic that `core` lacks, or that must be one instruction.

pub use super::raw::{
    add_gaps_f16_pair, byte_gaps, dot_bytes, finite_f16_pair, inverse_sqrt, mul_add, narrow_f16_pair, sqrt,
    sqrt_f64, widen_f16,
};

/// Within 2²² of this, an f32's low bits count in ones. Adding it rounds and converts sooner than the instructions for that.
pub const ROUNDER: f32 = (3 << 22) as f32;

pub fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// The greatest power of two up to a positive, normal number.
pub fn power_of_two_within(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & f32::INFINITY.to_bits())
}

/// One over a power of two.
pub fn reciprocal(scale: f32) -> f32 {
    f32::from_bits(2 * 1f32.to_bits() - scale.to_bits())
}

/// Maps floats to integers of the same order, with both zeros equal.
pub fn ordered_bits(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    bits ^ ((bits as i32 >> 31) as u32 | 1 << 31)
}

/// The inverse of [`ordered_bits`].
pub fn from_ordered_bits(bits: u32) -> f32 {
    f32::from_bits(bits ^ ((!bits as i32 >> 31) as u32 | 1 << 31))
}

/// The value, of which the compiler then knows nothing.
pub fn opaque<T: bytemuck::Pod>(value: T) -> T {
    let mut bits = bytemuck::cast(value);
    super::raw::pin(&mut bits);
    bytemuck::cast(bits)
}
