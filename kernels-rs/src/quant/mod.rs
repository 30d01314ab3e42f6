//! k-means and the codecs.

pub mod codecs;
pub mod kmeans;
pub mod rabitq;
