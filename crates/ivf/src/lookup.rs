//! Where the rows with some ids are: by a pass over all ids or, for a few, by a map of them.

use warpnear_core::internal::try_collect;
use warpnear_kernels::ivf::change::Move;
use warpnear_search::Filter;
use warpnear_tensor::Result;

use crate::ids::{locate, place};
use crate::{IdStorage, Index};

impl Index {
    /// The places of the rows that have one of these ids, ascending.
    pub(crate) fn places_with(&self, ids: &[i64]) -> Result<Vec<i64>> {
        if self.id_storage() == IdStorage::None {
            let mut places = try_collect(ids.iter().copied().filter(|&id| self.has_place(id)))?;
            places.sort_unstable();
            return Ok(places);
        }
        match self.id_map.pays(self.device(), ids.len(), self.len) {
            true => self.id_map.places(ids, || self.entries()),
            false => self.mark(&Filter::allow(ids)?)?.places(),
        }
    }

    pub(crate) fn has_id(&self, id: i64) -> Result<bool> {
        match self.id_storage() {
            IdStorage::None => Ok(self.has_place(id)),
            _ => self.id_map.contains(id, || self.entries()),
        }
    }

    pub(crate) fn has_place(&self, place: i64) -> bool {
        let (list, offset) = locate(place);
        self.lists.lengths().get(list).is_some_and(|&rows| offset < rows as usize)
    }

    fn entries(&self) -> Result<Vec<(i64, i64)>> {
        try_collect(self.all_ids()?.into_iter().zip(self.places()))
    }

    /// Has the map follow an `append` of up to `rows` rows.
    pub(crate) fn follow_append<T>(
        &mut self,
        rows: usize,
        append: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some(mut map) = self.id_map.take(rows) else { return append(self) };
        let before = try_collect(self.lists.lengths().iter().copied())?;
        let outcome = append(self)?;
        let grown = before.iter().zip(self.lists.lengths()).enumerate();
        let new = grown.flat_map(|(list, (&before, &after))| {
            (before..after).map(move |offset| place(list, offset as usize))
        });
        let new = try_collect(new)?;
        map.extend(self.ids_at(&new)?.into_iter().zip(new));
        self.id_map.keep(map);
        Ok(outcome)
    }

    /// Has the map follow a removal that is about to take out the rows at these places, and make these moves.
    pub(crate) fn follow_removal(&mut self, gone: &[i64], moves: &[Move]) -> Result<()> {
        let Some(mut map) = self.id_map.take(gone.len() + moves.len()) else { return Ok(()) };
        let left = moves.iter().map(|step| place(step.list as usize, step.from as usize));
        let left = try_collect(left.chain(gone.iter().copied()))?;
        let ids = self.ids_at(&left)?;
        ids.iter().zip(left).for_each(|(&id, place)| _ = map.remove(&(id, place)));
        map.extend(ids.into_iter().zip(moves.iter().map(|step| place(step.list as usize, step.to as usize))));
        self.id_map.keep(map);
        Ok(())
    }
}
