//! What users may choose.

use crate::narrow::{EarlierRows, Origin};

/// Answers to what a file leaves open.
#[derive(Clone, Debug, Default)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct ReadParams {
    pub(crate) columns: Option<String>,
    pub(crate) id_column: Option<String>,
    pub(crate) header: Option<bool>,
    pub(crate) round: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) origin: Origin,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) wanted: Wanted,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) like: Shape,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) earlier: Option<EarlierRows>,
}

/// What a file is read for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wanted {
    #[default]
    Vectors,
    Ids,
    IdRows,
}

/// What makes the vectors of a file.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// Of its columns, if each has a name of its own.
    pub(crate) names: Vec<String>,
    pub(crate) dim: usize,
}

impl ReadParams {
    /// The defaults: these are worked out from the file, and it is an error if they cannot be.
    pub fn new() -> Self {
        Self::default()
    }

    /// A table's columns that make a vector: `all`, or names, positions from 1 and ranges of positions, separated
    /// by commas, such as `x,y`, `2-` or `1-4,7`. In a safetensors file, the name of a tensor.
    #[must_use]
    pub fn columns(self, columns: impl Into<String>) -> Self {
        Self { columns: Some(columns.into()), ..self }
    }

    /// The name or the position of the column that has each row's id, or the name of such a tensor.
    #[must_use]
    pub fn id_column(self, column: impl Into<String>) -> Self {
        Self { id_column: Some(column.into()), ..self }
    }

    /// Whether a CSV file, or a list of ids, has a line that names its columns.
    #[must_use]
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// Whether wider numbers become `f32` even if that changes which rows are near each other. That is right
    /// for queries, which are not compared among themselves. By default it is an error.
    #[must_use]
    pub fn round(self, round: bool) -> Self {
        Self { round, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// For rows that go with those of another file: columns of the same names are taken in its order.
    #[doc(hidden)]
    #[must_use]
    pub fn like(self, like: Shape) -> Self {
        Self { like, ..self }
    }

    /// For parts of one set of rows: each that is read is checked against those before it.
    #[doc(hidden)]
    #[must_use]
    pub fn after(self, earlier: &EarlierRows) -> Self {
        Self { earlier: Some(earlier.clone()), ..self }
    }

    pub(crate) fn wanting(&self, wanted: Wanted) -> Self {
        Self { wanted, ..self.clone() }
    }
}
