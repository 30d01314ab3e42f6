//! Where an index keeps its ids.

use std::ops::Range;

use warpnear_index::internal::{GivenIds, refuse_none};
use warpnear_tensor::{Error, MatrixView, Result};

/// Where an index keeps its ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum IdStorage {
    /// 8 bytes a row on the device. An id is any `i64` but −1.
    #[default]
    Device64,
    /// 4 bytes a row on the device. An id is from 0 to 2³² − 1.
    Device32,
    /// 8 bytes a row in host memory, which results pass through. An id is any `i64` but −1.
    Host,
    /// Nowhere. A row is known by its place, `(list << 32) | offset`.
    None,
}

impl IdStorage {
    /// Each with its name in files and in Python.
    #[doc(hidden)]
    pub const NAMES: [(Self, &str); 4] = [
        (Self::Device64, "device64"),
        (Self::Device32, "device32"),
        (Self::Host, "host"),
        (Self::None, "none"),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(known, _)| *known == self).expect("all are named").1
    }

    /// The bytes that the lists hold for each id. Lists without ids report places.
    pub(crate) fn list_bytes(self) -> usize {
        match self {
            Self::Device64 => 8,
            Self::Device32 => 4,
            Self::Host | Self::None => 0,
        }
    }

    /// Refuses ids that cannot be kept. Of given ones, it returns the highest.
    pub(crate) fn check(self, ids: NewIds<'_>, rows: usize) -> Result<Option<i64>> {
        match ids {
            NewIds::From(_) if rows == 0 => Ok(None),
            NewIds::From(first) => {
                self.check_one(rows - 1, first.saturating_add(rows as i64 - 1)).map(|()| None)
            }
            NewIds::Given(_) if self == Self::None => Err(Error::InvalidInput(
                "this index keeps no ids; add the rows without ids, or choose another id storage".into(),
            )),
            NewIds::Given(ids) => {
                let most = if self == Self::Device32 { u32::MAX.into() } else { u64::MAX - 1 };
                let GivenIds { first_misfit, highest } = GivenIds::check(ids, most)?;
                first_misfit.map_or(Ok(()), |(row, id)| self.check_one(row, id)).map(|()| Some(highest))
            }
        }
    }

    fn check_one(self, row: usize, id: i64) -> Result<()> {
        match self {
            _ if id == -1 => Err(refuse_none(row)),
            Self::Device32 if u32::try_from(id).is_err() => Err(Error::InvalidInput(format!(
                "the id of row {row} is {id}, but 32-bit id storage holds only 0 to 4294967295; \
                 choose 64-bit or host id storage"
            ))),
            _ => Ok(()),
        }
    }
}

/// The ids of rows that are being appended, skipped ones included.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NewIds<'a> {
    /// Consecutive from this one.
    From(i64),
    /// A column, whose stride may be more than 1.
    Given(MatrixView<'a, i64>),
}

impl NewIds<'_> {
    pub fn slice(self, rows: Range<usize>) -> Result<Self> {
        match self {
            Self::From(first) => Ok(Self::From(first + rows.start as i64)),
            Self::Given(ids) => ids.slice_rows(rows).map(Self::Given),
        }
    }

    /// One of ids that are in host memory.
    pub fn host_id(self, row: usize) -> i64 {
        match self {
            Self::From(first) => first + row as i64,
            Self::Given(ids) => ids.host_row(row)[0],
        }
    }
}

/// The rows in lists of these lengths.
pub(crate) fn total(lengths: &[u32]) -> usize {
    lengths.iter().map(|&length| length as usize).sum()
}

/// A row's place as one number.
pub(crate) fn place(list: usize, offset: usize) -> i64 {
    (list as i64) << 32 | offset as i64
}

/// The list and offset of a [`place`].
pub(crate) fn locate(place: i64) -> (usize, usize) {
    ((place as u64 >> 32) as usize, place as u32 as usize)
}

/// The places of these rows, which are counted list after list, and ascend.
pub(crate) fn places_of(lengths: &[u32], rows: impl IntoIterator<Item = usize>) -> impl Iterator<Item = i64> {
    let (mut list, mut first) = (0, 0);
    rows.into_iter().map(move |row| {
        while row >= first + lengths[list] as usize {
            (list, first) = (list + 1, first + lengths[list] as usize);
        }
        place(list, row - first)
    })
}
