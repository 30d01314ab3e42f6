//! What the calls that change an index have in common.

use warpnear_tensor::{Column, ElementType, Error, Result};

/// What a call that adds rows to an index did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddReport {
    /// How many rows were added.
    pub added: usize,
    /// The positions in the input, ascending, of the rows that were left out for a NaN or an infinity.
    pub skipped: Vec<usize>,
    /// How many rows an upsert took out.
    pub replaced: usize,
}

impl AddReport {
    #[doc(hidden)]
    pub fn new(added: usize, skipped: Vec<usize>) -> Self {
        Self { added, skipped, replaced: 0 }
    }
}

/// The ids of rows that are being added: anything that makes a [`Column`] of `i64`, or [`Ids::NEXT`].
#[derive(Clone, Copy, Debug)]
pub struct Ids<'a>(#[doc(hidden)] pub Option<Column<'a, i64>>);

impl Ids<'_> {
    /// Numbers the rows on from all those that the index was ever offered, skipped and removed ones included, and
    /// from past the highest id that it has ever held.
    pub const NEXT: Self = Self(None);
}

impl<'a, C: Into<Column<'a, i64>>> From<C> for Ids<'a> {
    fn from(ids: C) -> Self {
        Self(Some(ids.into()))
    }
}

/// What becomes of rows that share an id with a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)] // by an add, and by an upsert
pub enum Repeats {
    Kept,
    Replaced,
}

/// Rows that are stored as they are keep their type, but `f32` holds every type.
pub fn check_element(held: ElementType, offered: ElementType) -> Result<()> {
    if held == offered || held == ElementType::F32 {
        return Ok(());
    }
    Err(Error::InvalidInput(format!(
        "this index stores {held} rows and cannot hold {offered} ones; convert them to {held}, \
         or make the index of f32 rows"
    )))
}

/// The error for a row whose id is −1.
pub fn refuse_none(row: usize) -> Error {
    Error::InvalidInput(format!("the id of row {row} is -1, which stands for no result; use any other id"))
}

/// The error for an id that must be in the index.
pub fn no_such_id(id: i64) -> Error {
    Error::InvalidInput(format!("no row of the index has the id {id}; ask for ids that were added"))
}

/// For a call that gives no report to its caller.
pub fn warn_of_skipped(report: &AddReport) {
    if let skipped @ 1.. = report.skipped.len() {
        let rows = report.added + skipped;
        tracing::warn!("{skipped} of {rows} rows have a NaN or an infinity, and are left out of the index");
    }
}
