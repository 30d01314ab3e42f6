//! Adding, replacing and removing rows, all or none.

use std::collections::HashSet;

use warpnear_core::internal::{reserved, try_collect, try_extend};
use warpnear_search::internal::{Picked, row_scales};
use warpnear_tensor::MAX_ROWS;
use warpnear_tensor::internal::finished;

use crate::catalog::Catalog;
use crate::collection::State;
use crate::lock::Writing;
use crate::pool::apart;
use crate::upkeep::Edit;
use crate::{AddReport, Collection, Error, Key, Record, Result, Vectors};

/// What a change does to the catalog: a slot's new record, or none.
type Entries = Vec<(u32, Option<Record>)>;

impl Collection {
    /// Adds a row for each record, in place of all that a row with its key had. The rows may be on any device.
    ///
    /// Of records that share a key, the last stays. A row with a NaN or an infinity is skipped, and replaces nothing.
    pub fn upsert<'a>(
        &self,
        records: impl IntoIterator<Item: Into<Record>>,
        rows: impl Into<Vectors<'a>>,
    ) -> Result<AddReport> {
        self.upsert_then(try_collect(records.into_iter().map(Into::into))?, rows.into(), |_| ())
    }

    /// The same, and `then` something before any other change or save.
    #[doc(hidden)]
    pub fn upsert_then(
        &self,
        records: Vec<Record>,
        rows: Vectors<'_>,
        then: impl FnOnce(&AddReport) + Send,
    ) -> Result<AddReport> {
        rows.check_dim("rows", self.dim())?;
        rows.element_type().check_metric("rows", self.metric())?;
        if records.len() != rows.rows() {
            return Err(Error::InvalidInput(format!(
                "there are {} keys for {} rows; supply one for each",
                records.len(),
                rows.rows()
            )));
        }
        Error::check_range("the number of rows", rows.rows(), 0..=MAX_ROWS)?;
        records.iter().enumerate().try_for_each(|(row, record)| record.check(row))?;
        self.change(|state| self.put(state, records, rows).inspect(then))
    }

    /// Removes the rows with these keys, and returns how many there were. Other keys of the same type are ignored.
    pub fn remove(&self, keys: impl IntoIterator<Item: Into<Key>>) -> Result<usize> {
        self.remove_then(&try_collect(keys.into_iter().map(Into::into))?, || ())
    }

    #[doc(hidden)]
    pub fn remove_then(&self, keys: &[Key], then: impl FnOnce() + Send) -> Result<usize> {
        self.change(|state| {
            state.catalog.check_keys(keys.iter())?;
            let mut gone =
                try_collect(keys.iter().filter_map(|key| state.catalog.slot_of(key)).map(i64::from))?;
            gone.sort_unstable();
            gone.dedup();
            let entries = try_collect(gone.iter().map(|&slot| (slot as u32, None)))?;
            self.commit(state, Edit { new: None, gone: &gone }, entries)
                .inspect(|()| then())
                .map(|()| gone.len())
        })
    }

    /// Builds the index again now, without the room of removed rows. Changes do so by themselves when it is due.
    pub fn compact(&self) -> Result<()> {
        self.change(|state| {
            let rebuilt = state.kept.rebuilt(&self.params)?;
            state.alone(|state| Ok(std::mem::replace(&mut state.kept, rebuilt))).map(drop)
        })
    }

    /// Does `change` in its turn, on threads of its own.
    pub(crate) fn change<T: Send>(
        &self,
        change: impl FnOnce(&mut Writing<'_, State>) -> Result<T> + Send,
    ) -> Result<T> {
        let mut state = self.state.write()?;
        apart(|| change(&mut state))
    }

    fn put(
        &self,
        state: &mut Writing<'_, State>,
        records: Vec<Record>,
        rows: Vectors<'_>,
    ) -> Result<AddReport> {
        state.catalog.check_keys(records.iter().map(Record::key))?;
        let (skipped, kept) = sort_out(&records, rows)?;
        let (mut slots, mut gone, mut free) = (Vec::new(), Vec::new(), state.catalog.free_slots());
        for &row in &kept {
            let own = state.catalog.slot_of(records[row as usize].key()).map(i64::from);
            try_extend(&mut gone, own)?;
            try_extend(&mut slots, own.or_else(|| free.next().map(i64::from)))?;
        }
        drop(free);
        let after = state.catalog.len() + kept.len() - gone.len();
        Error::check_range("the number of rows in the collection", after, 0..=MAX_ROWS)?;
        let mut report = AddReport::new(records.len() - skipped.len(), skipped);
        report.replaced = report.added - kept.len() + gone.len();

        let picked = (kept.len() < rows.rows())
            .then(|| finished(rows.device(), Picked::new(rows, &kept)))
            .transpose()?;
        let (rows, mut kept) = (picked.as_ref().map_or(rows, Picked::vectors), kept.iter().peekable());
        let records = (0..).zip(records).filter(|(row, _)| kept.next_if_eq(&row).is_some());
        let entries =
            try_collect(slots.iter().zip(records).map(|(&slot, (_, record))| (slot as u32, Some(record))))?;
        self.commit(state, Edit { new: Some((rows, &slots)), gone: &gone }, entries).map(|()| report)
    }

    /// The catalog changes last, when nothing can fail any more, and searches see both change at once.
    fn commit(&self, state: &mut Writing<'_, State>, edit: Edit<'_>, mut entries: Entries) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let new = entries.len() - edit.gone.len();
        let reserve = |catalog: &mut Catalog, entries: &Entries| {
            catalog.reserve(new, entries.iter().filter_map(|(_, record)| record.as_ref()))
        };
        let mut successor = state.kept.successor(&self.params, edit)?;
        if successor.is_none() {
            let is_done = state.alone(|State { catalog, kept, .. }| {
                reserve(catalog, &entries)?;
                let is_done = kept.apply_briefly(edit)?;
                is_done.then(|| enter(catalog, &mut entries));
                Ok(is_done)
            })?;
            if is_done {
                return tidy(state);
            }
            successor = state.kept.changed_copy(edit)?;
        }
        let former = state.alone(|State { catalog, kept, .. }| {
            reserve(catalog, &entries)?;
            let former = match successor {
                Some(successor) => Some(std::mem::replace(kept, successor)),
                None => kept.apply(edit).map(|()| None)?,
            };
            enter(catalog, &mut entries);
            Ok(former)
        })?;
        // Freeing it takes a while, so searches have started again.
        drop(former);
        tidy(state)
    }
}

/// The rows that are not finite, and of the others the last with each key. Both ascend.
fn sort_out(records: &[Record], rows: Vectors<'_>) -> Result<(Vec<usize>, Vec<u32>)> {
    let scales = match rows.element_type().size() == 1 || records.is_empty() {
        true => Vec::new(),
        false => row_scales(rows, false)?.to_vec()?,
    };
    let (is_finite, mut later) =
        (|row: usize| scales.get(row).is_none_or(|scale| scale.is_finite()), HashSet::new());
    reserved::<&Key>(later.try_reserve(records.len()), records.len())?;
    let stays = |&row: &usize| is_finite(row) && later.insert(records[row].key());
    let mut kept = try_collect((0..records.len()).rev().filter(stays).map(|row| row as u32))?;
    kept.reverse();
    Ok((try_collect((0..records.len()).filter(|&row| !is_finite(row)))?, kept))
}

fn enter(catalog: &mut Catalog, entries: &mut Entries) {
    for (slot, record) in entries.drain(..) {
        match record {
            Some(record) => catalog.put(slot, record),
            None => catalog.vacate(slot),
        }
    }
}

/// Does beside the searches what they, or the next change, would otherwise do. The change is made, so a failure here is
/// none of its own, and the next one tries again.
fn tidy(state: &mut Writing<'_, State>) -> Result<()> {
    let mut attempt = || {
        let index = &*state.kept.index;
        if let Some(mut fresh) = index.calibration().filter(|_| state.kept.owes_measure()).cloned() {
            fresh.expire();
            fresh.efforts(|| finished(index.device(), index.measure(None)))?;
            state.alone(|state| Ok(state.kept.index.calibration_mut().map(|stale| *stale = fresh)))?;
        }
        state.kept.ready()
    };
    attempt().or_else(|error| if let Error::Device { .. } = error { Err(error) } else { Ok(()) })
}
