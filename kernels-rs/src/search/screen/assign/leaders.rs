//! The least two of the bounds that a thread sees for a query, for less than two minima each.
//!
//! The bounds form lines of `COLUMNS`, and the second least is in another line or another column than the least.
//! They are compared as integers, of which one instruction takes three. A negative bound then leads, but out of order.

use crate::search::screen::Entry;
use crate::search::screen::nearest::Lead;
use crate::simt::math::opaque;
use crate::simt::warp;

/// A thread's bounds for a query in each tile.
const TILE_BOUNDS: usize = 16;

const INFINITY: i32 = f32::INFINITY.to_bits() as i32;

#[derive(Clone, Copy)]
struct LeastTwo {
    least: i32,
    second: i32,
    /// The number of the least.
    at: u32,
}

impl LeastTwo {
    const NONE: Self = Self { least: INFINITY, second: INFINITY, at: 0 };

    fn add(&mut self, bound: i32, at: u32) {
        self.second = self.second.min(self.least.max(bound));
        self.at = if bound < self.least { at } else { self.at };
        self.least = self.least.min(bound);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Leaders<const COLUMNS: usize> {
    lines: LeastTwo,
    columns: [i32; COLUMNS],
}

impl<const COLUMNS: usize> Leaders<COLUMNS> {
    pub const NONE: Self = Self { lines: LeastTwo::NONE, columns: [INFINITY; COLUMNS] };

    /// Takes the sums for the first or second of a thread's queries.
    pub fn add(&mut self, tile: u32, sums: &[f32; 32], half: usize) {
        let bound = |at: usize| sums[at / 2 * 4 + 2 * half + at % 2].to_bits() as i32;
        for line in 0..TILE_BOUNDS / COLUMNS {
            let first = line * COLUMNS;
            let least = (1..COLUMNS).fold(bound(first), |least, column| least.min(bound(first + column)));
            self.lines.add(least, tile * TILE_BOUNDS as u32 + first as u32);
        }
        // Hiding each pair keeps the compiler from splitting a minimum of three.
        for at in 0..TILE_BOUNDS / 2 {
            let (column, first) = (at % COLUMNS, at / COLUMNS * 2 * COLUMNS + at % COLUMNS);
            self.columns[column] = self.columns[column].min(opaque(bound(first).min(bound(first + COLUMNS))));
        }
    }

    pub fn lead(&self) -> Lead {
        let mut columns = LeastTwo::NONE;
        for column in 0..COLUMNS {
            columns.add(self.columns[column], column as u32);
        }
        let [least, second] =
            [columns.least, columns.second.min(self.lines.second)].map(|bits| f32::from_bits(bits as u32));
        let at = self.lines.at + columns.at;
        Lead { entry: Entry { least, second }, row: at / 2 * 8 + warp::lane_id() % 4 * 2 + at % 2 }
    }
}
