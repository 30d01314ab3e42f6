//! Whether rounding loses the differences between rows that come in separate parts, such as files or calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use warpnear_core::Result;
use warpnear_search::internal::cpu::simd;
use warpnear_store::internal::{Fields, MAGIC, Writer};

use super::sample::{KEPT_ROWS, Label, Sample};
use super::stored::Nearest;
use super::{ARRAY_CONSENT, FILE_CONSENT, WideRows, sample};
use crate::number::Exact;

/// How many of the sample may be of one part, besides its longest row.
const ROWS_A_PART: usize = 32;

/// In an index file: the dimension, and then two `f64` for each value; and each row's id.
const FIELD: &str = "wide_rows";
const ID_FIELD: &str = "wide_row_ids";

/// A sample of the latest parts. Clones share it.
///
/// Rows are admitted, and get their ids once they are [`stored`](Self::stored). By those they leave, since no file may
/// go on holding a row that was removed.
#[derive(Clone, Debug, Default)]
pub struct EarlierRows {
    sample: Arc<Mutex<Arc<Sample>>>,
    /// Whether the stored rows came from another library's file, which has no room for a sample.
    foreign: bool,
}

/// The ids that rows were stored under.
#[derive(Clone, Copy)]
pub enum StoredAs<'a> {
    /// Numbers from this one on.
    Numbered(i64),
    /// One each, beside any rows that have them.
    Added(&'a [i64]),
    /// One each, in place of those, unless a row is at one of these ascending places, which were skipped.
    Replacing(&'a [i64], &'a [usize]),
}

impl<'a> StoredAs<'a> {
    /// By a change that `replaces` or adds, with these `ids` or else from the `first` number.
    pub fn by(replaces: bool, (ids, first): (Option<&'a [i64]>, i64), skipped: &'a [usize]) -> Self {
        match ids {
            None => Self::Numbered(first),
            Some(ids) if replaces => Self::Replacing(ids, skipped),
            Some(ids) => Self::Added(ids),
        }
    }
}

impl EarlierRows {
    fn sample(&self) -> MutexGuard<'_, Arc<Sample>> {
        self.sample.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks the next `part`, and takes some of its rows. A part that is refused leaves no trace.
    pub(super) fn admit(
        &self,
        part: &WideRows<impl Fn(usize, usize) -> Exact + Sync>,
        rounded: &[f32],
        consent: &str,
    ) -> Result<()> {
        let ([rows, dim], earlier) = (part.shape, self.sample().clone());
        if rows == 0 || dim == 0 {
            return Ok(());
        }
        earlier.check(part, rounded, consent)?;
        let mut new = Sample { dim, waiting: earlier.waiting, ..Sample::default() };
        let length =
            |row: usize| Some(simd::squared_norm(&rounded[row * dim..][..dim])).filter(|sum| sum.is_finite());
        let mut chosen = Vec::from_iter(sample(rows, ROWS_A_PART).filter(|&row| length(row).is_some()));
        // Rounding is coarsest for the longest row, however rare its like are.
        let lengths = (0..rows)
            .into_par_iter()
            .with_min_len(1024)
            .filter_map(|row| Some((length(row)?.to_bits(), row)));
        let longest = lengths.max().map(|(_, row)| row).filter(|row| !chosen.contains(row));
        chosen.extend(longest);
        chosen.into_iter().for_each(|row| new.push((part, rounded), row));
        *self.sample() = Sample::clone(&earlier).followed_by(new).into();
        Ok(())
    }

    /// Counts the rows of a part of any type, so that those of later parts keep their places.
    pub fn end_part(&self, rows: usize) {
        Arc::make_mut(&mut self.sample()).waiting += rows;
    }

    /// One that starts as this is now, for a change that may yet fail.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self { sample: Arc::new(self.sample().clone().into()), foreign: self.foreign }
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.sample().labels.is_empty()
    }

    /// Takes over the rows that a copy has admitted.
    pub fn take_waiting(&self, copy: &Self) {
        let waiting = copy.sample().relabelled(|label| matches!(label, Label::Waiting(_)).then_some(label));
        let mut own = self.sample();
        *own = Sample::clone(&own).followed_by(waiting).into();
    }

    /// Notes that the next `count` rows were stored.
    pub fn stored(&self, count: usize, ids: StoredAs<'_>) {
        let mut own = self.sample();
        let last = if let StoredAs::Replacing(ids, skipped) = ids {
            own.last_places(ids, skipped)
        } else {
            HashMap::new()
        };
        let label = |label| match (label, ids) {
            (Label::Id(id), _) => last.get(&id).copied().flatten().is_none().then_some(label),
            (Label::Waiting(place), _) if place >= count => Some(Label::Waiting(place - count)),
            (Label::Waiting(place), StoredAs::Numbered(first)) => Some(Label::Id(first + place as i64)),
            (Label::Waiting(place), StoredAs::Added(ids)) => Some(Label::Id(ids[place])),
            (Label::Waiting(place), StoredAs::Replacing(ids, _)) => {
                (last[&ids[place]] == Some(place)).then_some(Label::Id(ids[place]))
            }
        };
        *own = Sample { waiting: own.waiting.saturating_sub(count), ..own.relabelled(label) }.into();
    }

    /// Notes that the rows with these ids were removed.
    pub fn removed(&self, ids: &[i64]) {
        self.stored(0, StoredAs::Replacing(ids, &[]));
    }

    /// Checks the rows of another as its next part, against its own and the `nearest` stored ones.
    pub fn check(&self, later: &Self, nearest: impl Nearest) -> Result<()> {
        let (own, later) = (self.sample().clone(), later.sample().clone());
        own.check(&later.rows(), &later.rounded, ARRAY_CONSENT)?;
        let both = Sample::clone(&own).followed_by(later.relabelled(|_| Some(Label::Waiting(0))));
        both.check_stored(nearest, self.foreign, ARRAY_CONSENT)
    }

    /// Checks the admitted rows against the stored ones that it lacks. With `is_array`, the error's remedy is that for
    /// an array.
    pub fn check_stored(&self, is_array: bool, nearest: impl Nearest) -> Result<()> {
        let own = self.sample().clone();
        own.check_stored(nearest, self.foreign, if is_array { ARRAY_CONSENT } else { FILE_CONSENT })
    }

    /// Takes in the sample of an index whose rows its own has taken in, under the ids that `rename` gives them.
    pub fn merge(&self, other: &Self, rename: impl Fn(i64) -> Option<i64>) {
        let renamed = |label| if let Label::Id(id) = label { rename(id).map(Label::Id) } else { None };
        let other = other.sample().relabelled(renamed);
        let mut own = self.sample();
        *own = Sample::clone(&own).followed_by(other).into();
    }

    /// Writes its fields of an index file, if later rows may need them.
    pub fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        let mut ids = Vec::new();
        let own = self.sample().relabelled(|label| {
            let Label::Id(id) = label else { return None };
            ids.push(id);
            Some(label)
        });
        if ids.is_empty() || own.is_telling()? {
            return Ok(());
        }
        let values = own.wide.iter().flat_map(|value| [value.rounded, value.rest]);
        out.array(FIELD, &Vec::from_iter([own.dim as f64].into_iter().chain(values)))?;
        out.array(ID_FIELD, &ids)
    }

    /// Those in a file. Whoever loads its index finds any damage.
    pub fn in_file(file: &[u8]) -> Self {
        let sample = Arc::new(Self::sample_in(file).unwrap_or_default());
        Self { sample: Arc::new(sample.into()), foreign: !file.starts_with(MAGIC) }
    }

    fn sample_in(file: &[u8]) -> Option<Sample> {
        let [words, ids] =
            [FIELD, ID_FIELD].map(|name| Fields::peek(file, name).unwrap_or_default().as_chunks().0);
        let (&dim, values) = words.split_first()?;
        let (dim, values) = (f64::from_le_bytes(dim) as usize, values.as_chunks().0);
        if dim == 0 || ids.len() > KEPT_ROWS || ids.len().checked_mul(dim) != Some(values.len()) {
            return None;
        }
        let exact =
            |pair: &[_; 2]| Exact { rounded: f64::from_le_bytes(pair[0]), rest: f64::from_le_bytes(pair[1]) };
        Some(Sample::of(dim, ids.iter().copied().map(i64::from_le_bytes), values.iter().map(exact).collect()))
    }
}
