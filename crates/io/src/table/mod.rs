//! What CSV and Parquet share: columns with names, of which only some are dimensions.

mod choice;
mod column;

pub use choice::choose;
pub use column::{Column, Kind, Trend};

use crate::Parsed;
use crate::narrow::Origin;
use crate::number::{Number, Target};

/// Answers to what a file leaves open.
#[derive(Clone, Debug, Default)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct ReadParams {
    pub(crate) columns: Option<String>,
    pub(crate) header: Option<bool>,
    pub(crate) round: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) origin: Origin,
}

impl ReadParams {
    /// The defaults: these are worked out from the file, and it is an error if they cannot be.
    pub fn new() -> Self {
        Self::default()
    }

    /// A table's columns that make a vector: `all`, or names, positions from 1 and ranges of positions, separated
    /// by commas, such as `x,y`, `2-` or `1-4,7`.
    #[must_use]
    pub fn columns(mut self, columns: impl Into<String>) -> Self {
        self.columns = Some(columns.into());
        self
    }

    /// Whether a CSV file, or a list of ids, has a line that names its columns.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        self.header = Some(header);
        self
    }

    /// Whether wider numbers become `f32` even if that changes which rows are near each other. That is right
    /// for queries, which are not compared among themselves. By default it is an error.
    #[must_use]
    pub fn round(mut self, round: bool) -> Self {
        self.round = round;
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn origin(mut self, origin: Origin) -> Self {
        self.origin = origin;
        self
    }
}

/// The chosen columns, row after row.
pub struct Table<T> {
    pub values: Vec<T>,
    /// What rounding took from each value, up to the last that lost anything.
    pub lost: Vec<f64>,
    pub shape: [usize; 2],
    /// What was left out.
    pub notes: Vec<String>,
}

impl<T: Target> Table<T> {
    pub fn new(notes: Vec<String>) -> Self {
        Self { values: Vec::new(), lost: Vec::new(), shape: [0, 0], notes }
    }

    pub fn push(&mut self, number: Number) -> Parsed<()> {
        const NO_MEMORY: &str = "there is not enough memory to read it; split the file";
        let value = T::from_number(number)?;
        let lost = value.lost(number);
        if lost != 0.0 {
            self.lost.try_reserve(self.values.len() + 1 - self.lost.len()).map_err(|_| NO_MEMORY)?;
            self.lost.resize(self.values.len(), 0.0);
            self.lost.push(lost);
        }
        self.values.try_reserve(1).map_err(|_| NO_MEMORY)?;
        self.values.push(value);
        Ok(())
    }

    /// Closes the row that has been pushed, which must be as long as the first.
    pub fn end_row(&mut self) -> Parsed<()> {
        let [rows, columns] = self.shape;
        let length = self.values.len() - rows * columns;
        if length == 0 {
            return Err("it has no vector; remove the row, or fill it with NaN".into());
        }
        if rows > 0 && length != columns {
            return Err(format!(
                "it has {length} numbers, and the first row has {columns}; make them one length"
            ));
        }
        self.shape = [rows + 1, length];
        Ok(())
    }
}

/// Some of a user's text for a message: short, and without control characters.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
