//! Sums over codes of four bits a number, which byte shuffles look up for 32 rows at a time.
//!
//! A shuffle gives only seven bits. So each entry is rounded to fourteen and looked up twice, which leaves so small an error that
//! hardly a row is decoded in vain.

use bytemuck::Zeroable;
use warpnear_core::internal::Spare;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa, LANES, LARGEST_ENTRY, SliceTables};
use warpnear_search::internal::cpu::simd::rounded;

use crate::sums::Table;

/// What one step of the coarse entries is in fine ones.
const BASE: u32 = LARGEST_ENTRY as u32 + 1;

/// The most slices whose sums fit 16 bits.
const MOST_SLICES: usize = 64;

/// A table's entries as whole numbers of steps above the least of their sixteen.
#[derive(Default)]
pub(crate) struct NibbleTables {
    coarse: Vec<SliceTables>,
    fine: Vec<SliceTables>,
    /// The sum of the least entries.
    base: f32,
    step: f32,
}

/// The least and the greatest of sixteen values.
#[inline(always)]
fn range(values: &[f32; 16]) -> [f32; 2] {
    let (mut low, mut high) = (*values, *values);
    for count in [8, 4, 2, 1] {
        for lane in 0..count {
            low[lane] = if low[lane + count] < low[lane] { low[lane + count] } else { low[lane] };
            high[lane] = if high[lane + count] > high[lane] { high[lane + count] } else { high[lane] };
        }
    }
    [low[0], high[0]]
}

/// Rounds a table that has sixteen values for each number of a code, and sets its error.
#[inline(always)]
pub(super) fn round(Table { values, nibbles, error, .. }: &mut Table) {
    let (parts, mut sizes) = (values.as_chunks_mut::<16>().0, [0.0f32; 16]);
    let (mut base, mut widest) = (0.0, f32::MIN_POSITIVE * (BASE * BASE) as f32);
    for entries in parts.iter_mut() {
        let [low, high] = range(entries);
        for lane in 0..16 {
            sizes[lane] += entries[lane].abs();
            entries[lane] -= low;
        }
        (base, widest) = (base + f64::from(low), if high - low > widest { high - low } else { widest });
    }
    let (step, size) = (widest / (BASE * BASE - 2) as f32, sizes.iter().sum::<f32>());
    // What is not finite makes every sum so, and rules nothing out.
    (nibbles.base, nibbles.step) = (if size.is_finite() { base as f32 } else { f32::NAN }, step);
    *error = 0.53 * f64::from(step) * parts.len() as f64 + f64::from(f32::EPSILON) * base.abs();
    for tables in [&mut nibbles.coarse, &mut nibbles.fine] {
        // What follows a code within its last word must count for nothing.
        tables.clear();
        tables.resize(parts.len().div_ceil(8), SliceTables::zeroed());
    }
    let to_steps = step.recip();
    for (part, entries) in parts.iter().enumerate() {
        let [mut coarse, mut fine] = [[0; 16]; 2];
        for lane in 0..16 {
            let steps = rounded(entries[lane] * to_steps);
            (coarse[lane], fine[lane]) = ((steps / BASE % BASE) as u8, (steps % BASE) as u8);
        }
        (*nibbles.coarse[part / 8].of(part % 8), *nibbles.fine[part / 8].of(part % 8)) = (coarse, fine);
    }
}

impl NibbleTables {
    pub(crate) fn clear(&mut self) {
        self.coarse.clear();
        self.fine.clear();
    }

    /// Appends the sum of each of some codes, which are `stride` bytes long.
    pub(super) fn look_up(&self, codes: &[u8], stride: usize, sums: &mut Vec<f32>) {
        let (mut words, mut spare) = (
            Spare::filled(Default::default(), 2 * stride.div_ceil(16)),
            Spare::with_capacity(LANES * (stride + 1)),
        );
        let (early, late) = words.split_at_mut(stride.div_ceil(16));
        let mut slices = Spare::filled(Zeroable::zeroed(), self.coarse.len());
        Isa::best(
            #[inline(always)]
            |isa| {
                for start in (0..codes.len()).step_by(BLOCK_ROWS * stride) {
                    let from = |row: usize| codes.get(start + row * stride..).unwrap_or_default();
                    isa.transpose(from(0), stride, &mut spare, early);
                    isa.transpose(from(LANES), stride, &mut spare, late);
                    for (slice, (&a, &b)) in
                        slices.iter_mut().zip(early.as_flattened().iter().zip(late.as_flattened()))
                    {
                        *slice = isa.slice([a, b]);
                    }
                    let mut steps = [0i32; BLOCK_ROWS];
                    for (run, slices) in slices.chunks(MOST_SLICES).enumerate() {
                        let own = run * MOST_SLICES..run * MOST_SLICES + slices.len();
                        let coarse = isa.look_up(&self.coarse[own.clone()], slices);
                        let fine = isa.look_up(&self.fine[own], slices);
                        for row in 0..BLOCK_ROWS {
                            steps[row] += BASE as i32 * i32::from(coarse[row]) + i32::from(fine[row]);
                        }
                    }
                    let mut block = [self.base; BLOCK_ROWS];
                    block.iter_mut().zip(steps).for_each(|(sum, steps)| *sum += steps as f32 * self.step);
                    sums.extend(&block[..BLOCK_ROWS.min(from(0).len() / stride)]);
                }
            },
        );
    }
}
