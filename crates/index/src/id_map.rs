//! Where the rows with an id are, without a pass over all ids.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use rayon::prelude::*;
use warpnear_core::internal::{cached, check_host_memory, try_collect};

use crate::{Device, Result};

/// A lookup costs as much as passing about this many ids, and keeping an entry up a quarter of that in a new map.
const IDS_PER_LOOKUP: usize = 64;

/// What an entry takes in a half-empty node, and while the map is made.
const ENTRY_BYTES: usize = 48;

/// An id and a place.
type Entry = (i64, i64);

/// Each row's id with its place, as the index counts places. It is made when it is first needed.
#[derive(Default)]
pub struct IdMap(OnceLock<BTreeSet<Entry>>);

impl IdMap {
    /// Whether looking up this many ids beats a pass over those of all `rows`. A card makes that pass in moments.
    pub fn pays(&self, device: &Device, ids: usize, rows: usize) -> bool {
        ids <= rows / IDS_PER_LOOKUP && (device.is_cpu() || self.0.get().is_some())
    }

    /// The places of the rows that have these ids, ascending. `entries` is called if there is no map yet.
    pub fn places(&self, ids: &[i64], entries: impl FnOnce() -> Result<Vec<Entry>>) -> Result<Vec<i64>> {
        let map = self.map(entries)?;
        let mut ids = try_collect(ids.iter().copied())?;
        ids.sort_unstable();
        ids.dedup();
        let mut places = try_collect(ids.into_iter().flat_map(|id| Self::of(map, id)))?;
        places.sort_unstable();
        Ok(places)
    }

    /// Whether a row has this id.
    pub fn contains(&self, id: i64, entries: impl FnOnce() -> Result<Vec<Entry>>) -> Result<bool> {
        Ok(Self::of(self.map(entries)?, id).next().is_some())
    }

    /// The map, if there is one and it is worth keeping up through this many changes. None is left here.
    pub fn take(&mut self, changes: usize) -> Option<BTreeSet<Entry>> {
        let map = self.0.take().filter(|map| changes <= 1 + 4 * map.len() / IDS_PER_LOOKUP)?;
        check_host_memory(changes * ENTRY_BYTES).ok().map(|()| map)
    }

    /// Puts back what was taken and changed.
    pub fn keep(&mut self, map: BTreeSet<Entry>) {
        self.0 = map.into();
    }

    fn of(map: &BTreeSet<Entry>, id: i64) -> impl Iterator<Item = i64> {
        map.range((id, i64::MIN)..=(id, i64::MAX)).map(|&(_, place)| place)
    }

    fn map(&self, entries: impl FnOnce() -> Result<Vec<Entry>>) -> Result<&BTreeSet<Entry>> {
        cached(&self.0, || {
            let mut entries = entries()?;
            entries.par_sort_unstable();
            check_host_memory(entries.len() * ENTRY_BYTES)?;
            Ok(BTreeSet::from_iter(entries))
        })
    }
}
