//! An index's rows by their places, which is how a narrow filter is answered from its own rows alone.

use std::sync::{Arc, OnceLock};

use warpnear_core::internal::{Buffer, cached, try_collect};
use warpnear_search::internal::{Amendment, Journal, Picked, Scratch};
use warpnear_tensor::internal::finished;

use crate::{Device, Filter, Metric, NeighborsMut, Result, Vectors};

/// Looking up an id costs about as much as going through this many entries of a journal.
const ENTRIES_PER_LOOKUP: usize = 8;
const FEW_ENTRIES: usize = 256;

/// Where an index has its rows. A place is a number that is a row's own until the journal names it.
pub trait Locator: Sync {
    /// The places that have changed.
    fn journal(&self) -> &Journal;

    /// The places of the rows that have one of these ids, ascending.
    fn places_of_ids(&self, ids: &[i64]) -> Result<Vec<i64>>;

    /// The id at each place that the journal may name, or `REMOVED` where there is no row now.
    fn ids_or_none_at(&self, places: &[i64]) -> Result<Vec<i64>>;

    /// The rows at these places as they were given, on the device that has them. A card may only queue the work.
    fn rows_at(&self, places: &[i64]) -> Result<Picked>;

    /// The most members that a group may have, if it can search any.
    fn most_members(&self, _: Scratch<'_>) -> Option<usize> {
        Some(usize::MAX)
    }

    /// Writes the nearest members for each group's queries, and leaves the other rows of `out` alone. A card may only
    /// queue the work.
    fn search_members(
        &self,
        how: (Scratch<'_>, Metric),
        groups: &[Group<'_>],
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<()>;
}

/// The rows that a narrow filter allows.
pub struct Members {
    /// Ascending.
    pub places: Vec<i64>,
    /// The same on the device, for an index whose places are row numbers.
    pub(crate) numbers: OnceLock<Buffer<u32>>,
    /// And for any other.
    uploaded: OnceLock<Buffer<i64>>,
}

/// The queries that share a narrow filter.
pub struct Group<'a> {
    /// Its rows.
    pub members: Arc<Members>,
    /// Their numbers.
    pub queries: &'a [u32],
}

impl Members {
    /// Of a filter that names the ids which it allows.
    pub(crate) fn of(locator: &dyn Locator, filter: &Filter) -> Result<Arc<Self>> {
        locator.journal().follow(
            (filter, FEW_ENTRIES + ENTRIES_PER_LOOKUP * filter.named()),
            |places| locator.ids_or_none_at(places),
            || locator.places_of_ids(&filter.named_ids()?).map(Self::at),
            Self::amended,
        )
    }

    fn at(places: Vec<i64>) -> Self {
        Self { places, numbers: OnceLock::new(), uploaded: OnceLock::new() }
    }

    /// The places on the index's card, where they stay for later searches from any thread.
    pub fn places_on(&self, card: &Device) -> Result<&Buffer<i64>> {
        cached(&self.uploaded, || finished(card, Buffer::from_slice(card, &self.places)))
    }

    fn amended(&self, changes: &[Amendment]) -> Result<Option<Self>> {
        let differs =
            |&&(place, is_member): &&Amendment| self.places.binary_search(&place).is_ok() != is_member;
        let mut flipped = try_collect(changes.iter().filter(differs).map(|&(place, _)| place))?;
        if flipped.is_empty() {
            return Ok(None);
        }
        flipped.sort_unstable();
        flipped.dedup();
        let staying = self.places.iter().filter(|place| flipped.binary_search(place).is_err());
        let joining = flipped.iter().filter(|place| self.places.binary_search(place).is_err());
        let mut places = try_collect(staying.chain(joining).copied())?;
        // Two sorted runs, which this merges.
        places.sort();
        Ok(Some(Self::at(places)))
    }
}
