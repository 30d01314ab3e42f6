//! A column and its numbers. It keeps what is wrong with them, which matters only if it is chosen.

use std::fmt;

use super::quoted;
use crate::Parsed;
use crate::number::{Exact, Number};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// No cell has anything in it.
    #[default]
    Blank,
    Numbers,
    Booleans,
    /// Each cell is a list of numbers.
    Lists,
    /// Text, dates and whatever else is no dimension.
    Other,
}

/// What its name, or the file, says that a column is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Any,
    Id,
    /// That of a data frame.
    Index,
    Label,
}

#[derive(Debug, Default)]
pub struct Column {
    /// From 0, though users count from 1.
    pub at: usize,
    /// `None` without a header.
    pub name: Option<String>,
    pub kind: Kind,
    pub role: Role,
    pub rows: usize,
    /// The rows from the `first` that has numbers, each of `length`.
    pub values: Vec<f32>,
    pub first: usize,
    pub length: usize,
    /// What rounding took from each value, up to the last that lost anything.
    pub lost: Vec<f64>,
    /// Why it is not numbers, and why it is not ids.
    pub flaw: Option<String>,
    pub id_flaw: Option<String>,
}

impl Column {
    pub fn new(at: usize, name: Option<String>) -> Self {
        let role = match name.as_deref().unwrap_or_default().to_lowercase().trim_end_matches('.') {
            name if matches!(name.rsplit(['_', ' ']).next(), Some("id")) || name == "ids" => Role::Id,
            name if name.starts_with("unnamed: 0") || name.starts_with("__index_level_") => Role::Index,
            "category" | "class" | "cluster" | "label" | "labels" | "name" | "target" => Role::Label,
            "idx" | "index" | "key" | "no" | "row" | "rowid" => Role::Label,
            _ => Role::Any,
        };
        Self { at, name, role, ..Self::default() }
    }

    /// Its name, or nothing.
    pub fn text(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// Appends the row in a place such as `("line", 7)`. One without numbers is missing, and reads as NaNs.
    pub fn push(&mut self, (unit, number): (&str, usize), row: Parsed<&[Number]>) {
        self.rows += 1;
        if self.flaw.is_some() {
            return;
        }
        let named = |column: &Self, cause: String| format!("{unit} {number}, {column}: {cause}");
        if let (None, Ok(row)) = (&self.id_flaw, &row) {
            let mut numbers = row.iter().chain(row.is_empty().then_some(&Number::MISSING));
            self.id_flaw = numbers.find_map(|number| number.to_id().err()).map(|cause| named(self, cause));
        }
        self.flaw = row.and_then(|row| self.keep(row)).err().map(|cause| named(self, cause));
    }

    fn keep(&mut self, row: &[Number]) -> Parsed<()> {
        const NO_MEMORY: &str = "there is not enough memory to read it; split the file";
        if self.length == 0 {
            (self.first, self.length) = (self.rows - 1, row.len());
        } else if !row.is_empty() && row.len() != self.length {
            let (own, usual) = (row.len(), self.length);
            return Err(format!("it has {own} numbers, and the first row has {usual}; make them one length"));
        }
        let end = self.values.len() + self.length;
        self.values.try_reserve(self.length).map_err(|_| NO_MEMORY)?;
        for number in row {
            let value = number.to_f32()?;
            let lost = number.exact().minus(value.into());
            if lost != 0.0 && value.is_finite() {
                self.lost.try_reserve(end - self.lost.len()).map_err(|_| NO_MEMORY)?;
                self.lost.resize(self.values.len(), 0.0);
                self.lost.push(lost);
            }
            self.values.push(value);
        }
        self.values.resize(end, f32::NAN);
        Ok(())
    }

    pub fn number(&self, row: usize, at: usize) -> Exact {
        let at = row.checked_sub(self.first).map_or(usize::MAX, |row| row * self.length + at);
        let rounded = self.values.get(at).map_or(f64::NAN, |&value| value.into());
        Exact { rounded, rest: self.lost.get(at).copied().unwrap_or(0.0) }
    }

    pub fn finite(&self) -> impl Iterator<Item = f64> {
        (0..self.rows).map(|row| self.number(row, 0).minus(0.0)).filter(|value| value.is_finite())
    }

    /// Itself, if each of its numbers is an [`id`](Self::id).
    pub fn with_ids(&self) -> Parsed<&Self> {
        self.flaw.clone().or(self.id_flaw.clone()).map_or(Ok(self), Err)
    }

    pub fn id(&self, row: usize, at: usize) -> i64 {
        let Exact { rounded, rest } = self.number(row, at);
        (rounded as i128 + rest as i128) as i64
    }
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "column {}", self.at + 1)?;
        if self.text().is_empty() { Ok(()) } else { write!(formatter, " ({})", quoted(self.text())) }
    }
}
