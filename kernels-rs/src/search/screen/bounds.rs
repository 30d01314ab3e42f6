//! Turns a thread's share of a tile's sums into entries.

use bytemuck::{Pod, Zeroable};

use super::tiles::Tiles;
use super::{Entry, TILE_ROWS, Terms};
use crate::simt::math::{mul_add, opaque};
use crate::simt::{Global, Shared, warp};

/// The bits of a bound that remain when it is numbered among a thread's 32.
pub const NUMBER_MASK: u32 = !31;

/// A query's part in a bound.
#[derive(Clone, Copy)]
pub struct Factors {
    of_sum: f32,
    slack: f32,
}

/// What tensor cores take packed vectors as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Halves,
    Bytes,
    Bits,
}

/// A kind of sum over a packed query and row.
pub trait Sum {
    /// Unless it is halves, sums are the bits of i32s.
    const OPERAND: Operand = Operand::Halves;

    /// The lower bound on their score, without the query's bias.
    fn bound(sum: f32, query: Factors, row: Terms) -> f32;
}

/// Products of unit vectors.
pub struct OfUnitRows;

impl Sum for OfUnitRows {
    fn bound(sum: f32, query: Factors, row: Terms) -> f32 {
        mul_add(mul_add(sum, query.of_sum, query.slack), row.norm, row.bias)
    }
}

/// Products of a unit vector with rows that are all scaled alike.
pub struct OfScaledRows;

impl Sum for OfScaledRows {
    fn bound(sum: f32, query: Factors, row: Terms) -> f32 {
        mul_add(sum, query.of_sum, mul_add(query.slack, row.norm, row.bias))
    }
}

/// L1 distances.
pub struct OfDistances;

impl Sum for OfDistances {
    fn bound(sum: f32, _: Factors, row: Terms) -> f32 {
        sum + row.bias
    }
}

/// What a thread knows of one of its queries.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Visitor {
    /// The negated factor of its products.
    pub factor: f32,
    /// Where its entries for the block's first tile go, in tiles; `u32::MAX` for no query.
    pub first_tile: u32,
}

/// A thread's share of half a tile: 32 consecutive rows for each of two queries.
pub struct Bounds<'a> {
    pub job: &'a Tiles,
    pub group: u32,
    pub visitors: [Visitor; 2],
    /// What a packed value of 1 stands for, in rows that are scaled alike.
    pub unit: f32,
    /// The tile's number in the block's work.
    pub tile: u32,
    /// As in [`Operands`](super::products::Operands).
    pub terms: Shared<[f32; 4]>,
    pub sums: &'a [f32; 64],
}

pub fn merged(a: Entry, b: Entry) -> Entry {
    Entry { least: a.least.min(b.least), second: a.second.min(b.second).min(a.least.max(b.least)) }
}

/// The least two of some bounds, which are numbered `step` apart.
pub fn least_two<const N: usize>(bounds: [f32; N], mask: u32, step: u32) -> Entry {
    let pair = |first: usize| {
        let [a, b] =
            [first, first + 1].map(|at| f32::from_bits(bounds[at].to_bits() & mask | (at as u32 * step)));
        Entry { least: a.min(b), second: a.max(b) }
    };
    (1..N / 2).fold(pair(0), |entry, index| merged(entry, pair(2 * index)))
}

impl Bounds<'_> {
    /// Where this thread's entries for each query go, if it has the query.
    fn places(&self, group: u32) -> [(bool, Global<Entry>); 2] {
        self.visitors.map(|Visitor { first_tile, .. }| {
            let tile = self
                .job
                .entries
                .offset(u64::from(first_tile.wrapping_add(self.tile)) * u64::from(TILE_ROWS / group));
            (first_tile != u32::MAX, tile.offset(opaque(warp::lane_id()) % 4 * 32 / group))
        })
    }

    /// Hidden from the compiler, which would else compute what the paths share before the branch, and spill it.
    fn factors(&self) -> [Factors; 2] {
        self.visitors.map(|visitor| {
            let factor = opaque(visitor.factor);
            Factors { of_sum: factor * self.unit, slack: factor * self.job.slack }
        })
    }

    /// The bounds of eight of the rows, for both queries.
    fn eight<S: Sum>(&self, eighth: usize, factors: [Factors; 2]) -> [[f32; 8]; 2] {
        let mut bounds = [[0.0; 8]; 2];
        for pair in 0..4 {
            let j = 4 * eighth + pair;
            let terms = self.terms.offset(warp::lane_id() % 4).load(4 * j as u32);
            for index in 0..4 {
                let (h, e) = (index / 2, index % 2);
                let terms = Terms { norm: terms[2 * e], bias: terms[2 * e + 1] };
                bounds[h][2 * pair + e] = S::bound(self.sums[4 * j + index], factors[h], terms);
            }
        }
        bounds
    }

    fn write_small<S: Sum, const GROUP: u32>(&self) {
        let (factors, places, mask) = (self.factors(), self.places(GROUP), self.job.number_mask);
        let write_eight = |eighth: usize| {
            warp::sync_warp();
            let bounds = self.eight::<S>(eighth, factors);
            for h in 0..2 {
                let (exists, place) = places[h];
                if exists && GROUP == 8 {
                    place.store(eighth as u32, least_two(bounds[h], mask, 1));
                } else if exists {
                    let entries = [0, 4]
                        .map(|first| least_two([0, 1, 2, 3].map(|row| bounds[h][first + row]), mask, 1));
                    place.cast().store(eighth as u32, entries);
                }
            }
        };
        crate::unrolled!(write_eight: 0 1 2 3);
    }

    /// The entries of all 32 rows, laid out as 4 × 8. The second least bound is in another line or another
    /// column than the least, so only the twelve minima need numbering and ranking.
    fn of_all<S: Sum>(&self) -> [Entry; 2] {
        let (factors, mask) = (self.factors(), self.job.number_mask);
        let (mut lines, mut columns) = ([[0.0; 4]; 2], [[0.0f32; 8]; 2]);
        let mut add_line = |line: usize| {
            let bounds = self.eight::<S>(line, factors);
            for h in 0..2 {
                let [a, b, c, d] = [0, 2, 4, 6].map(|at| bounds[h][at].min(bounds[h][at + 1]));
                lines[h][line] = a.min(b).min(c.min(d));
                for at in 0..8 {
                    columns[h][at] =
                        if line == 0 { bounds[h][at] } else { columns[h][at].min(bounds[h][at]) };
                }
            }
        };
        crate::unrolled!(add_line: 0 1 2 3);
        [0, 1].map(|h| {
            let (line, column) = (least_two(lines[h], mask, 8), least_two(columns[h], mask, 1));
            let least = f32::from_bits(line.least.to_bits() | column.least.to_bits());
            Entry { least, second: line.second.min(column.second) }
        })
    }

    /// Writes the entries.
    pub fn write<S: Sum>(&self) {
        match self.group {
            4 => return self.write_small::<S, 4>(),
            8 => return self.write_small::<S, 8>(),
            _ => {}
        }
        let (mut entries, within) = (self.of_all::<S>(), warp::lane_id() % 4);
        let mut places = self.places(32);
        if self.group == TILE_ROWS {
            places = self.places(TILE_ROWS).map(|(exists, place)| (exists && within == 0, place));
            for entry in &mut entries {
                entry.least = f32::from_bits(entry.least.to_bits() & !0x60 | within << 5);
                for lanes in [1, 2] {
                    let [least, second] =
                        [entry.least, entry.second].map(|bound| warp::shuffle_xor(bound, lanes));
                    *entry = merged(*entry, Entry { least, second });
                }
            }
        }
        for h in 0..2 {
            if let (true, place) = places[h] {
                place.store(0u32, entries[h]);
            }
        }
    }
}
