//! k-means and the codecs.

pub mod bytes;
pub mod codecs;
pub mod kmeans;
pub mod rabitq;
