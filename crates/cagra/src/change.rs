//! Adding and removing rows, all or none.

use std::collections::HashSet;
use std::ops::ControlFlow;

use warpnear_core::internal::{reserved, try_collect, warn};
use warpnear_index::internal::Numbering;
use warpnear_kernels::cagra::wanted::REMOVED;
use warpnear_tensor::internal::{Revision, finished};
use warpnear_tensor::{AddReport, Column, Error, Ids, MAX_ROWS, MatrixView, Result, Vectors};

use crate::Index;
use crate::graph::Graph;
use crate::store::Store;
use crate::table::Patch;

/// An index is compacted once it would hide more than one row for this many that it has. A table may have a quarter to
/// spare besides, which makes less than one and a half times a fresh index.
const ROWS_PER_HIDDEN: usize = 6;

/// What becomes of rows that share an id with a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeats {
    Kept,
    Replaced,
}

/// The offered rows that were written behind a store's own.
pub(crate) struct Intake {
    /// Their places in the input, ascending.
    pub places: Vec<i64>,
    pub ids: Vec<i64>,
    /// The index's, once it has them.
    pub numbering: Numbering,
    /// The places of those that are not finite.
    skipped: Vec<usize>,
}

impl Intake {
    pub fn write(
        store: &mut Store,
        rows: Vectors<'_>,
        ids: Ids<'_>,
        numbering: Numbering,
        repeats: Repeats,
    ) -> Result<Self> {
        let count = rows.rows();
        Error::check_range(
            "the number of rows in the index",
            store.count.saturating_add(count),
            0..=MAX_ROWS,
        )?;
        let given = ids.0.map(|ids| ids.for_rows("ids", count)?.to_vec()).transpose()?;
        if let Some(row) = given.iter().flatten().position(|&id| id == REMOVED) {
            return Err(Error::InvalidInput(format!(
                "the id of row {row} is -1, which stands for no result; use any other id"
            )));
        }
        let (next_id, numbering) = match &given {
            Some(ids) => (0, numbering.after_given(count, ids.iter().copied().fold(i64::MIN, i64::max))),
            None => (numbering.next(), numbering.after_made_up(count)?),
        };
        let id_of = |place: i64| given.as_ref().map_or(next_id + place, |ids| ids[place as usize]);
        store.write_rows(rows)?;
        let finite = store.finite(count)?;
        let mut places = try_collect((0..count as i64).filter(|&place| finite[place as usize]))?;
        if repeats == Repeats::Replaced {
            let mut later = HashSet::new();
            reserved::<i64>(later.try_reserve(places.len()), places.len())?;
            places.reverse();
            places.retain(|&place| later.insert(id_of(place)));
            places.reverse();
        }
        store.close_gaps(count, &places)?;
        let ids = try_collect(places.iter().copied().map(id_of))?;
        store.write_ids(MatrixView::from_slice(&ids, [ids.len(), 1])?)?;
        Ok(Self { places, ids, numbering, skipped: try_collect((0..count).filter(|&place| !finite[place]))? })
    }
}

impl Index {
    /// Links rows from any device into the graph.
    ///
    /// They are numbered on from [`next_id`](Self::next_id). A row with a NaN or an infinity is skipped. An index of
    /// f32 rows takes any element type; any other only its own. Rows that outnumber those in the index have the graph
    /// built again, which is then the quicker way.
    pub fn add<'a>(&mut self, rows: impl Into<Vectors<'a>>) -> Result<AddReport> {
        self.add_with_ids(rows, Ids::NEXT)
    }

    /// Like [`add`](Self::add), with an id for each row. It does not look for rows that have the same id.
    pub fn add_with_ids<'a>(
        &mut self,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Ids<'a>>,
    ) -> Result<AddReport> {
        let outcome = self.take_in(rows.into(), ids.into(), Repeats::Kept);
        finished(self.device(), outcome)
    }

    /// Like [`add_with_ids`](Self::add_with_ids), and [removes](Self::remove) the rows that had those ids.
    ///
    /// Of new rows that share an id, the last counts. A row that is skipped leaves the old one in place.
    pub fn upsert<'a>(
        &mut self,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Column<'a, i64>>,
    ) -> Result<AddReport> {
        let outcome = self.take_in(rows.into(), Ids(Some(ids.into())), Repeats::Replaced);
        finished(self.device(), outcome)
    }

    /// Hides every row that has one of these ids, and returns how many there were. Other ids are ignored.
    ///
    /// Walks still pass through those rows, until they are so many that the call [compacts](Self::compact) the index.
    pub fn remove<'a>(&mut self, ids: impl Into<Column<'a, i64>>) -> Result<usize> {
        let ids = ids.into().view("ids")?.to_vec()?;
        let outcome = self.rows_with(&ids).and_then(|gone| self.commit(0, &gone).map(|()| gone.len()));
        finished(self.device(), outcome)
    }

    /// Frees the room of the [removed](Self::removed) rows, by building the graph again from the others.
    ///
    /// It takes about the time of a build, and memory for both the old index and the new. Any change does this by
    /// itself when more than one row in seven would be hidden, so the call is only needed to free the rest.
    pub fn compact(&mut self) -> Result<()> {
        if self.removed == 0 {
            return Ok(());
        }
        self.rebuild(0, &[])
    }

    fn take_in(&mut self, rows: Vectors<'_>, ids: Ids<'_>, repeats: Repeats) -> Result<AddReport> {
        let intake = Intake::write(&mut self.store, rows, ids, self.numbering, repeats)?;
        let gone = if repeats == Repeats::Replaced { self.rows_with(&intake.ids)? } else { Vec::new() };
        let added = intake.ids.len();
        self.commit(added, &gone)?;
        self.numbering = intake.numbering;
        let mut report = AddReport::new(rows.rows() - intake.skipped.len(), intake.skipped);
        // A row that a later one of this call replaced was never written.
        report.replaced = report.added - added + gone.len();
        Ok(report)
    }

    /// Takes in the `added` rows that were written behind the store's own, and drops those that are `gone`, ascending.
    fn commit(&mut self, added: usize, gone: &[u32]) -> Result<()> {
        let (hidden, left) = (self.removed + gone.len(), self.len() + added - gone.len());
        let mut removed_when_short = self.removed_when_short;
        if hidden - removed_when_short > left / ROWS_PER_HIDDEN {
            match self.rebuild(added, gone) {
                // An index that fills its device must still take changes, and not try in vain at each.
                Err(error @ Error::OutOfMemory { .. }) => {
                    warn(&format!("the index keeps its {hidden} removed rows for now: {error}"));
                    removed_when_short = hidden;
                }
                outcome => return outcome,
            }
        }
        let removal = self.removal(gone)?;
        self.graph.grow(self.store.rows_and(added), self.store.count, self.settings)?;
        self.store.count += added;
        self.revision = Revision::default();
        self.store.ids.apply(&removal)?;
        (self.removed, self.removed_when_short) = (hidden, removed_when_short);
        Ok(())
    }

    /// The same, by building the graph again from the rows that are left.
    fn rebuild(&mut self, added: usize, gone: &[u32]) -> Result<()> {
        let build = || {
            let (present, first, mut gone) = (self.select(None)?, self.store.count, gone.iter().peekable());
            let older = present.rows().filter(|row| gone.next_if_eq(&row).is_none());
            let store =
                self.store.select(&try_collect(older.chain(first as u32..(first + added) as u32))?)?;
            let graph = Graph::build(store.rows(), self.settings, &mut |_| ControlFlow::Continue(()))?;
            Self::new(self.settings, store, graph, self.numbering)
        };
        *self = finished(self.device(), build())?;
        Ok(())
    }

    fn removal(&self, rows: &[u32]) -> Result<Patch<i64>> {
        self.store.ids.patch(rows, try_collect(rows.iter().map(|_| REMOVED))?)
    }
}
