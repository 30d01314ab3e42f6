//! The scalar codecs on a card.

use warpnear_core::Result;
use warpnear_kernels::quant::codecs::scalar::Encode;
use warpnear_kernels::quant::codecs::{Decoder, Destination, ENCODE, ENCODE_USUAL};
use warpnear_kernels::simt::Global;

use super::Scalar;
use crate::batch::{Batch, Limits, teams};
use crate::scheme::Scheme;

fn tables(scalar: &Scalar) -> [Global<f32>; 4] {
    let tables = scalar.on_card.as_ref().expect("a coder on the CPU runs no kernels");
    [0, 1, 2, 3].map(|table| tables.global().offset((table * tables.len() / 4) as u64))
}

/// # Safety
///
/// Each row's destination must be null, or aligned and writable for a padded code.
pub(super) unsafe fn encode(scalar: &Scalar, batch: &Batch, to: Destination) -> Result<()> {
    let ([starts, widths, ..], (lanes, launch)) = (tables(scalar), teams(batch.rows(), scalar.dim));
    let Limits { least, beyond } = scalar.limits().unwrap_or(Limits::FINITE);
    let job = Encode {
        source: batch.source(),
        to,
        lanes,
        layout: scalar.layout,
        bits: scalar.codec.bits(),
        starts: starts.cast(),
        widths: widths.cast(),
        scale: scalar.scale,
        overshoot_weight: scalar.overshoot_weight,
        least,
        beyond,
    };
    let kernel = if job.usual().is_some() { &ENCODE_USUAL } else { &ENCODE };
    // SAFETY: the tables have the batch's dimension, and the caller vouches for the destination.
    unsafe { batch.device().launch(kernel, launch, &job) }
}

pub(super) fn decoder(scalar: &Scalar) -> Decoder {
    let [_, _, bases, _] = tables(scalar);
    Decoder {
        layout: scalar.layout,
        dim: scalar.dim as u32,
        bits: scalar.codec.bits(),
        bytes: scalar.codec.code_bytes(scalar.dim).next_multiple_of(4) as u32,
        table: bases,
        positions: Global::NULL,
        reciprocal: 0,
    }
}
