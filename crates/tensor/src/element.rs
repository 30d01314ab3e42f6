//! The types that matrices hold.

use std::fmt;

use half::{bf16, f16};
use warpnear_core::{Error, Metric, Result};
use warpnear_kernels::search::rows;

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// What a [`Matrix`](crate::Matrix) can hold: an [`Element`], or the `i64` and `u32` of ids.
///
/// It is sealed, so that later releases can add types.
pub trait Value: sealed::Sealed + Copy + Send + Sync + PartialEq + fmt::Debug {}

/// What vectors are made of: `f32`, `f16`, `bf16`, `u8` or `i8`.
pub trait Element: Value {
    /// This type as a run-time value.
    const TYPE: ElementType;
}

/// An [`Element`] type as a run-time value. It prints as the type's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum ElementType {
    /// Single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// Whole numbers from 0 to 255.
    U8,
    /// Whole numbers from −128 to 127.
    I8,
}

impl ElementType {
    /// Every element type.
    pub const ALL: &[Self] = &[Self::F32, Self::F16, Self::Bf16, Self::U8, Self::I8];

    /// The size of one element in bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::U8 | Self::I8 => 1,
        }
    }

    /// Checks that `metric` can read vectors of this type, called `what` in the message.
    #[doc(hidden)]
    pub fn check_metric(self, what: &str, metric: Metric) -> Result<()> {
        if self == Self::U8 || !metric.reads_bits() {
            return Ok(());
        }
        Err(Error::InvalidInput(format!(
            "the {metric} metric compares packed bits, but the {what} are {self}; pack them into u8, eight bits to \
             an element as numpy.packbits does, convert them to u8 if they are such bytes already, or use a \
             metric of numbers such as l1"
        )))
    }

    /// The same as an enum that other crates can match in full.
    #[doc(hidden)]
    #[inline]
    pub fn for_kernels(self) -> rows::Element {
        match self {
            Self::F32 => rows::Element::F32,
            Self::F16 => rows::Element::F16,
            Self::Bf16 => rows::Element::Bf16,
            Self::U8 => rows::Element::U8,
            Self::I8 => rows::Element::I8,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

macro_rules! values {
    ($($type:ty $(=> $variant:ident)?),*) => {$(
        impl sealed::Sealed for $type {}
        impl Value for $type {}
        $(impl Element for $type {
            const TYPE: ElementType = ElementType::$variant;
        })?
    )*};
}

values!(f32 => F32, f16 => F16, bf16 => Bf16, u8 => U8, i8 => I8, i64, u32);
