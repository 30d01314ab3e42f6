//! k-means and vector quantizers.

mod centroids;
pub mod kmeans;
mod sample;

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::centroids::{Centroids, NO_CLUSTER};
    pub use crate::kmeans::train::train_centroids;
    pub use crate::sample::{Sample, Sampled};
}
