//! What a family of codecs implements.

use warpnear_core::{Device, Metric, Result};
#[cfg(doc)]
use warpnear_kernels::quant::codecs::scalar::LOST_ROW;
use warpnear_kernels::quant::codecs::{Decoder, Destination};
use warpnear_kernels::quant::rabitq::Planes;
use warpnear_tensor::ElementType;

use crate::batch::{Batch, Limits};
use crate::byte_grid::ByteGrid;
use crate::sums::Summer;

/// The CPU encodes and decodes this many rows at a time.
pub(crate) const TILE_ROWS: usize = 64;

/// What training is for.
#[derive(Clone, Copy)]
pub(crate) struct Training {
    /// What will rank the rows, if that is known.
    pub metric: Option<Metric>,
    pub seed: u64,
    pub iterations: usize,
}

/// The format in which kernels read a codec's padded codes.
#[derive(Clone, Copy)]
pub enum Decoding {
    /// Floats, or numbers in trained tables. It points into its coder's memory.
    Tables(Decoder),
    /// RaBitQ's.
    Planes(Planes),
}

/// A checked codec for vectors of one dimension, before it is trained.
pub(crate) trait Family {
    /// How many numbers training finds.
    fn parameter_count(&self) -> usize;

    /// Those numbers, if they are drawn at random and need no rows.
    fn drawn(&self, _seed: u64) -> Option<Vec<f32>> {
        None
    }

    /// Those numbers, for the usable rows of a batch on any device.
    fn train(&self, device: &Device, batch: &Batch, training: Training) -> Result<Vec<f32>>;

    /// The codec with that many finite numbers.
    fn scheme(&self, device: &Device, parameters: &[f32]) -> Result<Box<dyn Scheme>>;
}

/// A trained codec on one device.
pub(crate) trait Scheme: Send + Sync {
    /// What it can hold, unless that is every finite value.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// What a code's bytes can be read as, to tell whether it stands for a finite row.
    fn element(&self) -> ElementType {
        ElementType::U8
    }

    /// The distance between the furthest corners of a level's cell, if it has a trained range.
    fn level_diagonal(&self) -> Option<f64> {
        None
    }

    /// Encodes up to [`TILE_ROWS`] rows into codes that start `stride` bytes apart, and leaves their padding.
    /// `rows` are those of `tile`, as the codec sees them.
    fn encode_host(&self, tile: &Batch, rows: &[f32], codes: &mut [u8], stride: usize);

    /// What clamping to a trained range costs these rows, in parts of a [`LOST_ROW`].
    fn lost_host(&self, _rows: &[f32]) -> u64 {
        0
    }

    /// Fills `rows` from codes that start `stride` bytes apart.
    fn decode_host(&self, codes: &[u8], stride: usize, rows: &mut [f32]);

    /// How the CPU scans codes for few queries, if that can be quicker than decoding them.
    fn summer(&self) -> Option<Box<dyn Summer>>;

    /// Queues the encoding of a batch on a card.
    ///
    /// # Safety
    ///
    /// Each row's destination must be null, or aligned and writable for a padded code.
    unsafe fn encode_on_card(&self, batch: &Batch, to: Destination) -> Result<()>;

    /// How kernels read the codes.
    fn decoding(&self) -> Decoding;

    /// How its card multiplies the codes without decoding them, if it can.
    fn byte_grid(&self, card: &Device) -> Result<Option<ByteGrid>>;
}
