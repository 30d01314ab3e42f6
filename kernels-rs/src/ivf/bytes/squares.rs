//! The squared lengths of a warp's rows, summed from their bytes.

use super::rows::Rows;
use super::{ROUNDER, Screen};
use crate::quant::bytes::Codes;
use crate::search::distance::Metric;
use crate::search::rows::{Format, Plain, Quad};
use crate::search::screen::products::Piece;
use crate::simt::math::{dot_bytes, mul_add};
use crate::simt::warp;

/// A lane's share for each of its rows.
#[derive(Clone, Copy, Default)]
pub struct Squares {
    /// Of the point before scaling and, under cosine, of the whole row.
    own: Quad,
    whole: Quad,
    /// In their place where every step is 1: the sums of the bytes' squares, of the bytes, and their number.
    of_bytes: [i32; 4],
    bytes: [i32; 4],
    count: i32,
}

impl Squares {
    #[inline(always)]
    pub fn add<C: Codes>(&mut self, job: &Screen<C>, rows: &Rows, step: u32, pieces: &[Piece; 4]) {
        let (grid, first) = (job.grid, Rows::column(step));
        if C::ESTIMATES {
            return self.add_even(grid.dim.saturating_sub(first).min(16), pieces);
        }
        let mut add = |quad: usize| {
            let column = first + 4 * quad as u32;
            let steps: Quad = grid.steps.cast().read(column / 4);
            // A product picks a byte and adds it to a float's bits, which is quicker than converting it.
            let value = |word: u32, part: usize| {
                let float = f32::from_bits(dot_bytes(word, 1 << (8 * part), ROUNDER.to_bits() as i32) as u32);
                mul_add(float, steps[part], -ROUNDER * steps[part])
            };
            let values = pieces.map(|piece| [0, 1, 2, 3].map(|part| value(piece[quad], part)));
            for (row, part) in (0..16).map(|at| (at % 4, at / 4)) {
                self.own[row] = mul_add(values[row][part], values[row][part], self.own[row]);
            }
            if job.metric == Metric::Cosine && column < grid.dim {
                let centroid = job.centroids.offset(u64::from(rows.list) * u64::from(grid.dim)).cast();
                let (centre, middles): (_, Quad) =
                    (Plain::floats(grid.dim).quad(centroid, column), grid.middles.cast().read(column / 4));
                for (row, part) in (0..16).map(|at| (at % 4, at / 4)) {
                    let value = mul_add(values[row][part], grid.scale, centre[part] + middles[part]);
                    self.whole[row] = mul_add(value, value, self.whole[row]);
                }
            }
        };
        crate::unrolled!(add: 0 1 2 3);
    }

    /// Of each piece, the first `count` bytes.
    fn add_even(&mut self, count: u32, pieces: &[Piece; 4]) {
        let masks =
            [0, 4, 8, 12].map(|first| ((1u64 << (8 * count.saturating_sub(first).min(4))) - 1) as u32);
        for (row, quad) in (0..16).map(|at| (at % 4, at / 4)) {
            let word = pieces[row][quad] & masks[quad];
            self.of_bytes[row] = dot_bytes(word, word, self.of_bytes[row]);
            self.bytes[row] = dot_bytes(word, 0x0101_0101, self.bytes[row]);
        }
        self.count += count as i32;
    }

    /// Both kinds, over the four lanes of each row.
    pub fn totals<C: Codes>(self, job: &Screen<C>) -> [Quad; 2] {
        // Twice a value is a whole number.
        let shift = (2.0 * job.grid.shift) as i32;
        let even =
            |row: usize| 4 * (self.of_bytes[row] + shift * self.bytes[row]) + shift * shift * self.count;
        let own = if C::ESTIMATES { [0, 1, 2, 3].map(|row| 0.25 * even(row) as f32) } else { self.own };
        let has_whole = job.metric == Metric::Cosine && !C::ESTIMATES;
        [warp::group_sums(own, 4), if has_whole { warp::group_sums(self.whole, 4) } else { self.whole }]
    }
}
