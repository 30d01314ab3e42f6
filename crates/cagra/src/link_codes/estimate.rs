//! Estimating the scores of a row's neighbours.

use bytemuck::Zeroable;
use warpnear_kernels::cagra::doubt::Blur;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa, LARGEST_ENTRY, SliceTables};
use warpnear_search::internal::cpu::simd::rounded;

use super::{Block, LinkCodes};
use crate::codes::CodedQuery;

/// The entry that stands for zero.
const MIDDLE: f32 = (LARGEST_ENTRY / 2) as f32;

/// The squared cosine between normal values and their signs.
const SIGN_FIT: f32 = std::f32::consts::FRAC_2_PI;

/// For each bit of a nibble, its sign in each of the 16.
const SIGNS: [[f32; 16]; 4] = {
    let (mut signs, mut at) = ([[0.0; 16]; 4], 0);
    while at < 64 {
        signs[at / 16][at % 16] = if (at % 16) >> (at / 16) & 1 == 1 { 1.0 } else { -1.0 };
        at += 1;
    }
    signs
};

/// A query as link codes are scored against it.
#[derive(Default)]
pub(crate) struct Estimator {
    tables: Vec<SliceTables>,
    /// What one step of an entry is worth, and the sum of entries that stands for zero.
    step: f32,
    zero: f32,
    /// The variance of ⟨y, q − wc⟩ for each unit of ‖q − wc‖², and what the tables' rounding adds.
    spread: f32,
    rounding: f32,
    square_weight: f32,
    query_squares: f32,
    floats: Vec<f32>,
}

impl Estimator {
    #[inline(always)]
    pub fn load(&mut self, LinkCodes { rotation, .. }: &LinkCodes, query: &CodedQuery, blur: Blur) {
        let nibbles = rotation.turn(&query.wide, &mut self.floats).as_chunks::<4>().0;
        // Magnitudes have the order of their bits, whose maximum is vectorised.
        let reaches =
            nibbles.iter().map(|[a, b, c, d]| ((a.abs() + b.abs()) + (c.abs() + d.abs())).to_bits());
        self.step = f32::from_bits(reaches.fold(1f32.to_bits(), u32::max)) / MIDDLE;
        self.tables.resize(nibbles.len() / 8, SliceTables::zeroed());
        let to_steps = self.step.recip();
        for (nibbles, tables) in nibbles.as_chunks::<8>().0.iter().zip(&mut self.tables) {
            for (number, values) in nibbles.iter().enumerate() {
                let mut sums = [MIDDLE; 16];
                for (value, signs) in values.iter().zip(&SIGNS) {
                    sums.iter_mut().zip(signs).for_each(|(sum, sign)| *sum += sign * (value * to_steps));
                }
                tables.of(number).iter_mut().zip(sums).for_each(|(entry, sum)| *entry = rounded(sum) as u8);
            }
        }
        let (nibbles, share) = ((rotation.bits / 4) as f32, rotation.bits as f32 / rotation.dim as f32);
        (self.zero, self.rounding) = (nibbles * MIDDLE, nibbles * self.step * self.step / 12.0);
        self.spread = share * (1.0 - SIGN_FIT * share);
        (self.square_weight, self.query_squares) = (blur.square_weight, blur.query_squares);
    }

    /// For each link from a point with this `score`, its estimate less a `margin`, which follows from the standard deviation
    /// of its error. A free slot gets +∞.
    #[inline(always)]
    pub fn floors(
        &self,
        isa: Isa,
        block: Block<'_>,
        score: f32,
        margin: impl Fn(f32) -> f32,
    ) -> [f32; BLOCK_ROWS] {
        let (head, sums) = (block.head(), isa.look_up(&self.tables, block.signs()));
        let squares = (score * self.square_weight + self.query_squares).max(0.0);
        let deviation = 2.0 * (self.spread * squares + self.rounding).sqrt();
        let mut floors = [0.0; BLOCK_ROWS];
        for lane in 0..BLOCK_ROWS {
            let scale = f32::from_bits(u32::from(head.scales[lane]) << 16);
            let product = (f32::from(sums[lane]) - self.zero) * (2.0 * self.step);
            let estimate = score + self.square_weight * head.offsets[lane] - scale * product;
            let floor = estimate - margin(scale * deviation);
            floors[lane] = if head.links[lane] == NOWHERE { f32::INFINITY } else { floor };
        }
        floors
    }
}
