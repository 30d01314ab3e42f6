//! Where walks start: the entries that are nearest to each query, by their 8-bit codes on tensor cores.
//!
//! The entries fall into 64 classes, and only the best of each competes. For a few starts that loses next to nothing.

use super::scorer::{Piece, encode_query, query_divisor, square_weight};
use super::task::Task;
use crate::search::key::{NO_KEY, NOWHERE};
use crate::simt::math::{dot_bytes, mul_add, ordered_bits};
use crate::simt::thread::{block_idx_x, stepping, sync_threads, thread_idx_x};
use crate::simt::tiles::multiply_bytes;
use crate::simt::{Global, Shared, warp};

pub const THREADS: u32 = 256;

/// The most queries of a block, and those of a tile.
pub const QUERIES: u32 = 32;
pub const TILE_QUERIES: u32 = 8;

const WARPS: u32 = THREADS / warp::LANES;
const CLASSES: u32 = 8 * WARPS;

/// A product takes 16 entries and 8 queries. Four lanes share each, and have `DEPTH` pieces of an entry in flight each.
const TILES: usize = (QUERIES / TILE_QUERIES) as usize;
const DEPTH: usize = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Nearest {
    /// Its codes are signed.
    pub task: Task,
    pub queries: u32,
    /// The queries of a block: [`TILE_QUERIES`] or [`QUERIES`].
    pub each: u32,
    pub entries: u32,
    /// For each query, `starts` places among the entries, padded. One that is not finite gets none.
    pub places: Global<u32>,
    pub starts: u32,
}

/// The pieces from one query's codes to the next, at which two queries' loads meet different banks.
fn stride(words: u32) -> u32 {
    (words / 4).next_multiple_of(8) + 4
}

/// For codes of this many words.
pub fn shared_bytes(words: u32) -> u32 {
    QUERIES * (8 * CLASSES + 4 + 16 * stride(words))
}

/// A block's shared memory, with a part for each of its queries.
#[derive(Clone, Copy)]
struct Room {
    /// The key of each class's best entry: a thread has one for each of its queries.
    keys: Shared<u64>,
    /// That of x·x in a score, or NaN where there is nothing to search for.
    weights: Shared<f32>,
    codes: Shared<Piece>,
}

impl Nearest {
    fn encode(&self, room: Room, own: u32) {
        let (task, query) = (&self.task, block_idx_x() * self.each + own);
        let words = room.codes.offset(own * stride(task.grid.words)).cast::<u32>();
        let numbers = stepping(warp::lane_id(), task.grid.words, warp::LANES);
        let values = task.queries.row(query.min(self.queries - 1));
        let largest = encode_query(task, values, numbers, |number, word| words.store(number, word));
        if warp::lane_id() == 0 {
            let weight = square_weight(task.metric, query_divisor(task.metric, largest));
            room.weights.store(own, if largest.is_finite() { weight } else { f32::NAN });
        }
    }

    /// The products of two entries with two queries of each tile, and the entries' squares.
    fn products(&self, room: Room, places: [u32; 2]) -> ([[i32; 4]; TILES], [f32; 2]) {
        let (task, pieces, stride) = (&self.task, self.task.grid.words / 4, stride(self.task.grid.words));
        let rows = places.map(|place| task.codes_of(task.entries.read(place)).cast::<Piece>());
        let (mut sums, mut squares) = ([[0; 4]; TILES], [0; 2]);
        for first in stepping(0, pieces, 4 * DEPTH as u32) {
            let piece = |depth: usize| first + 4 * depth as u32 + warp::lane_id() % 4;
            let loaded: [[Piece; 2]; DEPTH] = core::array::from_fn(|depth| match piece(depth) {
                piece if piece < pieces => rows.map(|row| row.read(piece)),
                _ => [[0; 4]; 2],
            });
            for depth in 0..DEPTH {
                if first + 4 * (depth as u32) < pieces {
                    let [a, b] = loaded[depth];
                    for part in 0..4 {
                        squares = [
                            dot_bytes(a[part], a[part], squares[0]),
                            dot_bytes(b[part], b[part], squares[1]),
                        ];
                    }
                    for tile in 0..TILES {
                        // The tiles that a block lacks repeat its first.
                        let own = (TILE_QUERIES * tile as u32 + warp::lane_id() / 4) & (self.each - 1);
                        let query = room.codes.load(own * stride + piece(depth).min(pieces - 1));
                        sums[tile] =
                            multiply_bytes([a[0], b[0], a[1], b[1]], [query[0], query[1]], sums[tile]);
                        sums[tile] =
                            multiply_bytes([a[2], b[2], a[3], b[3]], [query[2], query[3]], sums[tile]);
                    }
                }
            }
        }
        (sums, warp::group_sums(squares.map(|sum| sum as f32), 4))
    }

    fn scan(&self, room: Room) {
        let team = warp::lane_id() / 4;
        let own = |index: usize| (8 * (index / 2) + index % 2) as u32 + 2 * (warp::lane_id() % 4);
        let keys = room.keys.offset(thread_idx_x());
        (0..2 * TILES as u32).for_each(|index| keys.store(index * THREADS, NO_KEY));
        for first in stepping(16 * warp::warp_id(), self.entries, 16 * WARPS) {
            let places = [first + team, first + team + 8];
            let (sums, squares) = self.products(room, places.map(|place| place.min(self.entries - 1)));
            for index in 0..2 * TILES {
                let weight = room.weights.load(own(index) & (self.each - 1));
                let [a, b] = [0, 1].map(|side| {
                    mul_add(squares[side], weight, (-2 * sums[index / 2][2 * side + index % 2]) as f32)
                });
                let (score, place) =
                    if b < a && places[1] < self.entries { (b, places[1]) } else { (a, places[0]) };
                let key = u64::from(ordered_bits(score)) << 32 | u64::from(place);
                if place < self.entries && !score.is_nan() && key < keys.load(index as u32 * THREADS) {
                    keys.store(index as u32 * THREADS, key);
                }
            }
        }
    }

    fn write(&self, room: Room, own: u32) {
        let query = block_idx_x() * self.each + own;
        let of_query = room.keys.offset((own / 8 * 2 + own % 2) * THREADS + own % 8 / 2);
        let [a, b] = [0, warp::LANES].map(|first| of_query.load(4 * (first + warp::lane_id())));
        let mut keys = [a.min(b), a.max(b)];
        for rank in stepping(0, self.starts, 1) {
            let (score, place) = ((keys[0] >> 32) as u32, keys[0] as u32);
            let is_best = score == warp::reduce_min(score);
            let chosen = warp::reduce_min(if is_best { place } else { NOWHERE });
            if place == chosen {
                keys = [keys[1], NO_KEY];
            }
            if warp::lane_id() == 0 && query < self.queries {
                self.places.store(u64::from(query) * u64::from(self.starts) + u64::from(rank), chosen);
            }
        }
    }
}

/// A block of [`THREADS`] for `each` queries.
pub fn nearest(job: &Nearest) {
    let keys = Shared::<u64>::base();
    let weights = keys.offset(QUERIES * CLASSES).cast::<f32>();
    let room = Room { keys, weights, codes: weights.offset(QUERIES).cast() };
    stepping(warp::warp_id(), job.each, WARPS).for_each(|own| job.encode(room, own));
    sync_threads();
    job.scan(room);
    sync_threads();
    stepping(warp::warp_id(), job.each, WARPS).for_each(|own| job.write(room, own));
}
