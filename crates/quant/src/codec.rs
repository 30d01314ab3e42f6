//! The ways of storing a vector, and their names.

use std::fmt;
use std::str::FromStr;

use warpnear_core::{Error, Metric, Result};
use warpnear_kernels::quant::rabitq::Planes;
use warpnear_kernels::search::rows::Format;
use warpnear_tensor::MAX_DIM;

/// PQ's rotation is a square matrix, found in time that is cubic in the dimension.
const MAX_ROTATED_DIM: usize = 4096;

/// How a vector is stored. It parses from, and prints as, the name given here.
///
/// ```
/// use warpnear_quant::{Codec, Rotation};
///
/// assert_eq!("pq32x4".parse::<Codec>()?, Codec::pq(32, 4));
/// assert_eq!(Codec::rotated_pq(16, 8, Rotation::Learned).to_string(), "opq16");
/// assert_eq!(Codec::Sq6.code_bytes(100), 75);
/// # Ok::<(), warpnear_quant::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// `flat`: no compression.
    #[default]
    Flat,
    /// `f16`: IEEE half precision. Values beyond ±65,504 are refused.
    F16,
    /// `bf16`: the upper half of each `f32`, rounded.
    Bf16,
    /// `sq8`: 256 levels across each column's trained range.
    Sq8,
    /// `sq8-uniform`: 256 levels across one range for all columns.
    Sq8Uniform,
    /// `sq8-direct`: whole numbers from 0 to 255. Fractions are rounded down, and other values refused.
    Sq8Direct,
    /// `sq8-signed`: whole numbers from −128 to 127. Fractions are rounded down, and other values refused.
    Sq8Signed,
    /// `sq6`: 64 levels across each column's trained range.
    Sq6,
    /// `sq4`: 16 levels across each column's trained range.
    Sq4,
    /// `sq4-uniform`: 16 levels across one range for all columns.
    Sq4Uniform,
    /// `pqM` or `pqMxB`: product quantization. `rpq` has a random rotation, and `opq` a learned one.
    #[non_exhaustive]
    Pq {
        /// M, the number of sub-vectors. Where it does not divide the dimension, the first are one longer.
        codes: usize,
        /// B, the bits of each code: 4 to 8.
        bits: u32,
        /// What is done to a vector before it is split.
        rotation: Rotation,
    },
    /// `rq1` to `rq8`: RaBitQ, which has nothing to train. An index's distances are unbiased estimates.
    #[non_exhaustive]
    Rq {
        /// The bits for each dimension: 1 to 8.
        bits: u32,
        /// Whether a seeded random rotation comes first. Faiss's files have none, and give `rq4-unrotated` and its like.
        rotated: bool,
    },
}

/// How vectors are turned before they are encoded. Every metric but `l1` is the same afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rotation {
    /// They are left as they are.
    #[default]
    None,
    /// A seeded random rotation, which spreads the variance evenly over the sub-vectors.
    Random,
    /// A rotation trained to lower the quantization error (OPQ).
    Learned,
}

const SCALAR_NAMES: [(Codec, &str); 10] = [
    (Codec::Flat, "flat"),
    (Codec::F16, "f16"),
    (Codec::Bf16, "bf16"),
    (Codec::Sq8, "sq8"),
    (Codec::Sq8Uniform, "sq8-uniform"),
    (Codec::Sq8Direct, "sq8-direct"),
    (Codec::Sq8Signed, "sq8-signed"),
    (Codec::Sq6, "sq6"),
    (Codec::Sq4, "sq4"),
    (Codec::Sq4Uniform, "sq4-uniform"),
];

const UNROTATED: &str = "-unrotated";

impl Rotation {
    fn prefix(self) -> &'static str {
        match self {
            Self::None => "pq",
            Self::Random => "rpq",
            Self::Learned => "opq",
        }
    }
}

impl Codec {
    /// Product quantization into `codes` codes of `bits` bits each.
    pub const fn pq(codes: usize, bits: u32) -> Self {
        Self::rotated_pq(codes, bits, Rotation::None)
    }

    /// Product quantization of rotated vectors.
    pub const fn rotated_pq(codes: usize, bits: u32, rotation: Rotation) -> Self {
        Self::Pq { codes, bits, rotation }
    }

    /// RaBitQ with `bits` bits for each dimension.
    pub const fn rq(bits: u32) -> Self {
        Self::Rq { bits, rotated: true }
    }

    /// The same as Faiss has it.
    #[doc(hidden)]
    pub const fn unrotated_rq(bits: u32) -> Self {
        Self::Rq { bits, rotated: false }
    }

    /// The rotation that comes before encoding.
    pub fn rotation(self) -> Rotation {
        match self {
            Self::Pq { rotation, .. } => rotation,
            Self::Rq { rotated: true, .. } => Rotation::Random,
            _ => Rotation::None,
        }
    }

    /// Whether it has a rotation, and that is a matrix.
    #[doc(hidden)]
    pub fn has_matrix(self) -> bool {
        matches!(self, Self::Pq { rotation, .. } if rotation != Rotation::None)
    }

    /// The layout of its codes, if it is RaBitQ. Their scores are estimates, and not those of the decoded rows.
    #[doc(hidden)]
    pub fn planes(self, dim: usize) -> Option<Planes> {
        let Self::Rq { bits, .. } = self else { return None };
        Some(Planes { dim: dim.try_into().ok()?, bits })
    }

    /// The bytes that a vector of `dim` dimensions takes.
    pub fn code_bytes(self, dim: usize) -> usize {
        if let Some(planes) = self.planes(dim).filter(|_| self.check_shape(dim).is_ok()) {
            return planes.bytes() as usize;
        }
        let count = if let Self::Pq { codes, .. } = self { codes } else { dim };
        count.saturating_mul(self.bits() as usize).div_ceil(8)
    }

    /// The bits of each stored number.
    #[doc(hidden)]
    pub fn bits(self) -> u32 {
        match self {
            Self::Flat => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Sq8 | Self::Sq8Uniform | Self::Sq8Direct | Self::Sq8Signed => 8,
            Self::Sq6 => 6,
            Self::Sq4 | Self::Sq4Uniform => 4,
            Self::Pq { bits, .. } | Self::Rq { bits, .. } => bits,
        }
    }

    /// Whether the codec can store a row's difference from its centroid.
    #[doc(hidden)]
    pub fn suits_residuals(self) -> bool {
        self != Self::Flat && !self.is_direct()
    }

    fn is_direct(self) -> bool {
        matches!(self, Self::Sq8Direct | Self::Sq8Signed)
    }

    /// Checks that the codec can store vectors of `dim` dimensions for searches under `metric`.
    #[doc(hidden)]
    pub fn check(self, dim: usize, metric: Metric) -> Result<()> {
        self.check_shape(dim)?;
        let conflict = match metric {
            _ if metric.reads_bits() => {
                "IVF and its codecs hold numbers, not packed bits; use a flat or a cagra index"
            }
            _ if !metric.has_product_bound() && matches!(self, Self::Rq { .. }) => {
                "it estimates inner products; use a scalar codec or plain pq"
            }
            _ if !metric.has_product_bound() && self.rotation() != Rotation::None => {
                "a rotation changes l1 distances; use plain pq"
            }
            _ if metric.normalizes() && self.is_direct() => {
                "it holds whole numbers, and vectors are stored at unit length; use flat or sq8"
            }
            _ => return Ok(()),
        };
        Err(Error::InvalidInput(format!("{self} cannot be used with the {metric} metric: {conflict}")))
    }

    pub(crate) fn check_shape(self, dim: usize) -> Result<()> {
        Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
        if self.has_matrix() {
            Error::check_range("the dimension of rotated vectors", dim, 1..=MAX_ROTATED_DIM)?;
        }
        self.check_codes(dim)
    }

    fn check_codes(self, most: usize) -> Result<()> {
        if let Self::Rq { bits, .. } = self {
            return Error::check_range("the number of RaBitQ's bits", bits as usize, 1..=8);
        }
        let Self::Pq { codes, bits, .. } = self else { return Ok(()) };
        Error::check_range("the number of bits in a PQ code", bits as usize, 4..=8)?;
        Error::check_range("the number of PQ codes, which the dimension limits,", codes, 1..=most)
    }

    fn parse_rq(name: &str) -> Option<Self> {
        let shape = name.strip_prefix("rq")?;
        let bits = shape.strip_suffix(UNROTATED);
        Some(Self::Rq { bits: bits.unwrap_or(shape).parse().ok()?, rotated: bits.is_none() })
    }

    fn parse_pq(name: &str, rotation: Rotation) -> Option<Self> {
        let shape = name.strip_prefix(rotation.prefix())?;
        let (codes, bits) = shape.split_once('x').unwrap_or((shape, "8"));
        Some(Self::rotated_pq(codes.parse().ok()?, bits.parse().ok()?, rotation))
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pq { codes, bits: 8, rotation } => formatter.pad(&format!("{}{codes}", rotation.prefix())),
            Self::Pq { codes, bits, rotation } => {
                formatter.pad(&format!("{}{codes}x{bits}", rotation.prefix()))
            }
            Self::Rq { bits, rotated } => {
                formatter.pad(&format!("rq{bits}{}", if rotated { "" } else { UNROTATED }))
            }
            _ => formatter.pad(SCALAR_NAMES.iter().find(|(codec, _)| codec == self).ok_or(fmt::Error)?.1),
        }
    }
}

impl FromStr for Codec {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let scalar = SCALAR_NAMES.iter().find(|(_, known)| *known == name).map(|(codec, _)| *codec);
        let rotations = [Rotation::None, Rotation::Random, Rotation::Learned];
        let codec =
            scalar.or_else(|| rotations.into_iter().find_map(|rotation| Self::parse_pq(name, rotation)));
        let codec = codec.or_else(|| Self::parse_rq(name)).ok_or_else(|| {
            Error::InvalidInput(format!(
                "unknown codec `{name}`; use {}, rq1 to rq8, pqM or pqMxB (M codes of B bits, such as pq32x4), \
                 or opq or rpq in place of pq for a learned or random rotation",
                SCALAR_NAMES.map(|(_, name)| name).join(", ")
            ))
        })?;
        codec.check_codes(MAX_DIM).map(|()| codec)
    }
}

warpnear_core::serde_as_name!(Codec);
