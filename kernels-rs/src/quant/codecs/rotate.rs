//! Multiplies rows by a square matrix in f32, summing in the order of the columns.

use super::source::store_quad;
use crate::search::rows::{Format, Quad, Quads, Rows};
use crate::simt::math::mul_add;
use crate::simt::{Global, Shared, thread};

/// A block has a thread for each row of its tile of the product, and each thread sums 8 × 8 values.
pub const TILE_ROWS: u32 = 128;
pub const TILE_COLUMNS: u32 = 64;
/// The terms of each sum that shared memory holds at a time.
const DEPTH: u32 = 16;
pub const SHARED_BYTES: u32 = 4 * DEPTH * (TILE_ROWS + TILE_COLUMNS);

#[repr(C)]
pub struct Rotate {
    pub rows: Rows,
    pub count: u32,
    /// Its rows are padded to whole tiles.
    pub factor: Global<Quad>,
    pub product: Global<f32>,
}

pub fn rotate(job: &Rotate) {
    let (dim, me) = (job.rows.format.dim, thread::thread_idx_x());
    let column_tiles = dim.div_ceil(TILE_COLUMNS);
    let first_column = thread::block_idx_x() % column_tiles * TILE_COLUMNS;
    let first_row = thread::block_idx_x() / column_tiles * TILE_ROWS;
    let row = job.rows.row((first_row + me).min(job.count - 1));
    let fetch = |first: u32| -> (Quads, [Quad; 2]) {
        let factors = [first + me / 16, first + me / 16 + 8].map(|term| {
            let start = (term * column_tiles * TILE_COLUMNS + first_column) / 4;
            if term < dim { job.factor.read(start + me % 16) } else { [0.0; 4] }
        });
        (job.rows.format.quads(row, first, 4), factors)
    };

    // Both tiles are stored term by term.
    let left = Shared::<f32>::base();
    let right = left.offset(DEPTH * TILE_ROWS).cast::<Quad>();
    let mut sums = [[[0.0; 4]; 2]; 8];
    for first in thread::stepping(0, dim + DEPTH, DEPTH) {
        // These terms arrive while the last ones are summed.
        let fetched = fetch(first);
        for four in thread::stepping(0, DEPTH.min(first), 4) {
            for term in 0..4 {
                let (left, right) =
                    (left.cast::<Quad>().offset((four + term) * 32), right.offset((four + term) * 16));
                let values = [left.load(me / 8), left.load(me / 8 + 16)];
                let factors = [right.load(me % 8), right.load(me % 8 + 8)];
                for index in 0..64 {
                    let (row, half, part) = (index / 8, index / 4 % 2, index % 4);
                    sums[row][half][part] =
                        mul_add(values[row / 4][row % 4], factors[half][part], sums[row][half][part]);
                }
            }
        }
        thread::sync_threads();
        for term in 0..DEPTH {
            left.store(term * TILE_ROWS + me, fetched.0[term as usize / 4][term as usize % 4]);
        }
        right.store(me, fetched.1[0]);
        right.store(me + TILE_ROWS, fetched.1[1]);
        thread::sync_threads();
    }
    for index in 0..16 {
        let (row, half) = (index / 2, index % 2);
        let to_row = first_row + row / 4 * 64 + me / 8 * 4 + row % 4;
        if to_row < job.count {
            let column = first_column + half * 32 + me % 8 * 4;
            store_quad(job.product, dim, to_row.into(), column, sums[row as usize][half as usize]);
        }
    }
}
