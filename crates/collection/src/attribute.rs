//! The values that rows are chosen by.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// What a row has under a name. Rust's text, numbers, booleans and lists of those convert to it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// True or false, which are not numbers.
    Bool(bool),
    /// A whole number. It equals the float of the same value.
    Integer(i64),
    /// Any float but NaN.
    Float(f64),
    /// Any Unicode, ordered by code point.
    Text(Arc<str>),
    /// Any of the above. A row meets a condition if one of them does.
    List(Box<[Attribute]>),
}

macro_rules! convert {
    ($($variant:ident: $($type:ty),+;)+) => {$($(
        impl From<$type> for Attribute {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

convert! {
    Bool: bool;
    Integer: i32, u32, i64;
    Float: f32, f64;
    Text: &str, String, Arc<str>;
}

impl<T: Into<Attribute>> From<Vec<T>> for Attribute {
    fn from(values: Vec<T>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Attribute>, const N: usize> From<[T; N]> for Attribute {
    fn from(values: [T; N]) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }
}

impl Attribute {
    /// A list's values, or else itself.
    pub(crate) fn values(&self) -> &[Self] {
        if let Self::List(values) = self { values } else { std::slice::from_ref(self) }
    }

    /// The same as they are compared.
    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        self.values().iter().filter_map(|value| Term::of(value).ok())
    }

    /// About what it takes outside itself.
    pub(crate) fn heap_bytes(&self) -> usize {
        let own =
            |value: &Self| size_of::<Self>() + if let Self::Text(text) = value { text.len() } else { 0 };
        self.values().iter().map(own).sum()
    }
}

/// One value as conditions compare it. Booleans come before numbers, and those before text.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    Bool(bool),
    Integer(i64),
    /// It equals no `i64`, and is not NaN.
    Float(f64),
    Text(Arc<str>),
}

/// The least float above every `i64`.
const BEYOND_INTEGERS: f64 = (1u64 << 63) as f64;

impl Term {
    /// Fails with what the value is instead.
    pub fn of(value: &Attribute) -> Result<Self, &'static str> {
        match *value {
            Attribute::Bool(flag) => Ok(Self::Bool(flag)),
            Attribute::Integer(number) => Ok(Self::Integer(number)),
            Attribute::Float(number) if number.is_nan() => Err("NaN"),
            Attribute::Float(number)
                if number.fract() == 0.0 && (-BEYOND_INTEGERS..BEYOND_INTEGERS).contains(&number) =>
            {
                Ok(Self::Integer(number as i64))
            }
            Attribute::Float(number) => Ok(Self::Float(number)),
            Attribute::Text(ref text) => Ok(Self::Text(text.clone())),
            Attribute::List(_) => Err("a list"),
        }
    }

    /// Whether both are booleans, both numbers or both text. Only those are greater or less than each other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.class() == other.class()
    }

    fn class(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Integer(_) | Self::Float(_) => 1,
            Self::Text(_) => 2,
        }
    }
}

/// Exact, where converting the integer would round it.
fn compare(integer: i64, float: f64) -> Ordering {
    if i128::from(integer) <= float.floor() as i128 { Ordering::Less } else { Ordering::Greater }
}

impl Ord for Term {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (&Self::Integer(a), &Self::Float(b)) => compare(a, b),
            (&Self::Float(a), &Self::Integer(b)) => compare(b, a).reverse(),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            _ => self.class().cmp(&other.class()),
        }
    }
}

impl PartialOrd for Term {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Term {}

impl Hash for Term {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(flag) => flag.hash(state),
            Self::Integer(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Text(text) => text.hash(state),
        }
    }
}
