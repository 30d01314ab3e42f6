//! Numbers as files store them, and what they become.

use warpnear_tensor::{ElementType, bf16, f16};

use crate::Parsed;

/// Floats up to here hold every whole number.
const EXACT_F64: f64 = (1u64 << 53) as f64;
const EXACT_F32: f32 = (1u32 << 24) as f32;

/// How one number is stored. Integers have this many bytes, at most 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // each is named after its type
pub enum Stored {
    Signed(usize),
    Unsigned(usize),
    Bool,
    F16,
    Bf16,
    F32,
    F64,
}

/// One number from a file, without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    F32(f32),
    F64(f64),
}

/// A number as the sum of two floats, which hold any 64-bit integer too.
#[derive(Clone, Copy, Debug)]
pub struct Exact {
    pub rounded: f64,
    pub rest: f64,
}

impl Exact {
    #[inline]
    pub fn minus(self, other: f64) -> f64 {
        // Adding nothing would turn −0 into 0.
        if self.rest == 0.0 { self.rounded - other } else { self.rounded - other + self.rest }
    }
}

impl Number {
    /// What an empty cell stands for.
    pub const MISSING: Self = Self::F32(f32::NAN);

    pub fn rounded(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::F32(value) => value.into(),
            Self::F64(value) => value,
        }
    }

    #[inline]
    pub fn to_f32(self) -> Parsed<f32> {
        match self {
            Self::Integer(value) => Ok(value as f32),
            Self::F32(value) => Ok(value),
            Self::F64(value) => to_f32(value),
        }
    }

    pub fn to_id(self) -> Parsed<i64> {
        let (value, exact) = match self {
            Self::Integer(value) => {
                return value
                    .try_into()
                    .map_err(|_| format!("{value} does not fit an id, which is an int64"));
            }
            Self::F32(value) => (value.into(), value.abs() < EXACT_F32),
            Self::F64(value) => (value, value.abs() < EXACT_F64),
        };
        match value.fract() == 0.0 {
            true if exact => Ok(value as i64),
            true => Err(format!("{value:e} is a float too large to be exact; save ids as integers")),
            false if value.is_nan() => {
                Err("an id is missing or NaN; give each row one; only a list of candidates takes -1 for none"
                    .into())
            }
            false => Err(format!("{value} is not a whole number, so it cannot be an id")),
        }
    }

    #[inline]
    pub fn exact(self) -> Exact {
        match self {
            // Converting 128 bits is slow.
            Self::Integer(value) if value.unsigned_abs() < 1 << 53 => {
                Exact { rounded: value as i64 as f64, rest: 0.0 }
            }
            Self::Integer(value) => {
                Exact { rounded: value as f64, rest: (value - value as f64 as i128) as f64 }
            }
            _ => Exact { rounded: self.rounded(), rest: 0.0 },
        }
    }
}

impl Stored {
    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// The element type with the same bits, if there is one.
    pub fn element(self) -> Option<ElementType> {
        match self {
            Self::Signed(1) => Some(ElementType::I8),
            Self::Unsigned(1) | Self::Bool => Some(ElementType::U8),
            Self::F16 => Some(ElementType::F16),
            Self::Bf16 => Some(ElementType::Bf16),
            Self::F32 => Some(ElementType::F32),
            _ => None,
        }
    }

    /// The number whose bits are the low ones of `bits`.
    #[inline]
    pub fn number(self, bits: u64) -> Number {
        let unused = 64 - 8 * self.size();
        match self {
            Self::Signed(_) => Number::Integer(((bits << unused) as i64 >> unused).into()),
            Self::Unsigned(_) | Self::Bool => Number::Integer(bits.into()),
            Self::F16 => Number::F32(f16::from_bits(bits as u16).into()),
            Self::Bf16 => Number::F32(bf16::from_bits(bits as u16).into()),
            Self::F32 => Number::F32(f32::from_bits(bits as u32)),
            Self::F64 => Number::F64(f64::from_bits(bits)),
        }
    }
}

#[inline]
pub fn to_f32(value: f64) -> Parsed<f32> {
    match value as f32 {
        rounded if rounded.is_infinite() && value.is_finite() => {
            Err(format!("{value:e} is too large for a 32-bit float; scale the data down"))
        }
        rounded => Ok(rounded),
    }
}
