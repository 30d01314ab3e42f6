//! The squared lengths of a warp's rows, summed from their bytes.

use super::Screen;
use super::rows::WarpRows;
use crate::quant::bytes::{ByteScale, Codes};
use crate::search::rows::{Format, Plain, Quad, Quads};
use crate::search::screen::products::Piece;
use crate::simt::math::{ROUNDER, dot_bytes, mul_add};
use crate::simt::thread::stepping;
use crate::simt::warp;

/// One quad of each piece from column `first`, times the steps.
#[inline(always)]
fn points(grid: ByteScale, first: u32, pieces: &[Piece; 4], quad: usize) -> Quads {
    let steps: Quad = grid.steps.cast().read(first / 4 + quad as u32);
    // A product picks a byte and adds it to a float's bits, which is quicker than converting it.
    let value = |word: u32, part: usize| {
        let float = f32::from_bits(dot_bytes(word, 1 << (8 * part), ROUNDER.to_bits() as i32) as u32);
        mul_add(float, steps[part], -ROUNDER * steps[part])
    };
    pieces.map(|piece| [0, 1, 2, 3].map(|part| value(piece[quad], part)))
}

#[inline(always)]
fn add_squares(sums: &mut Quad, values: Quads) {
    for (row, part) in (0..16).map(|at| (at % 4, at / 4)) {
        sums[row] = mul_add(values[row][part], values[row][part], sums[row]);
    }
}

/// A lane's share for each of its rows' points, before scaling.
#[derive(Clone, Copy, Default)]
pub struct Squares {
    own: Quad,
    /// In its place where every step is 1: the sums of each level times its mirror image, and their number.
    mirrored: [i32; 4],
    count: i32,
}

impl Squares {
    #[inline(always)]
    pub fn add<C: Codes>(&mut self, grid: ByteScale, step: u32, pieces: &[Piece; 4]) {
        let first = WarpRows::column(step);
        if C::ESTIMATES {
            return self.add_even(grid, grid.dim.saturating_sub(first).min(16), pieces);
        }
        let mut add = |quad: usize| add_squares(&mut self.own, points(grid, first, pieces, quad));
        crate::unrolled!(add: 0 1 2 3);
    }

    /// Of each piece, the first `count` bytes. With `l = −2 × shift`, `(y + shift)² = shift² − y (l − y)`, and `l` is all ones.
    fn add_even(&mut self, grid: ByteScale, count: u32, pieces: &[Piece; 4]) {
        let last = u32::from((-2.0 * grid.shift) as i32 as u8) * 0x0101_0101;
        let masks =
            [0, 4, 8, 12].map(|first| ((1u64 << (8 * count.saturating_sub(first).min(4))) - 1) as u32);
        for (row, quad) in (0..16).map(|at| (at % 4, at / 4)) {
            let word = pieces[row][quad];
            self.mirrored[row] = dot_bytes(word, (word ^ last) & masks[quad], self.mirrored[row]);
        }
        self.count += count as i32;
    }

    /// Over the four lanes of each row.
    pub fn totals<C: Codes>(self, grid: ByteScale) -> Quad {
        // Twice a value is a whole number.
        let shift = (2.0 * grid.shift) as i32;
        let even = |row: usize| shift * shift * self.count - 4 * self.mirrored[row];
        warp::group_sums(
            if C::ESTIMATES { [0, 1, 2, 3].map(|row| 0.25 * even(row) as f32) } else { self.own },
            4,
        )
    }
}

/// The same of the whole rows, with their list's centroid.
pub fn whole_squares<C: Codes>(job: &Screen<C>, rows: &WarpRows, list: u32) -> Quad {
    let (grid, mut sums) = (job.grid, [0.0; 4]);
    let centroid = job.centroids.offset(u64::from(list) * u64::from(grid.dim)).cast();
    for step in stepping(0, job.steps(), 1) {
        let (first, pieces) = (WarpRows::column(step), rows.pieces(job, step));
        let centre = Plain::floats(grid.dim).quads(centroid, first, 4);
        let mut add = |quad: usize| {
            let middles: Quad = grid.middles.cast().read(first / 4 + quad as u32);
            let whole = |point: Quad| {
                [0, 1, 2, 3].map(|part| mul_add(point[part], grid.scale, centre[quad][part] + middles[part]))
            };
            add_squares(&mut sums, points(grid, first, &pieces, quad).map(whole));
        };
        crate::unrolled!(add: 0 1 2 3);
    }
    warp::group_sums(sums, 4)
}
