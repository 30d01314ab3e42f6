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
    /// `hamming`: how many bits differ. Rows and queries are `u8`, with eight bits in each element.
    Hamming,
}

/// What a metric works out from two vectors.
///
/// Other crates match on this and never with a wildcard, so a new form fails to compile wherever it needs a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The sum of the squares of the differences.
    Squares,
    /// The sum of the sizes of the differences.
    Gaps,
    /// The inner product.
    Product,
    /// Half the `Squares` of the unit vectors.
    Angle,
    /// The count of the bits that differ. Vectors are bytes of packed bits, not numbers.
    Bits,
}

impl Metric {
    /// Every metric.
    pub const ALL: &[Self] =
        &[Self::L2, Self::Euclidean, Self::InnerProduct, Self::Cosine, Self::L1, Self::Hamming];

    /// Those that read elements as numbers. They take every element type, and every index takes them.
    pub const NUMERIC: &[Self] = &[Self::L2, Self::Euclidean, Self::InnerProduct, Self::Cosine, Self::L1];

    /// The name, the form, and whether users see the square root.
    #[inline]
    fn definition(self) -> (&'static str, Form, bool) {
        match self {
            Self::L2 => ("l2", Form::Squares, false),
            Self::Euclidean => ("euclidean", Form::Squares, true),
            Self::InnerProduct => ("ip", Form::Product, false),
            Self::Cosine => ("cosine", Form::Angle, false),
            Self::L1 => ("l1", Form::Gaps, false),
            Self::Hamming => ("hamming", Form::Bits, false),
        }
    }

    /// The distance that pads a row with too few results: +∞, or −∞ for the inner product.
    pub fn padding(self) -> f32 {
        if self.is_similarity() { f32::NEG_INFINITY } else { f32::INFINITY }
    }
}

#[doc(hidden)]
impl Metric {
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    #[inline]
    pub fn form(self) -> Form {
        self.definition().1
    }

    #[inline]
    pub fn is_root(self) -> bool {
        self.definition().2
    }

    /// Whether the largest comes first. Then a row need not be its own nearest.
    #[inline]
    pub fn is_similarity(self) -> bool {
        match self.form() {
            Form::Product => true,
            Form::Squares | Form::Gaps | Form::Angle | Form::Bits => false,
        }
    }

    /// What distances are multiplied by, for the nearest to be the least.
    pub fn sign(self) -> f32 {
        self.padding().signum()
    }

    /// Whether vectors count at unit length.
    #[inline]
    pub fn normalizes(self) -> bool {
        match self.form() {
            Form::Angle => true,
            Form::Squares | Form::Gaps | Form::Product | Form::Bits => false,
        }
    }

    /// Whether an inner product bounds it. Then a rotation does not change it either.
    #[inline]
    pub fn has_product_bound(self) -> bool {
        match self.form() {
            Form::Squares | Form::Product | Form::Angle => true,
            Form::Gaps | Form::Bits => false,
        }
    }

    /// Whether vectors are packed bits.
    #[inline]
    pub fn reads_bits(self) -> bool {
        match self.form() {
            Form::Bits => true,
            Form::Squares | Form::Gaps | Form::Product | Form::Angle => false,
        }
    }

    /// Whether it stays the same when all vectors are moved alike.
    pub fn ignores_origin(self) -> bool {
        !self.is_similarity() && !self.normalizes() && !self.reads_bits()
    }

    /// A metric that ranks rows as this one does, and whose distances fit an f32 at any scale of the data.
    pub fn ranking(self) -> Self {
        if self == Self::L2 { Self::Euclidean } else { self }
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
            let known = Vec::from_iter(Self::ALL.iter().map(|metric| metric.name())).join(", ");
            Error::InvalidInput(format!("unknown metric `{name}`; use one of {known}"))
        })
    }
}

crate::serde_as_name!(Metric);
