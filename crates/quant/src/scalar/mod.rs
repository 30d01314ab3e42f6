//! Codecs that store each value by itself.

mod cpu;
pub(crate) mod fence;
mod gpu;
mod lookup;
pub(crate) mod range;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::codecs::{Destination, Layout};
use warpnear_tensor::ElementType;

use self::range::{Outliers, Range};
use crate::Codec;
use crate::batch::{Batch, Limits};
use crate::byte_grid::ByteGrid;
use crate::scheme::{Decoding, Family, Scheme, Training};
use crate::sums::Summer;

/// The least magnitude that rounds to an infinite half.
const F16_OVERFLOW: f32 = 65_520.0;

/// A row is lost to clamping once that moves it by this share of the range's diagonal, or by a level in each column
/// if that is more. Rows that are moved so far keep about 0.85 of their neighbours.
const LOSING_SHARE: f64 = 1.0 / 44.0;

/// How a codec finds the range that it divides into levels.
enum Ranging {
    /// It stores floats.
    None,
    /// The levels are the whole numbers from this one on.
    Fixed(f32),
    Shared,
    PerColumn,
}

impl Ranging {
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
    match Ranging::of(codec) {
        Ranging::None | Ranging::Fixed(_) => 0,
        Ranging::Shared => 2,
        Ranging::PerColumn => 2 * dim,
    }
}

/// A scalar codec for vectors of `dim` dimensions.
pub(crate) struct Shape {
    pub codec: Codec,
    pub dim: usize,
}

impl Family for Shape {
    fn parameter_count(&self) -> usize {
        parameter_count(self.codec, self.dim)
    }

    fn train(&self, _device: &Device, batch: &Batch, training: Training) -> Result<Vec<f32>> {
        range::train(self.codec, batch, Outliers::under(training.metric.unwrap_or_default()))
    }

    fn scheme(&self, device: &Device, parameters: &[f32]) -> Result<Box<dyn Scheme>> {
        Ok(Box::new(Scalar::new(device, self.codec, self.dim, parameters)?))
    }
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
    /// Of its trained range.
    diagonal: Option<f64>,
    /// What brings the overshoots of a lost row to unit length; zero if the range is not trained.
    overshoot_weight: f32,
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
        let range = Ranging::of(codec);
        let padded_dim = dim.next_multiple_of(4);
        let mut tables = vec![0.0; 4 * padded_dim];
        tables[padded_dim..2 * padded_dim].fill(1.0);
        for column in 0..dim {
            let entries = match range {
                Ranging::None => break,
                Ranging::Fixed(start) => [start, 256.0, start, 1.0],
                Ranging::Shared => ranged(parameters[0], parameters[1]),
                Ranging::PerColumn => ranged(parameters[column], parameters[dim + column]),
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
        let scale = if matches!(range, Ranging::Fixed(_)) { 256.0 } else { top };
        let diagonal = Range::of(codec, dim, parameters).map(|range| range.diagonal());
        let overshoot_weight = diagonal.map_or(0.0, |diagonal| {
            let losing = diagonal * LOSING_SHARE.max(1.0 / f64::from(top));
            (losing.recip() as f32).min(f32::MAX)
        });
        let on_card = (!device.is_cpu()).then(|| Buffer::from_slice(device, &tables)).transpose()?;
        Ok(Self { codec, dim, layout, scale, diagonal, overshoot_weight, tables, on_card })
    }

    fn tables(&self) -> [&[f32]; 4] {
        std::array::from_fn(|table| &self.tables[table * self.tables.len() / 4..][..self.dim])
    }
}

impl Scheme for Scalar {
    fn limits(&self) -> Option<Limits> {
        match Ranging::of(self.codec) {
            Ranging::Fixed(least) => Some(Limits { least, beyond: least + 256.0 }),
            _ => (self.codec == Codec::F16)
                .then_some(Limits { least: (-F16_OVERFLOW).next_up(), beyond: F16_OVERFLOW }),
        }
    }

    fn element(&self) -> ElementType {
        match self.layout {
            Layout::F16 => ElementType::F16,
            Layout::Bf16 => ElementType::Bf16,
            _ => ElementType::U8,
        }
    }

    fn level_diagonal(&self) -> Option<f64> {
        self.diagonal.map(|diagonal| diagonal / f64::from(self.scale))
    }

    fn encode_host(&self, _tile: &Batch, rows: &[f32], codes: &mut [u8], stride: usize) {
        cpu::encode(self, rows, codes, stride);
    }

    fn lost_host(&self, rows: &[f32]) -> u64 {
        if self.overshoot_weight > 0.0 { cpu::lost(self, rows) } else { 0 }
    }

    fn decode_host(&self, codes: &[u8], stride: usize, rows: &mut [f32]) {
        cpu::decode(self, codes, stride, rows);
    }

    fn summer(&self) -> Option<Box<dyn Summer>> {
        (self.layout == Layout::Levels).then(|| Box::new(lookup::LevelTable::new(self)) as _)
    }

    unsafe fn encode_on_card(&self, batch: &Batch, to: Destination) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        unsafe { gpu::encode(self, batch, to) }
    }

    fn byte_grid(&self, card: &Device) -> Result<Option<ByteGrid>> {
        let [_, _, bases, steps] = self.tables();
        let is_bytes = self.layout == Layout::Levels && self.codec.bits() == 8;
        if is_bytes { ByteGrid::of_levels(card, bases, steps) } else { Ok(None) }
    }

    fn decoding(&self) -> Decoding {
        Decoding::Tables(gpu::decoder(self))
    }
}
