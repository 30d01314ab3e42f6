//! Rows by their places, and the search of narrow filters on copies of theirs.

use warpnear_core::internal::{Buffer, try_collect, try_reserve};
use warpnear_index::internal::{Group, Locator};
use warpnear_kernels::search::wanted::REMOVED;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::{Journal, Picked, Scratch, Subset, SubsetRows, SubsetScan, redo};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Error, Metric, Result, Vectors};

use crate::ids::place;
use crate::{IdStorage, Index};

/// A CPU copies at most this much at once, so that it is still in the cache when it is searched.
const CACHED_BYTES: usize = 16 << 20;

impl Index {
    /// Tells the journal of these places, and that of the originals, whose rows have the same.
    pub(crate) fn note_places(&mut self, places: impl Iterator<Item = i64> + Clone) {
        self.originals.iter_mut().for_each(|kept| kept.rows.journal.note(places.clone(), self.len));
        self.journal.note(places, self.len);
    }

    /// Ends a change, before which the lists had these lengths.
    pub(crate) fn note_resizing(&mut self, before: &[u32]) {
        // Comparing every list would add a tenth to a small append on a card.
        if !self.journal.is_followed() && self.originals.iter().all(|kept| !kept.rows.journal.is_followed()) {
            return self.note_places([].into_iter());
        }
        let both = before.iter().zip(self.lists.lengths()).enumerate();
        let resized = Vec::from_iter(
            both.filter(|(_, (old, new))| old != new)
                .map(|(list, (&old, &new))| (list, old.min(new)..old.max(new))),
        );
        self.note_places(
            resized.iter().flat_map(|(list, rows)| rows.clone().map(|offset| place(*list, offset as usize))),
        );
    }

    /// The lists whose rows a search of members reads.
    fn nearest_rows(&self) -> &Self {
        self.originals.as_ref().map_or(self, |kept| &kept.rows)
    }

    /// What a member takes while it is copied out, with its place.
    fn member_bytes(&self) -> usize {
        self.nearest_rows().model.copied_row_bytes() + size_of::<i64>()
    }

    /// Answers groups whose queries are `queries`, in order.
    fn search_copies(
        &self,
        scratch: Scratch<'_>,
        groups: &[Group<'_>],
        queries: Vectors<'_>,
        mut out: NeighborsMut<'_>,
    ) -> Result<()> {
        let (numbers, mut subsets, mut first) = (try_collect(0..queries.rows() as u32)?, Vec::new(), 0);
        try_reserve(&mut subsets, groups.len())?;
        let mut rest = &numbers[..];
        for Group { members, queries } in groups {
            let rows = SubsetRows::Run(first..first + members.places.len());
            subsets
                .push(Subset { rows, queries: rest.split_off(..queries.len()).expect("all are numbered") });
            first += members.places.len();
        }
        let (device, mut staging, mut rotated) = (self.device(), Staging::default(), None);
        let places = self.lists.places_of(&self.model, groups)?;
        let ids = match self.id_storage() {
            IdStorage::Host => Buffer::from_vec(device, self.ids_at(&places.to_vec()?)?)?,
            _ => self.lists.ids(&self.model, &places)?,
        };
        let queries = self.model.rotate(queries.on(device, &mut staging)?, &mut rotated)?;
        let scratch = Scratch { device, ..scratch }.less(places.len() * self.member_bytes());
        let copies = self.copies(&places)?;
        SubsetScan { base: copies.vectors(), ids: &ids, metric: self.metric() }
            .run(scratch, &subsets, queries, &mut out)
    }
}

impl Locator for Index {
    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn places_of_ids(&self, ids: &[i64]) -> Result<Vec<i64>> {
        self.places_with(ids)
    }

    fn ids_or_none_at(&self, places: &[i64]) -> Result<Vec<i64>> {
        let held = try_collect(places.iter().copied().filter(|&place| self.has_place(place)))?;
        let mut ids = self.ids_at(&held)?.into_iter();
        try_collect(
            places
                .iter()
                .map(|&place| self.has_place(place).then(|| ids.next()).flatten().unwrap_or(REMOVED)),
        )
    }

    fn rows_at(&self, places: &[i64]) -> Result<Picked> {
        let lack = || Error::InvalidInput("the index has only codes of its rows; keep its originals".into());
        self.true_rows().ok_or_else(lack)?.codes_at(places)
    }

    /// Decoded rows lack RaBitQ's corrections.
    fn most_members(&self, scratch: Scratch<'_>) -> Option<usize> {
        self.nearest_rows().model.planes().is_none().then(|| scratch.bytes / 2 / self.member_bytes())
    }

    fn search_members(
        &self,
        (scratch, _): (Scratch<'_>, Metric),
        mut groups: &[Group<'_>],
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<()> {
        let holder = self.nearest_rows();
        let bytes = if holder.device().is_cpu() { CACHED_BYTES } else { usize::MAX }.min(scratch.bytes / 2);
        while !groups.is_empty() {
            let totals = groups.iter().scan(0, |total, group| {
                *total += group.members.places.len() * self.member_bytes();
                Some(*total)
            });
            let some;
            (some, groups) = groups.split_at(totals.take_while(|&total| total <= bytes).count().max(1));
            redo(
                queries,
                &try_collect(some.iter().flat_map(|group| group.queries).copied())?,
                out,
                |queries, out| {
                    let search = |out: NeighborsMut<'_>| holder.search_copies(scratch, some, queries, out);
                    // Without a wait, the host lists the next members while a card searches these.
                    if holder.device() == scratch.device {
                        search(out)
                    } else {
                        out.fill_on(holder.device(), queries.rows(), search)
                    }
                },
            )?;
        }
        Ok(())
    }
}
