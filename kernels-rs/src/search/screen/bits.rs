//! The screen for rows of bits, whose bounds are exact: a distance is |q| + |x| − 2 |q ∧ x|.
//!
//! A packed row is the row itself, two bytes in the place of each half. A bound is a whole number, which stands in the
//! bits of an f32 above those that number its row. Such floats are in the order of their numbers, so tiles convert
//! nothing, and no rounding blurs a tie.

use super::bounds::{Factors, Operand, Sum};
use super::bytes::halves;
use super::pack::Pack;
use super::{STEP_PIECES, TILE_ROWS, Terms, first_piece, packed_dim, steps};
use crate::search::bits::{ones, piece_of_row};
use crate::search::source::{Slice, Source};
use crate::simt::thread::{self, stepping};
use crate::simt::warp;

/// The lanes that pack a row.
pub const LANES: u32 = 8;

/// The bits of the bound 0. The bounds from −2¹⁹ to 2¹⁹ lie between 10¹⁴ and 10²⁰: far below `NEVER`, and so large
/// that adding a query's bias keeps their order.
const ZERO: i32 = 0x5c00_0000;

/// What a bound of 1 adds to those bits.
const ONE: i32 = TILE_ROWS as i32;

fn bound_of(number: i32) -> f32 {
    f32::from_bits((ZERO + number * ONE) as u32)
}

/// The whole number that a bound stands for, whichever row it numbers.
pub fn value_of(bound: f32) -> f32 {
    ((bound.to_bits() as i32 - ZERO) >> ONE.ilog2()) as f32
}

/// What is above the bounds up to `value`, for every row. NaN stands for no limit.
pub fn ceiling_of(value: f32) -> f32 {
    const MOST: f32 = (1 << 20) as f32;
    bound_of(if value < MOST { value.max(-MOST) } else { MOST } as i32 + 1)
}

/// Counts of the bits that a query and a row have in common.
pub struct OfBits;

impl Sum for OfBits {
    const OPERAND: Operand = Operand::Bits;

    fn bound(sum: f32, _: Factors, row: Terms) -> f32 {
        f32::from_bits(row.bias.to_bits() - 2 * ONE as u32 * sum.to_bits())
    }
}

/// [`LANES`] threads for each row. An absent one has no bits set, so its bounds stay `NEVER`.
pub fn pack(job: &Pack<Slice>) {
    let (slot, member) = ((thread::index() / u64::from(LANES)) as u32, warp::lane_id() % LANES);
    let (row, dim) = (job.row_in(slot), job.source.format().dim);
    let (bytes, width) = (if row.is_present() { dim } else { 0 }, halves(dim));
    let (to, mut count) = (job.halves.cast().offset(first_piece(slot, steps(width))), 0);
    for number in stepping(member, packed_dim(width) / 8, LANES) {
        let piece = piece_of_row(row.values, bytes, number);
        to.store(number / 8 * STEP_PIECES + number % 8, piece);
        count += ones(piece);
    }
    let count = warp::group_sum(count as f32, LANES);
    if member == 0 {
        let bias = if job.are_queries { count } else { bound_of(count as i32) };
        job.terms.store(slot, if row.is_present() { Terms { norm: 0.0, bias } } else { Terms::ABSENT });
    }
}
