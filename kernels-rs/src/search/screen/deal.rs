//! Which row is packed in which slot.
//!
//! A group with two of a query's neighbours is measured whole, and rows that are stored together are often alike. So a
//! matrix is cut into a stripe for each line of a tile, and each tile takes one row of every stripe.

use super::TILE_ROWS;

/// The order of packed rows. In any aligned group of slots, the first has the lowest row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Deal {
    /// The rows of a stripe, or zero if each row is in the slot of its own number.
    tiles: u32,
}

impl Deal {
    pub const IN_ORDER: Self = Self { tiles: 0 };

    pub fn of(rows: u32) -> Self {
        Self { tiles: rows.div_ceil(TILE_ROWS) }
    }

    /// The row in a slot. It may be past the last.
    pub fn row(self, slot: u32) -> u32 {
        if self.tiles == 0 {
            return slot;
        }
        // Reversed bits spread a group of any size over the whole matrix.
        let stripe = slot.reverse_bits() >> (u32::BITS - TILE_ROWS.ilog2());
        // Stripes start at odd places, or a matrix that repeats itself would have its copies in one group.
        let share = (stripe * stripe).wrapping_mul(0x9e37_79b9);
        let place = slot / TILE_ROWS + ((u64::from(share) * u64::from(self.tiles)) >> 32) as u32;
        stripe * self.tiles + place.min(place.wrapping_sub(self.tiles))
    }
}
