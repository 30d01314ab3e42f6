//! How nearness is measured.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How the distance between two vectors is measured. It parses from, and prints as, the name given here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// `l2`: the squared Euclidean distance.
    #[default]
    L2,
    /// `euclidean`: the square root of `l2`.
    Euclidean,
    /// `ip`: the inner product. The largest comes first.
    InnerProduct,
    /// `cosine`: one minus the cosine of the angle. A zero vector is at 1 from everything.
    Cosine,
    /// `l1`: the sum of absolute differences.
    L1,
}

impl Metric {
    /// Every metric.
    pub const ALL: &[Self] = &[Self::L2, Self::Euclidean, Self::InnerProduct, Self::Cosine, Self::L1];

    /// The distance that pads a row with too few results: +∞, or −∞ for the inner product.
    pub fn padding(self) -> f32 {
        if self == Self::InnerProduct { f32::NEG_INFINITY } else { f32::INFINITY }
    }

    fn name(self) -> &'static str {
        match self {
            Self::L2 => "l2",
            Self::Euclidean => "euclidean",
            Self::InnerProduct => "ip",
            Self::Cosine => "cosine",
            Self::L1 => "l1",
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|metric| metric.name() == name).ok_or_else(|| {
            Error::InvalidInput(format!("unknown metric `{name}`; use l2, euclidean, ip, cosine or l1"))
        })
    }
}
