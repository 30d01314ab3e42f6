//! What a row has besides its vector.

use std::fmt;
use std::sync::Arc;

use crate::attribute::Term;
use crate::{Attribute, Error, Result};

/// What a row is known by. All keys of a collection are of one type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Key {
    /// Any `i64`.
    Integer(i64),
    /// Any Unicode.
    Text(Arc<str>),
}

impl Key {
    /// The text, unless it is an integer.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The integer, unless it is text.
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = *self { Some(number) } else { None }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        if self.as_str().is_some() { "text" } else { "integer" }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

macro_rules! convert {
    ($($type:ty => |$value:ident| $key:expr;)+) => {$(
        impl From<$type> for Key {
            fn from($value: $type) -> Self {
                $key
            }
        }
    )+};
}

convert! {
    i64 => |number| Self::Integer(number);
    i32 => |number| Self::Integer(number.into());
    u32 => |number| Self::Integer(number.into());
    &i64 => |number| Self::Integer(*number);
    &str => |text| Self::Text(text.into());
    String => |text| Self::Text(text.into());
    &String => |text| Self::Text(text.as_str().into());
    &Key => |key| key.clone();
}

/// A row's key, attributes and payload. A key alone converts to one.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(crate) key: Key,
    /// Sorted by their distinct names.
    pub(crate) attributes: Vec<(Arc<str>, Attribute)>,
    pub(crate) payload: Option<Arc<[u8]>>,
}

impl<K: Into<Key>> From<K> for Record {
    fn from(key: K) -> Self {
        Self::new(key)
    }
}

impl Record {
    /// One with only a key.
    pub fn new(key: impl Into<Key>) -> Self {
        Self { key: key.into(), attributes: Vec::new(), payload: None }
    }

    /// Sets an attribute.
    #[must_use]
    pub fn with(mut self, name: impl Into<Arc<str>>, value: impl Into<Attribute>) -> Self {
        let (name, value) = (name.into(), value.into());
        match self.place_of(&name) {
            Ok(place) => self.attributes[place].1 = value,
            Err(place) => {
                // A collection keeps this very list for each of its rows.
                self.attributes.reserve_exact(1);
                self.attributes.insert(place, (name, value));
            }
        }
        self
    }

    /// Sets bytes that the collection keeps and never reads.
    #[must_use]
    pub fn with_payload(self, payload: impl AsRef<[u8]>) -> Self {
        Self { payload: Some(payload.as_ref().into()), ..self }
    }

    /// What the row is known by.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// One attribute, if the row has it.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.place_of(name).ok().map(|place| &self.attributes[place].1)
    }

    /// All its attributes, in the order of their names.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.attributes.iter().map(|(name, value)| (&**name, value))
    }

    /// The payload, if it has one.
    pub fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    fn place_of(&self, name: &str) -> std::result::Result<usize, usize> {
        self.attributes.binary_search_by(|(own, _)| (**own).cmp(name))
    }

    /// Refuses values that no condition could compare.
    pub(crate) fn check(&self, row: usize) -> Result<()> {
        for (name, attribute) in self.attributes() {
            if let Some(kind) = attribute.values().iter().find_map(|value| Term::of(value).err()) {
                return Err(Error::InvalidInput(format!(
                    "the attribute {name:?} of row {row} holds {kind}; use text, numbers, booleans or a flat list of \
                     those, and leave out a value that is missing"
                )));
            }
        }
        Ok(())
    }

    /// About what its attributes take.
    pub(crate) fn attribute_bytes(&self) -> usize {
        self.attributes().map(|(name, value)| name.len() + value.heap_bytes()).sum()
    }
}

/// A copy of all that a collection has of a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StoredRow {
    /// Its key, attributes and payload.
    pub record: Record,
    /// Its values, which `f32` holds exactly.
    pub vector: Vec<f32>,
}
