//! Turns stored rows into scaled halves and their terms. Each team of eight lanes has four lines of a tile.

use super::Fused;
use super::memory::{self, first_line, member, own_line};
use crate::search::distance::TEAM;
use crate::search::rows::{Format, Plain, Quad, Quads};
use crate::search::screen::Terms;
use crate::search::screen::products::piece_of_four;
use crate::search::screen::unit::Sums;
use crate::simt::math::{finite_f16_pair, mul_add, narrow_f16_pair};
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// Adds each value to the sum for its line.
fn add_up(sums: &mut Quad, values: &Quads, add: impl Fn(f32, f32) -> f32) {
    for index in 0..16 {
        let (line, part) = (index % 4, index / 4);
        sums[line] = add(values[line][part], sums[line]);
    }
}

/// From each member's sums for the four lines, the total for its own line.
fn own_total([a, b, c, d]: Quad) -> f32 {
    let fold = |low: f32, high: f32, bit: u32| {
        let (kept, given) = if member() & bit == 0 { (low, high) } else { (high, low) };
        kept + warp::shuffle_xor(given, bit)
    };
    let half = fold(fold(a, b, 1), fold(c, d, 1), 2);
    half + warp::shuffle_xor(half, 4)
}

/// The rows of one list.
pub struct ListRows<'a, F> {
    pub job: &'a Fused<F>,
    pub origin: Global<f32>,
    pub scale: f32,
}

impl<F: Format> ListRows<'_, F> {
    /// The quad at `column` of each line, and of the centre.
    #[inline(always)]
    fn load(&self, tile: u32, column: u32) -> (Quads, Quad) {
        let format = self.job.source.format;
        if column >= format.dim() {
            return Default::default();
        }
        let floats = |vector: Global<f32>| Plain::floats(format.dim()).quad(vector.cast(), column);
        let rows = memory::addresses(tile).offset(first_line()).cast::<[u64; 4]>().load(0u32);
        let centre = floats(self.job.centre);
        let origin =
            if F::MAY_BE_RESIDUAL && !self.origin.is_null() { floats(self.origin) } else { [0.0; 4] };
        let mut values = format.quad_of_each(rows.map(Global::at), column);
        if F::MAY_BE_RESIDUAL {
            (0..16).for_each(|index| values[index / 4][index % 4] += origin[index % 4]);
        }
        (values, centre)
    }

    /// Under cosine, a first pass over a tile finds what makes its rows unit vectors.
    pub fn normalise(&self, tile: u32) {
        let (mut squares, mut magnitudes) = ([0.0; 4], [0.0; 4]);
        for first in stepping(0, self.job.source.format.dim(), 4 * TEAM) {
            let (values, _) = self.load(tile, first + 4 * member());
            add_up(&mut squares, &values, |value, sum| mul_add(value, value, sum));
            add_up(&mut magnitudes, &values, |value, sum| sum + value.abs());
        }
        let (to_unit, sums) = Sums::of(own_total(squares), own_total(magnitudes), 0.0).normalised();
        warp::sync_warp();
        if member() < 4 {
            memory::row_scales().store(own_line(), to_unit * self.scale);
            memory::extra_biases().store(own_line(), sums.extra_bias);
        }
        warp::sync_warp();
    }

    /// Centres and scales a step's columns, adds to this thread's squares, and stores them as halves.
    pub fn pack(&self, tile: u32, step: u32, squares: &mut Quad) {
        for first in stepping(64 * step, (8 * self.job.tiles.pieces).min(64 * step + 64), 4 * TEAM) {
            let column = first + 4 * member();
            let (mut values, centre) = self.load(tile, column);
            let scales: Quad = memory::row_scales().offset(first_line()).cast().load(0u32);
            let shifts = centre.map(|middle| -self.scale * middle);
            for (line, part) in (0..16).map(|index| (index / 4, index % 4)) {
                values[line][part] = mul_add(values[line][part], scales[line], shifts[part]);
            }
            add_up(squares, &values, |value, sum| mul_add(value, value, sum));
            let places = piece_of_four(memory::rows(), first_line(), column % 64 / 8);
            for line in 0..4 {
                let [a, b, c, d] = values[line];
                // A row that overflows is always measured, but only if its products stay finite.
                let pairs = [narrow_f16_pair(a, b), narrow_f16_pair(c, d)].map(finite_f16_pair);
                places[line].cast().store(member() % 2, pairs);
            }
        }
    }

    /// Once every step of a tile is packed.
    pub fn write_terms(&self, tile: u32, squares: Quad) {
        let (metric, line) = (self.job.metric, own_line());
        // Stored rows are finite, whatever their squares come to.
        let sums = Sums::of(own_total(squares), 1.0, memory::extra_biases().load(line));
        let mut terms = sums.scaled_terms(self.scale, metric, 8 * self.job.tiles.pieces);
        let address = memory::addresses(tile).load(line);
        if F::ESTIMATES {
            terms = terms.corrected(self.job.source.format.correction(Global::at(address)));
        }
        let is_absent = address == self.job.centre.address();
        if member() < 4 {
            memory::terms(tile).store(line, if is_absent { Terms::ABSENT } else { terms });
        }
    }
}
