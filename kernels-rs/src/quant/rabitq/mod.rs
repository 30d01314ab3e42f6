//! RaBitQ: its rotation, its encoder and the format of its codes. The CPU shares their arithmetic.

pub mod encode;
pub mod hadamard;
mod planes;

pub use planes::{GROUP, Planes};

use super::codecs::decoder::{self, Decode};

crate::kernels! {
    module "rabitq" for "sm_80";
    ROTATE: rotate_hadamard(hadamard::Rotate) = hadamard::rotate, threads 256, blocks 4;
    ENCODE: encode_planes(encode::Encode) = encode::encode, threads 256, blocks 4;
    DECODE: decode_planes(Decode<Planes>) = decoder::decode, threads 256, blocks 4;
}
