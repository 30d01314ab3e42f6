//! The codecs: training, fused encoding, decoding and rotation.

pub mod decoder;
pub mod inspect;
pub mod pq;
pub mod rotate;
pub mod scalar;
pub(super) mod source;

pub use decoder::{Decode, Decoder, Layout};
pub use source::{Destination, Source};

crate::kernels! {
    module "codecs" for "sm_80";
    INSPECT: inspect_rows(inspect::Inspect) = inspect::inspect, threads 256, blocks 3;
    RANGES: column_ranges(inspect::Ranges) = inspect::ranges, threads 256, blocks 2;
    ENCODE: encode_scalars(scalar::Encode) = scalar::encode, threads 256, blocks 3;
    ENCODE_USUAL: encode_sq8_floats(scalar::Encode) = scalar::encode_usual, threads 256, blocks 4;
    DECODE: decode_rows(Decode<Decoder>) = decoder::decode, threads 256, blocks 4;
    ROTATE: rotate_rows(rotate::Rotate) = rotate::rotate, threads 128, blocks 3;
}
