//! The screen on signed bytes, which take half the room and time of halves and leave more rows in doubt.
//!
//! In units of its own step, a centred vector is `a = p + d`, with whole numbers `p` of up to 127 in size. The step is
//! chosen so that ‖a‖ is at most `longest` and ‖d‖ at most `roughest`, whatever the vector. With `b = q + e`,
//! a·b = p·q + p·e + d·b, so one [`slack`] serves every pair, and a step takes the place of a norm in [`Terms`].

use super::bounds::{Factors, OfUnitRows, Operand, Sum};
use super::pack::Pack;
use super::unit::Sums;
use super::{ENTRY_ERROR, STEP_PIECES, Terms, first_piece, packed_dim, steps};
use crate::search::rows::{Format, Quad};
use crate::search::source::Source;
use crate::simt::math::{ROUNDER, mul_add, sqrt};
use crate::simt::thread::stepping;
use crate::simt::warp;

/// A vector that rounds too roughly tries a step this much longer, this many times.
const LONGER: f32 = 1.031;
const TRIES: u32 = 8;

/// More than the relative error of a length, in any dimension.
const ROUNDED_UP: f32 = 1.001;

/// The halves whose room a row of this many bytes takes.
pub fn halves(dim: u32) -> u32 {
    dim.div_ceil(2)
}

/// The length of a vector whose largest value is three times the usual. The cap keeps every product below 2²².
fn longest(dim: u32) -> f32 {
    (42.0 * sqrt(dim as f32)).min(1900.0)
}

/// Three standard deviations more than the length of errors that are spread evenly.
fn roughest(dim: u32) -> f32 {
    sqrt(dim as f32 / 12.0) + 0.4
}

/// What tiles add to a sum as [`OfBytes`] reads it, so that it is above the product of the vectors.
pub fn slack(dim: u32) -> f32 {
    let (length, error) = (ROUNDED_UP * longest(dim), ROUNDED_UP * roughest(dim));
    // As for halves, and two roundings at the size of `ROUNDER`.
    let of_floats =
        (length + error) * (length + error) * (3.0 * ENTRY_ERROR + dim as f32 / (1 << 25) as f32) + 2.0;
    (2.0 * length + error) * error + of_floats - ROUNDER
}

/// Products of bytes.
pub struct OfBytes;

impl Sum for OfBytes {
    const OPERAND: Operand = Operand::Bytes;

    fn bound(sum: f32, query: Factors, row: Terms) -> f32 {
        OfUnitRows::bound(f32::from_bits(sum.to_bits().wrapping_add(ROUNDER.to_bits())), query, row)
    }
}

/// Four values as bytes. Adds the squares of their errors, in steps.
fn round(values: Quad, per_step: f32, errors: &mut f32) -> u32 {
    let mut word = 0;
    for part in 0..4 {
        let whole = mul_add(values[part], per_step, ROUNDER);
        let error = mul_add(values[part], per_step, ROUNDER - whole);
        *errors = mul_add(error, error, *errors);
        word |= (whole.to_bits() & 0xff) << (8 * part);
    }
    word
}

impl<S: Source> Pack<S> {
    /// One team writes the row that it has kept, and returns its step. That is zero if the row cannot be bounded.
    pub(super) fn write_bytes(&self, sums: Sums, slot: u32) -> f32 {
        let (dim, lanes) = (self.source.format().dim(), self.lanes);
        let (own, width) = (4 * (warp::lane_id() & (lanes - 1)), 2 * packed_dim(halves(dim)));
        let turns = || stepping(0, width, 16 * lanes).map(|first| first + own).zip(0..);
        let mut largest = 0.0f32;
        for (_, turn) in turns() {
            let values = self.kept(turn);
            largest = (0..16).fold(largest, |largest, index| largest.max(values[index / 4][index % 4].abs()));
        }
        largest = warp::group_max(largest, lanes);

        let (words, is_trusted) = (
            self.halves.cast::<u32>().offset(4 * first_piece(slot, steps(halves(dim)))),
            sums.to_unit() > 0.0,
        );
        let (mut per_step, mut tries) = ((127.0 / largest).min(longest(dim) * sums.to_unit()), 1);
        loop {
            let mut errors = 0.0;
            for (first, turn) in turns() {
                let values = self.kept(turn);
                for quad in 0..4 {
                    let (column, word) =
                        (first + 4 * lanes * quad as u32, round(values[quad], per_step, &mut errors));
                    if column < width {
                        words.store(
                            column / 128 * 4 * STEP_PIECES + column % 128 / 4,
                            if is_trusted { word } else { 0 },
                        );
                    }
                }
            }
            let is_rough = sqrt(warp::group_sum(errors, lanes)) > roughest(dim) && is_trusted;
            if warp::ballot(is_rough) == 0 || tries == TRIES {
                return if is_trusted && !is_rough { 1.0 / per_step } else { 0.0 };
            }
            (per_step, tries) = (if is_rough { per_step * (1.0 / LONGER) } else { per_step }, tries + 1);
        }
    }
}
