//! The quantizers, on every device.

mod appends;
mod inputs;
mod product;
mod rabitq;
mod reference;
mod rotation;
mod scalar;

use warpnear_quant::{Codec, Quantizer, QuantizerParams};
use warpnear_tensor::Vectors;
use warpnear_tests::{Device, Result, Rows, sized};

fn codec(name: &str) -> Codec {
    name.parse().expect("the tests name codecs that exist")
}

/// Trains with few iterations in the simulator, where they are slow.
fn train<'a>(device: &Device, name: &str, rows: impl Into<Vectors<'a>>) -> Result<Quantizer> {
    let params = QuantizerParams::new(codec(name)).iterations(sized(device, [3, 25, 25]));
    Quantizer::train(device, rows, &params)
}

fn round_trip(quantizer: &Quantizer, rows: &Rows) -> Result<Rows> {
    Ok(Rows::from_values(quantizer.decode(&quantizer.encode(rows)?)?.to_vec()?, rows.dim()))
}

/// The mean squared distance of a row from its decoded form.
fn distortion(quantizer: &Quantizer, rows: &Rows) -> Result<f64> {
    Ok(reference::squared_distance(rows.values(), round_trip(quantizer, rows)?.values()) / rows.rows() as f64)
}
