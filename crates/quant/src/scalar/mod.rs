//! Codecs that store each value by itself.

mod cpu;
mod gpu;
mod lookup;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Result};
use warpnear_kernels::quant::codecs::{Decoder, Destination, Layout};

use crate::Codec;
use crate::batch::{Batch, Limits};
use crate::coder::Scheme;
use crate::sums::Summer;

/// The least magnitude that rounds to an infinite half.
const F16_OVERFLOW: f32 = 65_520.0;

/// How a codec finds the range that it divides into levels.
enum Range {
    /// It stores floats.
    None,
    /// The levels are the whole numbers from this one on.
    Fixed(f32),
    Shared,
    PerColumn,
}

impl Range {
    fn of(codec: Codec) -> Self {
        match codec {
            Codec::Sq8 | Codec::Sq6 | Codec::Sq4 => Self::PerColumn,
            Codec::Sq8Uniform | Codec::Sq4Uniform => Self::Shared,
            Codec::Sq8Direct => Self::Fixed(0.0),
            Codec::Sq8Signed => Self::Fixed(-128.0),
            _ => Self::None,
        }
    }
}

pub(crate) fn parameter_count(codec: Codec, dim: usize) -> usize {
    match Range::of(codec) {
        Range::None | Range::Fixed(_) => 0,
        Range::Shared => 2,
        Range::PerColumn => 2 * dim,
    }
}

/// The start of each range, and then the width of each.
pub(crate) fn train(codec: Codec, batch: &Batch) -> Result<Vec<f32>> {
    let count = parameter_count(codec, batch.dim()) / 2;
    if count == 0 {
        return Ok(Vec::new());
    }
    let ranges = batch.ranges()?;
    if ranges.rows == 0 {
        return Err(Error::InvalidInput(format!(
            "cannot train {codec} from 0 finite vectors; supply at least 1"
        )));
    }
    let mut parameters = vec![0.0; 2 * count];
    let columns = batch.dim() / count;
    for (index, (least, most)) in ranges.least.chunks(columns).zip(ranges.most.chunks(columns)).enumerate() {
        let least = least.iter().copied().fold(f32::MAX, f32::min);
        let most = most.iter().copied().fold(f32::MIN, f32::max);
        if !(most - least).is_finite() {
            return Err(Error::InvalidInput(format!(
                "the values run from {least:e} to {most:e}, which is too wide for {codec}; use bf16"
            )));
        }
        (parameters[index], parameters[count + index]) = (least, most - least);
    }
    Ok(parameters)
}

/// A trained scalar codec.
///
/// A value becomes the level `trunc((value − start) / width × scale)`, clamped, and a level becomes
/// `base + level × step`. Under the direct codecs `width` and `scale` are 256, which cancel exactly.
pub(crate) struct Scalar {
    codec: Codec,
    dim: usize,
    layout: Layout,
    scale: f32,
    /// Each column's start, width, base and step: four tables, padded to whole quads with what maps 0 to 0.
    tables: Vec<f32>,
    on_card: Option<Buffer<f32>>,
}

impl Scalar {
    pub fn new(device: &Device, codec: Codec, dim: usize, parameters: &[f32]) -> Result<Self> {
        let top = ((1u64 << codec.bits()) - 1) as f32;
        let ranged = |start: f32, width: f32| {
            let divisor = if width == 0.0 { f32::INFINITY } else { width };
            [start, divisor, start + width / top / 2.0, width / top]
        };
        let range = Range::of(codec);
        let padded_dim = dim.next_multiple_of(4);
        let mut tables = vec![0.0; 4 * padded_dim];
        tables[padded_dim..2 * padded_dim].fill(1.0);
        for column in 0..dim {
            let entries = match range {
                Range::None => break,
                Range::Fixed(start) => [start, 256.0, start, 1.0],
                Range::Shared => ranged(parameters[0], parameters[1]),
                Range::PerColumn => ranged(parameters[column], parameters[dim + column]),
            };
            for (table, entry) in tables.chunks_mut(padded_dim).zip(entries) {
                table[column] = entry;
            }
        }
        let layout = match codec {
            Codec::Flat => Layout::F32,
            Codec::F16 => Layout::F16,
            Codec::Bf16 => Layout::Bf16,
            _ => Layout::Levels,
        };
        let scale = if matches!(range, Range::Fixed(_)) { 256.0 } else { top };
        let on_card = (!device.is_cpu()).then(|| Buffer::from_slice(device, &tables)).transpose()?;
        Ok(Self { codec, dim, layout, scale, tables, on_card })
    }

    fn tables(&self) -> [&[f32]; 4] {
        std::array::from_fn(|table| &self.tables[table * self.tables.len() / 4..][..self.dim])
    }
}

impl Scheme for Scalar {
    fn limits(&self) -> Option<Limits> {
        match Range::of(self.codec) {
            Range::Fixed(least) => Some(Limits { least, beyond: least + 256.0 }),
            _ => (self.codec == Codec::F16)
                .then_some(Limits { least: (-F16_OVERFLOW).next_up(), beyond: F16_OVERFLOW }),
        }
    }

    fn encode_host(&self, rows: &[f32], codes: &mut [u8], stride: usize) {
        cpu::encode(self, rows, codes, stride);
    }

    fn decode_host(&self, codes: &[u8], stride: usize, rows: &mut [f32]) {
        cpu::decode(self, codes, stride, rows);
    }

    fn summer(&self) -> Option<Box<dyn Summer>> {
        (self.layout == Layout::Levels).then(|| Box::new(lookup::Levels::new(self)) as _)
    }

    unsafe fn encode_on_card(&self, batch: &Batch, to: Destination) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        unsafe { gpu::encode(self, batch, to) }
    }

    fn decoder(&self) -> Decoder {
        gpu::decoder(self)
    }
}
