//! What CSV and Parquet share: columns with names, of which only some are dimensions.

mod choice;
mod column;

pub use column::{Column, Kind, Role};

use crate::Parsed;

pub struct Table {
    pub columns: Vec<Column>,
    /// The places among those of the ones that make a vector, in its order, and of the one with ids.
    pub kept: Vec<usize>,
    pub id: Option<usize>,
    /// What was left out.
    pub notes: Vec<String>,
}

impl Table {
    pub fn chosen(&self) -> impl Iterator<Item = usize> {
        self.kept.iter().copied().chain(self.id)
    }

    pub fn rows(&self) -> usize {
        self.chosen().next().map_or(0, |at| self.columns[at].rows)
    }

    /// For each dimension, its column and its place in that column's rows.
    pub fn dimensions(&self) -> Parsed<Vec<(&Column, usize)>> {
        let kept = || self.kept.iter().map(|&at| &self.columns[at]);
        kept().find_map(|column| column.flaw.clone()).map_or(Ok(()), Err)?;
        Ok(kept().flat_map(|column| (0..column.length.max(1)).map(move |at| (column, at))).collect())
    }

    pub fn ids(&self) -> Parsed<Option<Vec<i64>>> {
        let ids = |column: &Column| Ok((0..column.with_ids()?.rows).map(|row| column.id(row, 0)).collect());
        self.id.map(|at| ids(&self.columns[at])).transpose()
    }
}

/// Some of a user's text for a message: short, and without control characters.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
