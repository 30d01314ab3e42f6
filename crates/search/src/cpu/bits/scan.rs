//! Offering many rows of bits to many queries.

use std::ops::Range;

use super::{counting, distance, distances, words};
use crate::MatrixView;
use crate::cpu::{Buffers, Seeker};

/// The rows whose words lie side by side in a tile, and so share vector registers.
const GROUP: usize = 16;

/// The words of a tile, which should stay in the first-level cache.
const TILE_WORDS: usize = 2 << 10;

/// With fewer queries than this, laying out a tile costs more than it saves.
const FEWEST_FOR_TILES: usize = 6;

/// One thread's buffers for scans of bits.
#[derive(Default)]
pub(crate) struct BitScanner {
    queries: Vec<u64>,
    /// By group of rows, word and row.
    tile: Vec<[u64; GROUP]>,
}

impl Buffers for BitScanner {}

impl BitScanner {
    /// Offers `some` of the host `rows` to each seeker, whose query is that row of `queries`. A row's tag is its number
    /// plus `first`.
    pub fn scan(
        &mut self,
        (seekers, queries): (&[Seeker<'_>], MatrixView<'_, u8>),
        (rows, some): (MatrixView<'_, u8>, Range<usize>),
        first: usize,
    ) {
        let (length, is_tiled) = (rows.columns().div_ceil(8), seekers.len() >= FEWEST_FOR_TILES);
        let tile_rows = (TILE_WORDS / length).max(1).next_multiple_of(GROUP);
        self.queries.clear();
        self.queries.extend((0..seekers.len()).flat_map(|query| words(queries.host_row(query))));
        for start in some.clone().step_by(tile_rows) {
            let tile = start..some.end.min(start + tile_rows);
            if is_tiled {
                self.load(rows, tile.clone(), length);
            }
            for (number, (seeker, query)) in seekers.iter().zip(self.queries.chunks_exact(length)).enumerate()
            {
                let mut best = seeker.best();
                // Returns the distance that a row must now be within.
                let mut offer = |row: usize, distance: u64| {
                    let tag = (first + row) as u64;
                    best.offer(seeker.key_of(tag, || distance as f64), tag);
                    best.bound() as u64
                };
                match is_tiled {
                    true => offer_groups(query, &self.tile, tile.clone(), &mut offer),
                    false => offer_rows(queries.host_row(number), rows, tile.clone(), &mut offer),
                }
            }
        }
    }

    fn load(&mut self, rows: MatrixView<'_, u8>, tile: Range<usize>, length: usize) {
        self.tile.resize(tile.len().div_ceil(GROUP) * length, [0; GROUP]);
        for (place, row) in tile.enumerate() {
            let mut group = self.tile[place / GROUP * length..].iter_mut();
            words(rows.host_row(row))
                .for_each(|word| group.next().into_iter().for_each(|to| to[place % GROUP] = word));
        }
    }
}

fn offer_rows(
    query: &[u8],
    rows: MatrixView<'_, u8>,
    tile: Range<usize>,
    offer: &mut dyn FnMut(usize, u64) -> u64,
) {
    let mut limit = u64::MAX;
    counting(
        #[inline(always)]
        || {
            for row in tile {
                let distance = distance(query, rows.host_row(row)).into();
                if distance <= limit {
                    limit = offer(row, distance);
                }
            }
        },
    );
}

fn offer_groups(
    query: &[u64],
    groups: &[[u64; GROUP]],
    tile: Range<usize>,
    offer: &mut dyn FnMut(usize, u64) -> u64,
) {
    let mut limit = u64::MAX;
    counting(
        #[inline(always)]
        || {
            for (group, start) in groups.chunks_exact(query.len()).zip(tile.clone().step_by(GROUP)) {
                let [distances] = distances(query.as_chunks().0, group);
                if distances.iter().fold(false, |any, &distance| any | (distance <= limit)) {
                    for (row, distance) in (start..tile.end).zip(distances) {
                        if distance <= limit {
                            limit = offer(row, distance);
                        }
                    }
                }
            }
        },
    );
}
