//! Product quantization: each sub-vector is stored as the number of its nearest codeword.
//!
//! Every device sums the squared differences in the order of the columns, with fused multiply-adds, and gives
//! a tie to the lower number. So a row's code depends neither on the device nor on the batch that it came in.

mod cpu;
mod gpu;
mod lloyd;
mod lookup;
pub(crate) mod nibbles;
mod stretch;

use std::ops::Range;

pub(crate) use lloyd::{DEFAULT_ITERATIONS, sample, train};
use warpnear_core::internal::Form;
use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::quant::codecs::Destination;
use warpnear_kernels::quant::codecs::pq::Split;

use crate::Codec;
use crate::batch::Batch;
use crate::byte_grid::ByteGrid;
use crate::scheme::{Decoding, Family, Scheme, Training};
use crate::sums::Summer;

/// The sizes of a product quantizer. Its codebooks lie one after another, and so do the codewords of each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    dim: usize,
    codes: usize,
    bits: u32,
    split: Split,
}

impl Shape {
    /// The shape of a checked codec, if it is a product quantizer.
    pub fn of(codec: Codec, dim: usize) -> Option<Self> {
        let Codec::Pq { codes, bits, .. } = codec else { return None };
        Some(Self::new(dim, codes, bits))
    }

    pub fn new(dim: usize, codes: usize, bits: u32) -> Self {
        Self { dim, codes, bits, split: Split::new(dim as u32, codes as u32) }
    }

    fn codewords(self) -> usize {
        1 << self.bits
    }

    /// The columns of a sub-vector.
    fn columns(self, part: usize) -> Range<usize> {
        self.split.start(part as u32) as usize..self.split.start(part as u32 + 1) as usize
    }

    /// Where a sub-vector's codebook is among all of them.
    fn codebook(self, part: usize) -> Range<usize> {
        let Range { start, end } = self.columns(part);
        start * self.codewords()..end * self.codewords()
    }
}

impl Family for Shape {
    fn parameter_count(&self) -> usize {
        self.codewords() * self.dim
    }

    fn train(&self, device: &Device, batch: &Batch, training: Training) -> Result<Vec<f32>> {
        let rows = sample(device, *self, batch, training.seed)?;
        match training.metric.filter(|_| batch.is_residual()).map(Metric::form) {
            Some(Form::Squares | Form::Angle) => stretch::train_stretched(*self, &rows),
            Some(Form::Gaps | Form::Product | Form::Bits) | None => {
                train(*self, &rows, None, training.iterations)
            }
        }
    }

    fn scheme(&self, device: &Device, codebooks: &[f32]) -> Result<Box<dyn Scheme>> {
        let on_card = (!device.is_cpu()).then(|| gpu::Tables::new(device, *self, codebooks)).transpose()?;
        Ok(Box::new(Product { shape: *self, codebooks: codebooks.to_vec(), on_card }))
    }
}

/// A trained product quantizer.
struct Product {
    shape: Shape,
    codebooks: Vec<f32>,
    on_card: Option<gpu::Tables>,
}

impl Product {
    fn on_card(&self) -> &gpu::Tables {
        self.on_card.as_ref().expect("a coder on the CPU runs no kernels")
    }
}

impl Scheme for Product {
    fn encode_host(&self, _tile: &Batch, rows: &[f32], codes: &mut [u8], stride: usize) {
        cpu::encode(self.shape, &self.codebooks, rows, codes, stride);
    }

    fn decode_host(&self, codes: &[u8], stride: usize, rows: &mut [f32]) {
        cpu::decode(self.shape, &self.codebooks, codes, stride, rows);
    }

    fn summer(&self) -> Option<Box<dyn Summer>> {
        Some(Box::new(lookup::CodewordColumns::new(self.shape, &self.codebooks)))
    }

    unsafe fn encode_on_card(&self, batch: &Batch, to: Destination) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        unsafe { self.on_card().encode(self.shape, batch, to) }
    }

    fn byte_grid(&self, card: &Device) -> Result<Option<ByteGrid>> {
        match self.shape.split {
            Split { width, longer: 0, .. } => {
                ByteGrid::of_codewords(card, &self.codebooks, width as usize, self.shape.bits)
            }
            _ => Ok(None),
        }
    }

    fn decoding(&self) -> Decoding {
        Decoding::Tables(self.on_card().decoder(self.shape))
    }
}
