//! Turns a thread's share of a tile's sums into entries.

use bytemuck::Pod;

use super::products::{Operands, Product, Sums};
use super::tiles::Tiles;
use super::{Entry, TILE_ROWS};
use crate::simt::math::{mul_add, opaque};
use crate::simt::{Shared, warp};

/// The bits of a bound that remain when it is numbered among a thread's 32.
pub const NUMBER_MASK: u32 = !31;

/// What a thread knows of its four queries.
pub struct Bounds {
    /// The negated factor of each query's products.
    pub factors: [f32; 4],
    /// Where each query's entries for the block's first tile go, in tiles; `u32::MAX` for no query.
    pub first_tiles: [u32; 4],
}

fn merged(a: Entry, b: Entry) -> Entry {
    Entry { least: a.least.min(b.least), second: a.second.min(b.second).min(a.least.max(b.least)) }
}

/// The least two of some bounds, which are numbered `step` apart.
fn least_two<const N: usize>(bounds: [f32; N], mask: u32, step: u32) -> Entry {
    let pair = |first: usize| {
        let [a, b] =
            [first, first + 1].map(|at| f32::from_bits(bounds[at].to_bits() & mask | (at as u32 * step)));
        Entry { least: a.min(b), second: a.max(b) }
    };
    (1..N / 2).fold(pair(0), |entry, index| merged(entry, pair(2 * index)))
}

impl Bounds {
    fn store<T: Pod>(&self, job: &Tiles, slot: usize, tile: u32, index: u32, value: T) {
        if self.first_tiles[slot] != u32::MAX {
            let per_tile = TILE_ROWS >> job.group.trailing_zeros();
            let first = u64::from(self.first_tiles[slot] + tile) * u64::from(per_tile);
            job.entries.offset(first).cast().store(index, value);
        }
    }

    /// Hidden from the compiler, which would else compute what the paths share before the branch, and spill it.
    fn factors_and_slack<const HALF: usize>(&self, job: &Tiles) -> ([f32; 2], [f32; 2]) {
        let factors = [0, 1].map(|h| opaque(self.factors[2 * HALF + h]));
        (factors, factors.map(|factor| factor * job.slack))
    }

    /// The bounds of eight of this thread's rows, for both queries in one half of the tile.
    fn eight<P: Product>(
        sums: &[f32; 64],
        terms: Shared<[f32; 4]>,
        eighth: usize,
        scaled: impl Fn(usize, f32) -> f32,
    ) -> [[f32; 8]; 2] {
        let mut bounds = [[0.0; 8]; 2];
        for pair in 0..4 {
            let j = 4 * eighth + pair;
            let terms = terms.load(4 * j as u32);
            for index in 0..4 {
                let (h, e) = (index / 2, index % 2);
                let (sum, norm, bias) = (sums[4 * j + index], terms[2 * e], terms[2 * e + 1]);
                bounds[h][2 * pair + e] =
                    if P::IS_DOT { mul_add(scaled(h, sum), norm, bias) } else { sum + bias };
            }
        }
        bounds
    }

    fn write_small<P: Product, const HALF: usize, const GROUP: u32>(
        &self,
        job: &Tiles,
        tile: u32,
        terms: Shared<[f32; 4]>,
        sums: &Sums,
    ) {
        let (factors, slack) = self.factors_and_slack::<HALF>(job);
        let scaled = |h: usize, sum: f32| mul_add(sum, factors[h], slack[h]);
        let write_eight = |eighth: usize| {
            warp::sync_warp();
            let bounds = Self::eight::<P>(&sums[HALF], terms, eighth, scaled);
            for h in 0..2 {
                let index = warp::lane_id() % 4 * 4 + eighth as u32;
                if GROUP == 8 {
                    self.store(job, 2 * HALF + h, tile, index, least_two(bounds[h], job.number_mask, 1));
                } else {
                    let entries = [0, 4].map(|first| {
                        least_two([0, 1, 2, 3].map(|row| bounds[h][first + row]), job.number_mask, 1)
                    });
                    self.store(job, 2 * HALF + h, tile, index, entries);
                }
            }
        };
        crate::unrolled!(write_eight: 0 1 2 3);
    }

    /// The entries of this thread's 32 rows, laid out as 4 × 8. The second least bound is in another line or
    /// another column than the least, so only the twelve minima need numbering and ranking.
    fn of_all<P: Product, const HALF: usize>(
        &self,
        job: &Tiles,
        terms: Shared<[f32; 4]>,
        sums: &Sums,
    ) -> [Entry; 2] {
        let (factors, slack) = self.factors_and_slack::<HALF>(job);
        let scaled = |h: usize, sum: f32| mul_add(sum, factors[h], slack[h]);
        let (mut lines, mut columns) = ([[0.0; 4]; 2], [[0.0f32; 8]; 2]);
        let mut add_line = |line: usize| {
            let bounds = Self::eight::<P>(&sums[HALF], terms, line, scaled);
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
            let (line, column) =
                (least_two(lines[h], job.number_mask, 8), least_two(columns[h], job.number_mask, 1));
            let least = f32::from_bits(line.least.to_bits() | column.least.to_bits());
            Entry { least, second: line.second.min(column.second) }
        })
    }

    /// Writes the entries of one half of the tile's queries.
    pub fn write<P: Product, const HALF: usize>(
        &self,
        job: &Tiles,
        tile: u32,
        operands: Operands,
        sums: &Sums,
    ) {
        let within = warp::lane_id() % 4;
        let terms = operands.terms.offset(within);
        match job.group {
            4 => return self.write_small::<P, HALF, 4>(job, tile, terms, sums),
            8 => return self.write_small::<P, HALF, 8>(job, tile, terms, sums),
            _ => {}
        }
        let mut entries = self.of_all::<P, HALF>(job, terms, sums);
        if job.group == TILE_ROWS {
            for entry in &mut entries {
                entry.least = f32::from_bits(entry.least.to_bits() & !0x60 | within << 5);
                for lanes in [1, 2] {
                    let [least, second] =
                        [entry.least, entry.second].map(|bound| warp::shuffle_xor(bound, lanes));
                    *entry = merged(*entry, Entry { least, second });
                }
            }
        }
        if job.group == 32 || within == 0 {
            for h in 0..2 {
                self.store(job, 2 * HALF + h, tile, within, entries[h]);
            }
        }
    }
}
