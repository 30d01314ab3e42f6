//! k-means and vector quantizers.

mod batch;
mod centroids;
mod codec;
mod coder;
pub mod kmeans;
mod packing;
mod pq;
mod quantizer;
mod rotation;
mod sample;
mod scalar;
mod sums;

pub use codec::{Codec, Rotation};
pub use quantizer::{Quantizer, QuantizerParams};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::Batch;
    pub use crate::centroids::{Centroids, NO_CLUSTER};
    pub use crate::coder::Coder;
    pub use crate::kmeans::train::train_centroids;
    pub use crate::rotation::Rotator;
    pub use crate::sample::Sample;
    pub use crate::sums::{Costs, Summer, Table, Term};
}
