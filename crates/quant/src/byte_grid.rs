//! A trained codec as a grid of bytes, for a card to multiply its codes without decoding them.

use warpnear_core::internal::{Buffer, try_vec};
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::bytes::{ByteScale, Codewords, Levels, STEP};
use warpnear_kernels::quant::rabitq::Planes;

/// A query is multiplied by the steps before it is rounded, so its error grows with the largest. The square of that may
/// be this many times their mean square.
const UNEVENNESS: f32 = 4.0;

/// With a step this much smaller than the largest, products could underflow.
const LEAST_STEP: f32 = 1e-12;

/// The most that rounded codewords may be off by, as a share of their length.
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
    /// Byte `y` stands for `middles[i] + steps[i] × (y + shift)`. `None` if queries
    /// would lose too much.
    fn new(
        device: &Device,
        [middles, steps]: [&[f32]; 2],
        shift: f32,
        codes: ByteCodes,
    ) -> Result<Option<Self>> {
        let (dim, scale) = (steps.len(), steps.iter().fold(0.0, |most, step| step.abs().max(most)));
        let (shares, reach) = (
            || steps.iter().map(|step| f32::from_bits((step / scale).to_bits() & !3)),
            length(middles.iter().copied()),
        );
        let is_even = UNEVENNESS * length(shares()).powi(2) >= dim as f32
            && steps.iter().all(|&step| step == 0.0 || (step / scale).abs() >= LEAST_STEP);
        if !(scale.is_normal() && reach.is_finite() && is_even) {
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
            error: 0.0,
            error_share: 0.0,
            error_squares: 0.0,
        };
        Ok(Some(Self { grid, codes, _columns: columns, _codewords: None }))
    }

    /// For 256 levels, which stand for `bases[i] + steps[i] × level`.
    pub(crate) fn of_levels(device: &Device, bases: &[f32], steps: &[f32]) -> Result<Option<Self>> {
        let middles = Vec::from_iter(bases.iter().zip(steps).map(|(&base, step)| step.mul_add(128.0, base)));
        let words = steps.len().div_ceil(4) as u32;
        Self::new(device, [&middles, steps], 0.0, ByteCodes::Levels(Levels { words }))
    }

    pub(crate) fn of_planes(device: &Device, planes: Planes) -> Result<Option<Self>> {
        let shift = if planes.bits == 8 { 0.5 } else { 0.5 - planes.half() as f32 };
        let [middles, steps] = [0.0, 1.0].map(|value| vec![value; planes.dim as usize]);
        Self::new(device, [&middles, &steps], shift, ByteCodes::Planes(planes))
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
        let (mut steps, mut table, mut errors) = (vec![0.0f32; dim], try_vec::<u8>(bytes)?, Vec::new());
        for (part, (codebook, steps)) in
            codebooks.chunks(count * width).zip(steps.chunks_mut(width)).enumerate()
        {
            for codeword in codebook.chunks(width) {
                steps
                    .iter_mut()
                    .zip(codeword)
                    .for_each(|(step, value)| *step = step.max(value.abs() / 127.0));
            }
            let round = |(number, codeword): (usize, &[f32])| {
                length((part * width..).zip(codeword.iter().zip(&*steps)).map(|(column, (&value, &step))| {
                    let byte = (value / step + 0.5f32.copysign(value)) as i8;
                    table[(column / 4 * count + number) * 4 + column % 4] = byte as u8;
                    value - step * f32::from(byte)
                }))
            };
            errors.push(codebook.chunks(width).enumerate().map(round).fold(0.0, f32::max));
        }
        let (error, typical) =
            (1.01 * length(errors.into_iter()), length(codebooks.iter().copied()) / (count as f32).sqrt());
        let error_share = error / typical;
        if !(0.0..MOST_ERROR).contains(&error_share) {
            return Ok(None);
        }
        let table = Buffer::from_vec(device, table)?;
        let (table_pieces, quad_shift) = (bytes as u32 / 16, (width / 4).ilog2());
        let codes =
            ByteCodes::Codewords(Codewords { table: table.global().cast(), table_pieces, bits, quad_shift });
        let plain = Self::new(device, [&vec![0.0; dim], &steps], 0.0, codes)?;
        Ok(plain.map(|plain| Self {
            grid: ByteScale { error, error_share, error_squares: error * typical, ..plain.grid },
            _codewords: Some(table),
            ..plain
        }))
    }
}
