//! Which rows a search may return, by their attributes.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ops::Not;
use std::sync::{Arc, LazyLock};

use crate::attribute::Term;
use crate::{Attribute, Error, Record, Result};

/// A test of a row's attributes. Clones are cheap, and `!` gives the opposite.
///
/// A row with a list passes a comparison if one of its values does. Values of different types are unequal, and neither
/// is greater. A row without the attribute passes no comparison, and so passes its opposite. A condition that compares with
/// NaN or a list, or is past a limit, is an error of the call that uses it.
///
/// ```
/// use warpnear_collection::Condition;
///
/// let recent = Condition::at_least("year", 2020).and(!Condition::one_of("tags", ["draft", "spam"]));
/// let wanted = Condition::equals("tenant", "a").and(recent);
/// ```
#[derive(Clone)]
pub struct Condition(Arc<Node>);

struct Node {
    test: Test,
    hash: u64,
    /// How deep `Any` and `Not` nest in it. `All` never holds another.
    depth: usize,
    parts: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    /// It passes the rows whose attribute is as `Clause` says or, unless `is_met`, the others.
    Attribute {
        name: Arc<str>,
        clause: Clause,
        is_met: bool,
    },
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Condition),
    /// What is wrong with it.
    Invalid(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Clause {
    Present,
    /// Sorted.
    OneOf(Vec<Term>),
    /// On this side of the bound.
    Beyond {
        bound: Term,
        side: Ordering,
        or_equal: bool,
    },
}

impl Clause {
    fn passes(&self, attribute: &Attribute) -> bool {
        match self {
            Self::Present => true,
            Self::OneOf(terms) => attribute.terms().any(|term| terms.binary_search(&term).is_ok()),
            Self::Beyond { bound, side, or_equal } => attribute
                .terms()
                .any(|term| term.is_like(bound) && (term.cmp(bound) == *side || *or_equal && term == *bound)),
        }
    }
}

impl Condition {
    /// How deep conditions may nest.
    pub const MOST_DEPTH: usize = 32;

    /// How many conditions one may be made of. The values of [`one_of`](Self::one_of) do not count.
    pub const MOST_PARTS: usize = 65_536;

    /// Every row passes.
    pub fn always() -> Self {
        Self::all([])
    }

    /// The row has this attribute.
    pub fn has(name: &str) -> Self {
        Self::of_attribute(name, Ok(Clause::Present))
    }

    /// The attribute is this value.
    pub fn equals(name: &str, value: impl Into<Attribute>) -> Self {
        Self::one_of(name, [value])
    }

    /// The attribute is one of these values.
    pub fn one_of(name: &str, values: impl IntoIterator<Item: Into<Attribute>>) -> Self {
        let terms = std::result::Result::from_iter(values.into_iter().map(|value| Term::of(&value.into())));
        let sorted = |mut terms: Vec<Term>| {
            terms.sort_unstable();
            Clause::OneOf(terms)
        };
        Self::of_attribute(name, terms.map(sorted))
    }

    /// The attribute is greater than this value.
    pub fn greater(name: &str, value: impl Into<Attribute>) -> Self {
        Self::beyond(name, &value.into(), Ordering::Greater, false)
    }

    /// The attribute is this value or greater.
    pub fn at_least(name: &str, value: impl Into<Attribute>) -> Self {
        Self::beyond(name, &value.into(), Ordering::Greater, true)
    }

    /// The attribute is less than this value.
    pub fn less(name: &str, value: impl Into<Attribute>) -> Self {
        Self::beyond(name, &value.into(), Ordering::Less, false)
    }

    /// The attribute is this value or less.
    pub fn at_most(name: &str, value: impl Into<Attribute>) -> Self {
        Self::beyond(name, &value.into(), Ordering::Less, true)
    }

    /// The row passes each of these.
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::joining(conditions, true)
    }

    /// The row passes at least one of these.
    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::joining(conditions, false)
    }

    /// The row passes both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    /// The row passes either.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::any([self, other])
    }

    /// The error of a call that uses it, if any.
    pub fn check(&self) -> Result<()> {
        match self.test() {
            Test::Invalid(problem) => Err(Error::InvalidInput(problem.to_string())),
            _ => Ok(()),
        }
    }

    fn beyond(name: &str, bound: &Attribute, side: Ordering, or_equal: bool) -> Self {
        Self::of_attribute(name, Term::of(bound).map(|bound| Clause::Beyond { bound, side, or_equal }))
    }

    fn of_attribute(name: &str, clause: std::result::Result<Clause, &str>) -> Self {
        match clause {
            Ok(clause) => Self::new(Test::Attribute { name: name.into(), clause, is_met: true }),
            Err(kind) => Self::invalid(format!(
                "a condition compares {name:?} with {kind}; compare with text, a number or a boolean, or ask for one of several"
            )),
        }
    }

    fn joining(conditions: impl IntoIterator<Item = Self>, is_all: bool) -> Self {
        let mut joined = Vec::new();
        for condition in conditions {
            match (condition.test(), is_all) {
                (Test::Invalid(_), _) => return condition,
                (Test::All(own), true) | (Test::Any(own), false) => joined.extend(own.iter().cloned()),
                _ => joined.push(condition),
            }
            if joined.len() > Self::MOST_PARTS {
                break;
            }
        }
        match <[Self; 1]>::try_from(joined) {
            Ok([only]) => only,
            Err(joined) => Self::new(if is_all { Test::All(joined) } else { Test::Any(joined) }),
        }
    }

    fn invalid(problem: String) -> Self {
        Self::new(Test::Invalid(problem.into()))
    }

    /// One past a limit keeps none of its parts, so nothing ever recurses deeply.
    fn new(test: Test) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let (inner, step) = match &test {
            Test::All(inner) => (&inner[..], 0),
            Test::Any(inner) => (&inner[..], 1),
            Test::Not(inner) => (std::slice::from_ref(inner), 1),
            _ => (&[][..], 0),
        };
        let depth = step + inner.iter().map(|inner| inner.0.depth).max().unwrap_or(0);
        let parts = inner.iter().map(|inner| inner.0.parts).sum::<usize>().max(1);
        if depth > Self::MOST_DEPTH {
            return Self::invalid(Self::too_deep());
        }
        if parts > Self::MOST_PARTS {
            return Self::invalid(Self::too_large());
        }
        Self(Arc::new(Node { hash: HASHER.hash_one(&test), test, depth, parts }))
    }

    #[doc(hidden)]
    pub fn too_deep() -> String {
        format!("a condition nests more than {} deep; flatten it", Self::MOST_DEPTH)
    }

    #[doc(hidden)]
    pub fn too_large() -> String {
        format!("a condition has more than {} parts; ask for one of several values instead", Self::MOST_PARTS)
    }

    pub(crate) fn test(&self) -> &Test {
        &self.0.test
    }

    pub(crate) fn is_always(&self) -> bool {
        matches!(self.test(), Test::All(inner) if inner.is_empty())
    }

    /// The same for equal conditions.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.0.hash
    }

    /// About what it takes.
    pub(crate) fn bytes(&self) -> usize {
        let term_bytes =
            |term: &Term| size_of::<Term>() + if let Term::Text(text) = term { text.len() } else { 0 };
        size_of::<Node>()
            + match self.test() {
                Test::Attribute { clause: Clause::OneOf(terms), .. } => terms.iter().map(term_bytes).sum(),
                Test::Attribute { clause: Clause::Beyond { bound, .. }, .. } => term_bytes(bound),
                Test::All(inner) | Test::Any(inner) => inner.iter().map(Self::bytes).sum(),
                Test::Not(inner) => inner.bytes(),
                _ => 0,
            }
    }

    pub(crate) fn passes(&self, record: &Record) -> bool {
        match self.test() {
            Test::Attribute { name, clause, is_met } => {
                record.attribute(name).is_some_and(|attribute| clause.passes(attribute)) == *is_met
            }
            Test::All(inner) => inner.iter().all(|inner| inner.passes(record)),
            Test::Any(inner) => inner.iter().any(|inner| inner.passes(record)),
            Test::Not(inner) => !inner.passes(record),
            Test::Invalid(_) => false,
        }
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        match self.test() {
            Test::Attribute { name, clause, is_met } => {
                Self::new(Test::Attribute { name: name.clone(), clause: clause.clone(), is_met: !is_met })
            }
            Test::Not(inner) => inner.clone(),
            Test::Invalid(_) => self,
            _ => Self::new(Test::Not(self)),
        }
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.hash == other.0.hash && self.test() == other.test()
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.test().fmt(formatter)
    }
}

/// A reference to one [`Condition`] for all queries, or to a list with one for each.
#[derive(Clone, Copy, Debug)]
pub struct Where<'a> {
    pub(crate) conditions: &'a [Condition],
    pub(crate) is_for_each: bool,
}

impl<'a> From<&'a Condition> for Where<'a> {
    fn from(condition: &'a Condition) -> Self {
        Self { conditions: std::slice::from_ref(condition), is_for_each: false }
    }
}

impl<'a> From<&'a [Condition]> for Where<'a> {
    fn from(conditions: &'a [Condition]) -> Self {
        Self { conditions, is_for_each: true }
    }
}

impl<'a> From<&'a Vec<Condition>> for Where<'a> {
    fn from(conditions: &'a Vec<Condition>) -> Self {
        conditions[..].into()
    }
}

impl<'a, const N: usize> From<&'a [Condition; N]> for Where<'a> {
    fn from(conditions: &'a [Condition; N]) -> Self {
        conditions[..].into()
    }
}
