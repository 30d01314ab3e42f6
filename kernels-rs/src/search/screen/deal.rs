//! Which row is packed in which slot.
//!
//! A group with two of a query's neighbours is measured whole, and rows that are stored together are often alike. So a
//! segment of a matrix is cut into a stripe for each line of a tile, and each of its tiles takes one row of every stripe.

use super::TILE_ROWS;

/// The order of packed rows. In any aligned group of slots, the first has the lowest row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Deal {
    /// Zero if each row is in the slot of its own number.
    tiles: u32,
    /// Those of a segment, a power of two. The last may have fewer.
    segment_tiles: u32,
}

impl Deal {
    pub const IN_ORDER: Self = Self { tiles: 0, segment_tiles: 1 };

    /// All rows as one segment.
    pub fn of(rows: u32) -> Self {
        Self::in_segments(rows, 1 << 31)
    }

    pub fn in_segments(rows: u32, segment_tiles: u32) -> Self {
        Self { tiles: rows.div_ceil(TILE_ROWS), segment_tiles }
    }

    /// The row in a slot. It may be past the last.
    pub fn row(self, slot: u32) -> u32 {
        if self.tiles == 0 {
            return slot;
        }
        let tile = slot / TILE_ROWS;
        let first_tile = tile & !(self.segment_tiles - 1);
        let tiles = self.segment_tiles.min(self.tiles - first_tile);
        // Reversed bits spread a group of any size over the whole segment.
        let stripe = slot.reverse_bits() >> (u32::BITS - TILE_ROWS.ilog2());
        // Stripes start at odd places, or a matrix that repeats itself would have its copies in one group.
        let share = (stripe * stripe).wrapping_mul(0x9e37_79b9);
        let place = tile - first_tile + ((u64::from(share) * u64::from(tiles)) >> 32) as u32;
        first_tile * TILE_ROWS + stripe * tiles + place.min(place.wrapping_sub(tiles))
    }
}
