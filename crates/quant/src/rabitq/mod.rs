//! RaBitQ: a rotated row's direction on a grid, with what makes its distances unbiased.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod cpu;
mod panel;
mod sums;

pub use cpu::write_code;
pub use panel::PanelMaker;
pub use sums::LevelSummer;

use warpnear_core::internal::Launch;
use warpnear_core::{Device, Error, Result};
use warpnear_kernels::quant::codecs::Destination;
use warpnear_kernels::quant::rabitq::encode::{Encode, LANES, Rounding, Score};
use warpnear_kernels::quant::rabitq::{ENCODE, Planes};

use crate::batch::Batch;
use crate::byte_grid::ByteGrid;
use crate::rotation::hadamard;
use crate::scheme::{Decoding, Family, Scheme, Training};
use crate::sums::Summer;

/// By the number of bits, how many steps of the grid suit one standard deviation of normal values.
const STEPS: [f32; 8] = [1.0, 1.0, 1.7, 2.9, 5.2, 9.2, 16.8, 32.0];

/// A value may be clipped by this many steps times the root of the dimension. That costs about a tenth of what rounding
/// all of them does.
const OVERSHOOT: f32 = 0.1;

/// Its parameters are the signs of its rotation, so it has nothing else to keep on a device.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub planes: Planes,
    pub rotated: bool,
}

impl Shape {
    fn grid(&self) -> Rounding {
        let (planes, root) = (self.planes, (self.planes.dim as f32).sqrt());
        Rounding { planes, length: STEPS[planes.bits as usize - 1] * root, overshoot: OVERSHOOT * root }
    }
}

fn score_of(batch: &Batch) -> Score {
    match (batch.is_normalized(), batch.is_for_products()) {
        (true, _) => Score::Angle,
        (_, true) => Score::Product,
        _ => Score::Squares,
    }
}

impl Family for Shape {
    fn parameter_count(&self) -> usize {
        if self.rotated { hadamard::sign_count(self.planes.dim as usize) } else { 0 }
    }

    fn drawn(&self, seed: u64) -> Option<Vec<f32>> {
        Some(if self.rotated { hadamard::random_signs(self.planes.dim as usize, seed) } else { Vec::new() })
    }

    fn train(&self, _device: &Device, _batch: &Batch, training: Training) -> Result<Vec<f32>> {
        Ok(self.drawn(training.seed).unwrap_or_default())
    }

    fn scheme(&self, _device: &Device, signs: &[f32]) -> Result<Box<dyn Scheme>> {
        match signs.iter().find(|sign| sign.abs() != 1.0) {
            None => Ok(Box::new(*self)),
            Some(sign) => Err(Error::InvalidInput(format!(
                "the parameters of RaBitQ are 1 or -1, but {sign} was given; supply what training it produced"
            ))),
        }
    }
}

impl Scheme for Shape {
    fn encode_host(&self, tile: &Batch, rows: &[f32], codes: &mut [u8], stride: usize) {
        cpu::encode(self.grid(), score_of(tile), tile, rows, codes.chunks_mut(stride));
    }

    fn decode_host(&self, codes: &[u8], stride: usize, rows: &mut [f32]) {
        cpu::decode(self.planes, codes, stride, rows);
    }

    fn summer(&self) -> Option<Box<dyn Summer>> {
        None
    }

    unsafe fn encode_on_card(&self, batch: &Batch, to: Destination) -> Result<()> {
        let job = Encode { source: batch.source(), to, grid: self.grid(), score: score_of(batch) };
        // SAFETY: the source is the batch, and the caller vouches for the destination.
        unsafe { batch.device().launch(&ENCODE, Launch::covering(batch.rows() * LANES as usize), &job) }
    }

    fn byte_grid(&self, card: &Device) -> Result<Option<ByteGrid>> {
        ByteGrid::of_planes(card, self.planes)
    }

    fn decoding(&self) -> Decoding {
        Decoding::Planes(self.planes)
    }
}
