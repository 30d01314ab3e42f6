//! Encoding and measuring codes on the CPU.

use rayon::prelude::*;
use warpnear_kernels::cagra::doubt::Blur;
use warpnear_kernels::cagra::grid::{REACH, code};
use warpnear_kernels::cagra::scorer::{query_divisor, square_weight};
use warpnear_search::internal::cpu::floats;
use warpnear_search::internal::cpu::isa::Isa;
use warpnear_search::internal::gpu::kernel_metric;
use warpnear_search::internal::row_scale;
use warpnear_tensor::{Metric, Result};

use super::{Codes, Grid, Scaled};

/// The fewest rows that are worth a thread.
const LEAST_SHARE: usize = 256;

fn scale_of(scaled: &Scaled<'_>, row: usize) -> f32 {
    scaled.scales.as_ref().map_or(1.0, |scales| scales.host()[row])
}

pub(super) fn ranges(scaled: &Scaled<'_>) -> Vec<[f32; 2]> {
    let empty = || [f32::INFINITY, f32::NEG_INFINITY].map(|end| vec![end; scaled.rows.dim()]);
    let rows = (0..scaled.rows.rows()).into_par_iter().with_min_len(LEAST_SHARE);
    let [lows, highs] = rows
        .filter(|&row| scale_of(scaled, row) != 0.0)
        .fold(
            || (empty(), Vec::new()),
            |(mut ranges, mut buffer), row| {
                widen(
                    &mut ranges,
                    [floats(scaled.rows, row..row + 1, &mut buffer); 2],
                    scale_of(scaled, row),
                );
                (ranges, buffer)
            },
        )
        .map(|(ranges, _)| ranges)
        .reduce(empty, |mut ranges, [lows, highs]| {
            widen(&mut ranges, [&lows, &highs], 1.0);
            ranges
        });
    lows.into_iter().zip(highs).map(<[f32; 2]>::from).collect()
}

/// Has the least and the greatest value of each column take in others, once multiplied by `scale`.
fn widen([lows, highs]: &mut [Vec<f32>; 2], [other_lows, other_highs]: [&[f32]; 2], scale: f32) {
    Isa::best(
        #[inline(always)]
        |_| {
            lows.iter_mut().zip(other_lows).for_each(|(low, other)| *low = low.min(other * scale));
            highs.iter_mut().zip(other_highs).for_each(|(high, other)| *high = high.max(other * scale));
        },
    );
}

impl Grid {
    /// Where each value lies, once multiplied by `scale`.
    fn steps<'a>(&'a self, values: &'a [f32], scale: f32) -> impl Iterator<Item = f32> + 'a {
        let inverse_step = self.step.recip();
        values.iter().zip(&self.centre).map(move |(value, centre)| (value * scale - centre) * inverse_step)
    }

    #[inline(always)]
    fn write_codes(&self, steps: impl Iterator<Item = f32>, words: &mut [u32]) {
        let (codes, unsigned) = (bytemuck::cast_slice_mut::<u32, u8>(words), self.is_unsigned());
        codes.iter_mut().zip(steps).for_each(|(to, steps)| *to = code(steps, unsigned));
        codes[self.centre.len()..].fill(code(0.0, unsigned));
    }

    /// A row whose scale is zero has no direction, and goes to a corner of the grid.
    pub(super) fn encode_row(&self, values: &[f32], scale: f32, words: &mut [u32]) {
        Isa::best(
            #[inline(always)]
            |_| match scale {
                0.0 => self.write_codes(std::iter::repeat(REACH), words),
                _ => self.write_codes(self.steps(values, scale), words),
            },
        );
    }
}

pub(super) fn encode(Codes { grid, table, .. }: &mut Codes, scaled: &Scaled<'_>, first: usize) -> Result<()> {
    let words = table.host_rows_mut(first..first + scaled.rows.rows());
    let rows = words.par_chunks_exact_mut(grid.words()).enumerate().with_min_len(LEAST_SHARE);
    rows.for_each_init(Vec::new, |buffer, (row, words)| {
        grid.encode_row(floats(scaled.rows, row..row + 1, buffer), scale_of(scaled, row), words);
    });
    Ok(())
}

/// A query that ranks codes as the kernels' `Coded` gauge does.
#[derive(Default)]
pub(crate) struct CodedQuery {
    words: Vec<u32>,
    /// The same codes, unless they are unsigned.
    pub wide: Vec<i16>,
    pub square_weight: f32,
    absolute: bool,
    steps: Vec<f32>,
}

impl CodedQuery {
    pub fn new(grid: &Grid, metric: Metric, values: &[f32]) -> Self {
        let mut query = Self::default();
        Isa::best(
            #[inline(always)]
            |_| query.load(grid, metric, values),
        );
        query
    }

    /// The values are finite. Codes for `ip` serve `l2` too.
    #[inline(always)]
    pub fn load(&mut self, grid: &Grid, metric: Metric, values: &[f32]) {
        let Self { words, wide, steps, .. } = self;
        steps.resize(values.len(), 0.0);
        if metric.is_similarity() {
            steps.copy_from_slice(values);
        } else {
            let placed = grid.steps(values, row_scale(values, metric.normalizes()));
            steps.iter_mut().zip(placed).for_each(|(to, steps)| *to = steps);
        }
        // Magnitudes have the order of their bits, whose maximum is vectorised.
        let largest = steps.iter().fold(0, |most, steps| steps.abs().to_bits().max(most));
        let metric = kernel_metric(metric);
        let divisor = query_divisor(metric, f32::from_bits(largest));
        words.resize(grid.words(), 0);
        grid.write_codes(steps.iter().map(|steps| steps / divisor), words);
        widen_codes(bytemuck::cast_slice(words), wide);
        (self.square_weight, self.absolute) = (square_weight(metric, divisor), grid.is_unsigned());
    }

    /// The error of its scores, among rows of this length.
    #[inline(always)]
    pub fn blur(&self, dim: usize, lossless: bool) -> Blur {
        let Self { square_weight, absolute, .. } = *self;
        // Where x·x has its full weight, a score is the whole distance.
        let lacking: &[i16] = if square_weight == 1.0 { &[] } else { &self.wide };
        let query_squares = lacking.iter().map(|&code| i32::from(code).pow(2)).sum::<i32>() as f32;
        Blur { dim: dim as u32, absolute, square_weight, query_squares, lossless }
    }

    /// The least is the best.
    #[inline(always)]
    pub fn score(&self, isa: Isa, row: &[u32]) -> f32 {
        if self.absolute {
            let (query, row): (&[u8], &[u8]) = (bytemuck::cast_slice(&self.words), bytemuck::cast_slice(row));
            // Even the longest rows' sums fit, and wrapping arithmetic spares them the checks of a debug build.
            let gaps = query.iter().zip(row).map(|(&q, &x)| (i32::from(q) - i32::from(x)).unsigned_abs());
            return gaps.fold(0, u32::wrapping_add) as f32;
        }
        if self.square_weight == 1.0 {
            return isa.squared_gaps(&self.wide, bytemuck::cast_slice(row)) as f32;
        }
        let [qx, xx] = isa.products(&self.wide, bytemuck::cast_slice(row));
        xx as f32 * self.square_weight - 2.0 * qx as f32
    }
}

#[inline(always)]
pub(crate) fn widen_codes(codes: &[i8], wide: &mut Vec<i16>) {
    wide.resize(codes.len(), 0);
    wide.iter_mut().zip(codes).for_each(|(to, &code)| *to = code.into());
}
