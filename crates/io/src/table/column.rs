//! What is known of a column before its values are kept.

use std::fmt;

use super::quoted;

/// Names, in lower case, of columns that identify or classify a row.
const LABEL_NAMES: &[&str] = &[
    "category", "class", "cluster", "id", "ids", "idx", "index", "key", "label", "labels", "name", "no",
    "row", "rowid", "target",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No cell has anything in it.
    Blank,
    Numbers,
    /// Each cell is a list of numbers.
    Lists,
    /// Text, dates and whatever else is no dimension.
    Other,
}

#[derive(Debug)]
pub struct Column {
    /// From 1.
    pub position: usize,
    /// `None` without a header.
    pub name: Option<String>,
    pub kind: Kind,
    pub trend: Trend,
    /// Whether the file itself says that this is an index.
    pub is_index: bool,
}

/// What tells an index or a label from a measurement.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    count: usize,
    last: f64,
    pub has_fraction: bool,
    varies: bool,
    skips: bool,
}

impl Trend {
    pub fn observe(&mut self, value: f64) {
        if !value.is_finite() {
            return;
        }
        self.has_fraction |= value.fract() != 0.0;
        self.varies |= self.count > 0 && value != self.last;
        self.skips |= self.count > 0 && value != self.last + 1.0;
        (self.count, self.last) = (self.count + 1, value);
    }

    /// Whole numbers that are not all the same.
    pub fn is_discrete(self) -> bool {
        self.varies && !self.has_fraction
    }

    pub fn counts_up(self) -> bool {
        self.count >= 3 && !self.skips && !self.has_fraction
    }
}

impl Column {
    /// Whether the name says that this is no dimension. pandas and R leave their index, the first, unnamed.
    pub fn is_named_as_label(&self, is_first: bool) -> bool {
        let Some(name) = self.name.as_deref().map(str::to_lowercase) else { return false };
        let name = name.trim_end_matches('.');
        LABEL_NAMES.contains(&name)
            || ["_id", " id"].iter().any(|suffix| name.ends_with(suffix))
            || ["unnamed: 0", "__index_level_"].iter().any(|prefix| name.starts_with(prefix))
            || (is_first && name.is_empty())
    }

    /// What numbered names, such as `pixel1` and `pixel2`, have in common.
    pub fn stem(&self) -> Option<String> {
        let name = self.name.as_deref()?;
        Some(name.replace(|letter: char| letter.is_ascii_digit(), "")).filter(|stem| stem.len() < name.len())
    }
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => write!(formatter, "column {} ({})", self.position, quoted(name)),
            None => write!(formatter, "column {}", self.position),
        }
    }
}
