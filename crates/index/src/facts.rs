//! What an index tells about itself.

use std::fmt;

use crate::Index;

/// One of an index's [`facts`](crate::Index::facts).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fact {
    /// A count or an id.
    Number(i64),
    /// A share, such as a recall.
    Real(f64),
    /// Yes or no.
    Flag(bool),
    /// A name.
    Text(String),
    /// Several facts.
    List(Vec<Fact>),
}

impl Fact {
    #[doc(hidden)]
    pub fn count(count: usize) -> Self {
        Self::Number(count as i64)
    }

    #[doc(hidden)]
    pub fn text(name: impl ToString) -> Self {
        Self::Text(name.to_string())
    }

    #[doc(hidden)]
    pub fn describe(index: &dyn Index, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = formatter.debug_struct("Index");
        index.facts().iter().for_each(|(name, fact)| _ = all.field(name, &format_args!("{fact}")));
        all.field("device", index.device()).finish()
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Real(number) => number.fmt(formatter),
            Self::Flag(flag) => flag.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
            Self::List(facts) => formatter.pad(&Vec::from_iter(facts.iter().map(Self::to_string)).join(", ")),
        }
    }
}
