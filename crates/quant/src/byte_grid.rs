//! A trained codec as a grid of bytes, for a card to multiply its codes without decoding them.

use warpnear_core::internal::{Buffer, try_vec};
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::bytes::{ByteScale, Codewords, Levels, STEP};
use warpnear_kernels::quant::rabitq::Planes;

/// A query is multiplied by the steps before it is rounded, so its error grows with the largest product of a column's step
/// and spread. That may be this many times their mean.
const UNEVENNESS: f32 = 4.0;

/// With a step this much smaller than the largest, products could underflow. Such a column counts as an error.
const LEAST_STEP: f32 = 1e-12;

/// The most that a row may be off its point by, as a share of its length.
const MOST_ERROR: f32 = 0.04;

/// More codewords in shared memory would leave too little cache.
const MOST_CODEWORD_BYTES: usize = 128 << 10;

/// What a kernel needs beside them.
const OTHER_SHARED_BYTES: usize = 11 << 10;

/// How kernels read the codes.
#[derive(Clone, Copy)]
pub enum ByteCodes {
    /// A byte for each column.
    Levels(Levels),
    /// Product quantization's.
    Codewords(Codewords),
    /// RaBitQ's.
    Planes(Planes),
}

/// The fields of a job, and the memory that they point into.
pub struct ByteGrid {
    /// What the bytes stand for.
    pub grid: ByteScale,
    /// Where they come from.
    pub codes: ByteCodes,
    _columns: Buffer<f32>,
    _codewords: Option<Buffer<u8>>,
}

fn length(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32
}

impl ByteGrid {
    /// Byte `y` stands for `middles[i] + steps[i] × (y + shift)`, and a row is within `error` of that. A column's values vary
    /// in proportion to its spread. `None` if rows or queries would lose too much.
    fn new(
        device: &Device,
        [middles, steps, spreads]: [&[f32]; 3],
        [shift, error]: [f32; 2],
        codes: ByteCodes,
    ) -> Result<Option<Self>> {
        let (dim, scale) = (steps.len(), steps.iter().fold(0.0, |most, step| step.abs().max(most)));
        let is_faint = |step: f32| (step / scale).abs() < LEAST_STEP;
        let share =
            |step: f32| if is_faint(step) { 0.0 } else { f32::from_bits((step / scale).to_bits() & !3) };
        let shares = || steps.iter().copied().map(share);
        let [reach, typical] = [middles, spreads].map(|values| length(values.iter().copied()));
        let error = 1.01 * (error + 128.0 * length(steps.iter().copied().filter(|&step| is_faint(step))));
        let weights = || shares().zip(spreads).map(|(share, spread)| (share * (spread / typical)).abs());
        let is_even = weights().fold(0.0, f32::max) * dim as f32 <= UNEVENNESS * weights().sum::<f32>();
        let error_share = error / typical;
        let is_finite = scale.is_normal() && typical.is_normal() && reach.is_finite();
        if !(is_finite && is_even && error_share < MOST_ERROR) {
            return Ok(None);
        }
        let padded = dim.next_multiple_of(STEP as usize);
        let mut columns = try_vec(3 * padded)?;
        for (column, (share, &middle)) in shares().zip(middles).enumerate() {
            let inverse = if share == 0.0 { 0.0 } else { share.recip() };
            [columns[column], columns[padded + column], columns[2 * padded + column]] =
                [share, inverse, middle];
        }
        let columns = Buffer::from_vec(device, columns)?;
        let [steps, inverse_steps, middles] =
            [0, 1, 2].map(|table| columns.global().offset(table * padded as u64));
        let grid = ByteScale {
            dim: dim as u32,
            scale,
            shift,
            steps,
            inverse_steps,
            middles,
            reach,
            error,
            error_share,
            error_squares: error * typical,
        };
        Ok(Some(Self { grid, codes, _columns: columns, _codewords: None }))
    }

    /// For 256 levels, which stand for `bases[i] + steps[i] × level`.
    pub(crate) fn of_levels(device: &Device, bases: &[f32], steps: &[f32]) -> Result<Option<Self>> {
        let middles = Vec::from_iter(bases.iter().zip(steps).map(|(&base, step)| step.mul_add(128.0, base)));
        let words = steps.len().div_ceil(4) as u32;
        Self::new(device, [&middles, steps, steps], [0.0; 2], ByteCodes::Levels(Levels { words }))
    }

    pub(crate) fn of_planes(device: &Device, planes: Planes) -> Result<Option<Self>> {
        let shift = if planes.bits == 8 { 0.5 } else { 0.5 - planes.half() as f32 };
        let [middles, steps] = [0.0, 1.0].map(|value| vec![value; planes.dim as usize]);
        Self::new(device, [&middles, &steps, &steps], [shift, 0.0], ByteCodes::Planes(planes))
    }

    /// For codebooks one after another, whose codewords all have this `width`.
    pub(crate) fn of_codewords(
        device: &Device,
        codebooks: &[f32],
        width: usize,
        bits: u32,
    ) -> Result<Option<Self>> {
        let (count, dim) = (1 << bits, codebooks.len() >> bits);
        let (bytes, room) =
            (dim.next_multiple_of(16) * count, device.properties().map_or(0, |card| card.shared_bytes));
        let is_regular = width >= 4 && width.is_power_of_two() && bits.is_power_of_two();
        if !is_regular || bytes > MOST_CODEWORD_BYTES.min((room as usize).saturating_sub(OTHER_SHARED_BYTES))
        {
            return Ok(None);
        }
        let [mut steps, mut spreads, mut errors] = [(); 3].map(|()| Vec::new());
        let mut table = try_vec::<u8>(bytes)?;
        for (part, codebook) in codebooks.chunks(count * width).enumerate() {
            for values in (0..width).map(|column| codebook[column..].iter().step_by(width).copied()) {
                steps.push(values.clone().fold(0.0, |most, value| value.abs().max(most)) / 127.0);
                spreads.push(length(values) / (count as f32).sqrt());
            }
            let round = |(number, codeword): (usize, &[f32])| {
                length((part * width..).zip(codeword.iter().zip(&steps[part * width..])).map(
                    |(column, (&value, &step))| {
                        let byte = (value / step + 0.5f32.copysign(value)) as i8;
                        table[(column / 4 * count + number) * 4 + column % 4] = byte as u8;
                        value - step * f32::from(byte)
                    },
                ))
            };
            errors.push(codebook.chunks(width).enumerate().map(round).fold(0.0, f32::max));
        }
        let table = Buffer::from_vec(device, table)?;
        let (table_pieces, quad_shift) = (bytes as u32 / 16, (width / 4).ilog2());
        let codes =
            ByteCodes::Codewords(Codewords { table: table.global().cast(), table_pieces, bits, quad_shift });
        let error = length(errors.into_iter());
        let plain = Self::new(device, [&vec![0.0; dim], &steps, &spreads], [0.0, error], codes)?;
        Ok(plain.map(|plain| Self { _codewords: Some(table), ..plain }))
    }
}
