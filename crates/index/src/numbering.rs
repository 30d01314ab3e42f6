//! The ids that an index makes up for rows that come without any.

use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::{Error, Result};

/// What an index has to remember so that an id that it makes up is never another row's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbering {
    /// At least `offered`, and past every id so far. Only `i64::MAX` itself has no id past it, so that is never made up.
    next: i64,
    offered: i64,
    has_made_up: bool,
    has_given: bool,
}

/// What a merge does with the ids of the rows that it takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    /// They stay, and equal ones are the caller's business, as in an `add`.
    Keep,
    /// All ids on both sides were made up, so this is added to them.
    Shift(i64),
    /// They stay, but an id that both sides hold may have been made up, and is an error.
    KeepDistinct,
}

impl Numbering {
    /// For rows from a file that does not say where their ids came from.
    pub fn of_unknown_origin(offered: usize) -> Result<Self> {
        Error::check_range("the next id", offered, 0..=i64::MAX as usize)?;
        let (next, any) = (offered as i64, offered > 0);
        Ok(Self { next, offered: next, has_made_up: any, has_given: any })
    }

    /// The id of the next row that comes without one.
    pub fn next(self) -> i64 {
        self.next
    }

    /// Once `rows` rows were numbered from [`next`](Self::next).
    pub fn after_made_up(self, rows: usize) -> Result<Self> {
        let Some(next) = self.next.checked_add_unsigned(rows as u64) else {
            return Err(Error::InvalidInput(format!(
                "the index has held ids up to {}, and there are not {rows} more above that; give the rows ids",
                self.next - 1
            )));
        };
        Ok(Self { next, has_made_up: self.has_made_up || rows > 0, ..self.offered(rows as i64) })
    }

    /// Once `rows` rows came with ids up to `highest`.
    #[must_use]
    pub fn after_given(self, rows: usize, highest: i64) -> Self {
        Self { has_given: self.has_given || rows > 0, ..self.offered(rows as i64).past(highest) }
    }

    /// For an index that holds this id.
    #[must_use]
    pub fn past(self, id: i64) -> Self {
        Self { next: self.next.max(id.saturating_add(1)), ..self }
    }

    /// Once the rows of an index with the numbering `other` were taken in, and how.
    pub fn merged(self, other: Self) -> (Self, Merging) {
        let (has_made_up, has_given) =
            (self.has_made_up || other.has_made_up, self.has_given || other.has_given);
        let merging = match (has_made_up, has_given) {
            (false, _) => Merging::Keep,
            _ if self.offered == 0 || other.offered == 0 => Merging::Keep,
            (true, false) => Merging::Shift(self.next),
            (true, true) => Merging::KeepDistinct,
        };
        (Self { has_made_up, has_given, ..self.offered(other.offered).past(other.next - 1) }, merging)
    }

    fn offered(self, rows: i64) -> Self {
        let offered = self.offered.saturating_add(rows);
        Self { next: self.next.max(offered), offered, ..self }
    }

    /// Writes its fields of an index file.
    pub fn write(self, out: &mut Writer<'_>) -> Result<()> {
        out.number("next_id", self.next as usize)?;
        out.number("offered", self.offered as usize)?;
        out.number("made_up_ids", self.has_made_up.into())?;
        out.number("given_ids", self.has_given.into())
    }

    /// Reads those fields. In version 1 `next_id` only counts rows, so the result must go [`past`](Self::past) the
    /// file's ids.
    pub fn read(fields: &Fields<'_>) -> Result<Self> {
        let counted = Self::of_unknown_origin(fields.number("next_id")?)?;
        if fields.find("offered").is_none() {
            return Ok(counted);
        }
        Ok(Self {
            offered: fields.number("offered")?.min(counted.next as usize) as i64,
            has_made_up: fields.number("made_up_ids")? != 0,
            has_given: fields.number("given_ids")? != 0,
            ..counted
        })
    }
}
