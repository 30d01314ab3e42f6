//! Which rows a filter allows, now that some may be hidden.

use std::sync::Arc;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch, cached, try_collect, try_reserve};
use warpnear_kernels::search::id_set::IdSet;
use warpnear_kernels::search::pick::CHOOSE;
use warpnear_kernels::search::wanted::{self, Choose, REMOVED};
use warpnear_search::internal::{Journal, Picked, Scratch, Subset, SubsetRows, SubsetScan};
use warpnear_tensor::internal::finished;

use super::RowStore;
use crate::locator::{Group, Locator};
use crate::{Filter, Metric, NeighborsMut, Result, Vectors};

/// The rows that a search may return: those that are not hidden, and whose ids the filter allows.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    ids: &'a Buffer<i64>,
    filter: Option<&'a Filter>,
}

impl Wanted<'_> {
    /// Of a store in host memory.
    #[inline]
    pub fn has(self, row: u32) -> bool {
        let id = self.ids.host()[row as usize];
        id != REMOVED && self.filter.is_none_or(|filter| filter.allows(id))
    }

    /// The field of a job, valid while the store and the filter live.
    pub fn for_kernel(self) -> Result<wanted::Wanted> {
        let set = self.filter.map_or(Ok(IdSet::ALL), |filter| filter.on(self.ids.device()))?;
        Ok(wanted::Wanted { ids: self.ids.global(), set })
    }
}

impl RowStore {
    /// The rows that a search with this filter may return.
    pub fn wanted<'a>(&'a self, filter: Option<&'a Filter>) -> Wanted<'a> {
        Wanted { ids: &self.ids.buffer, filter }
    }

    /// How many those are.
    pub fn count_wanted(&self, filter: Option<&Filter>) -> Result<usize> {
        filter.map_or(Ok(self.visible()), |_| Ok(self.selected(filter)?.named()))
    }

    /// The same rows as a filter of row numbers.
    pub(super) fn select(&self, filter: Option<&Filter>) -> Result<Filter> {
        let (device, rows, wanted) = (self.device(), self.count, self.wanted(filter));
        let mut bits = Buffer::<u64>::filled(device, rows.div_ceil(64).max(1), 0)?;
        if device.is_cpu() {
            bits.host_mut().par_iter_mut().enumerate().with_min_len(512).for_each(|(word, bits)| {
                let rows = (64 * word..rows.min(64 * word + 64)).filter(|&row| wanted.has(row as u32));
                *bits = rows.fold(0, |bits, row| bits | 1 << (row % 64));
            });
        } else {
            let job = Choose { wanted: wanted.for_kernel()?, count: rows as u32, bits: bits.global().cast() };
            // SAFETY: each row has an id and a bit, and the filter is borrowed until the bits are read.
            unsafe { device.launch(&CHOOSE, Launch::covering(rows), &job)? };
        }
        Ok(Filter::of_bits(bits.to_vec()?, rows))
    }

    /// Like [`select`](Self::select), but with only one pass for each filter.
    pub(super) fn selected(&self, filter: Option<&Filter>) -> Result<Arc<Filter>> {
        self.journal.follow(
            (filter.unwrap_or(&self.no_filter), usize::MAX),
            |rows| self.ids_or_none_at(rows),
            || self.select(filter),
            |rows: &Filter, changes| {
                let differs = changes.iter().any(|&(row, is_allowed)| rows.allows(row) != is_allowed);
                differs.then(|| rows.amended(changes)).transpose()
            },
        )
    }
}

/// A place is a row's number.
impl Locator for RowStore {
    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn places_of_ids(&self, ids: &[i64]) -> Result<Vec<i64>> {
        try_collect(self.rows_with(ids)?.into_iter().map(i64::from))
    }

    fn ids_or_none_at(&self, places: &[i64]) -> Result<Vec<i64>> {
        self.ids.read(&as_numbers(places)?)
    }

    fn rows_at(&self, places: &[i64]) -> Result<Picked> {
        Picked::new(self.rows(), places)
    }

    fn search_members(
        &self,
        (scratch, metric): (Scratch<'_>, Metric),
        groups: &[Group<'_>],
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<()> {
        let mut subsets = Vec::new();
        try_reserve(&mut subsets, groups.len())?;
        for Group { members, queries } in groups {
            // Other threads' streams will read them.
            let upload =
                || finished(self.device(), Buffer::from_vec(self.device(), as_numbers(&members.places)?));
            subsets.push(Subset { rows: SubsetRows::Listed(cached(&members.numbers, upload)?), queries });
        }
        SubsetScan { base: self.rows(), ids: &self.ids.buffer, metric }.run(scratch, &subsets, queries, out)
    }
}

fn as_numbers(places: &[i64]) -> Result<Vec<u32>> {
    try_collect(places.iter().map(|&row| row as u32))
}
