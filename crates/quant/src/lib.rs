//! k-means and vector quantizers.
//!
//! A [`Codec`] names a way to store a vector, and a [`Quantizer`] is one that has been trained: it encodes and
//! decodes. [`kmeans`] clusters rows.

mod batch;
mod byte_grid;
mod centroids;
mod codec;
mod coder;
pub mod kmeans;
mod packing;
mod pq;
mod quantizer;
mod rabitq;
mod refit;
mod rotation;
mod sample;
mod scalar;
mod scheme;
mod sums;

pub use codec::{Codec, Rotation};
pub use quantizer::{Quantizer, QuantizerParams};
#[doc(no_inline)]
pub use warpnear_tensor::{Device, Error, Matrix, MatrixView, Result, Vectors, bf16, f16};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use warpnear_kernels::quant::rabitq::Planes;

    pub use crate::batch::{Batch, scattered};
    pub use crate::byte_grid::{ByteCodes, ByteGrid};
    pub use crate::centroids::{Centroids, NO_CLUSTER};
    pub use crate::coder::Coder;
    pub use crate::kmeans::train::train_centroids;
    pub use crate::rabitq::{LevelSummer, PanelMaker, write_code};
    pub use crate::refit::{Candidate, Population, Refit};
    pub use crate::rotation::Rotator;
    pub use crate::rotation::hadamard::Hadamard;
    pub use crate::sample::Sample;
    pub use crate::scheme::Decoding;
    pub use crate::sums::{Costs, Summer, Table, Term};
}
