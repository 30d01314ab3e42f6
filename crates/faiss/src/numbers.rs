//! Faiss's numbers for metrics and scalar codecs.

use warpnear_ivf::Codec;
use warpnear_tensor::Metric;

/// A header with a higher metric than this has an argument for it.
pub const LAST_PLAIN_METRIC: i32 = 1;

/// A graph's `efConstruction`, unless its user sets another.
pub const EF_CONSTRUCTION: i32 = 40;

/// Each with the tag of a flat index under it.
pub const METRICS: [(i32, Metric, &[u8; 4]); 3] =
    [(0, Metric::InnerProduct, b"IxFI"), (1, Metric::L2, b"IxF2"), (2, Metric::L1, b"IxFl")];

pub const OTHER_METRICS: [(i32, &str); 8] = [
    (3, "Linf"),
    (4, "Lp"),
    (20, "Canberra"),
    (21, "BrayCurtis"),
    (22, "JensenShannon"),
    (23, "Jaccard"),
    (24, "NaNEuclidean"),
    (25, "Gower"),
];

/// By `qtype`.
pub const SCALAR_CODECS: [Codec; 9] = [
    Codec::Sq8,
    Codec::Sq4,
    Codec::Sq8Uniform,
    Codec::Sq4Uniform,
    Codec::F16,
    Codec::Sq8Direct,
    Codec::Sq6,
    Codec::Bf16,
    Codec::Sq8Signed,
];

/// By `IndexPQ.search_type`.
pub const SEARCH_TYPES: [&str; 6] =
    ["ST_PQ", "ST_HE", "ST_generalized_HE", "ST_SDC", "ST_polysemous", "ST_polysemous_generalize"];
