//! Adding and removing rows, all or none.

use std::collections::HashSet;
use std::ops::ControlFlow;

use warpnear_index::internal::Numbering;
use warpnear_kernels::cagra::wanted::REMOVED;
use warpnear_tensor::internal::{Revision, finished};
use warpnear_tensor::{AddReport, Column, Error, Ids, MAX_ROWS, MatrixView, Result, Vectors};

use crate::Index;
use crate::graph::Graph;
use crate::store::Store;
use crate::table::Patch;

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
        let mut places = Vec::from_iter((0..count as i64).filter(|&place| finite[place as usize]));
        if repeats == Repeats::Replaced {
            let mut later = HashSet::new();
            places.reverse();
            places.retain(|&place| later.insert(id_of(place)));
            places.reverse();
        }
        store.close_gaps(count, &places)?;
        let ids = Vec::from_iter(places.iter().copied().map(id_of));
        store.write_ids(MatrixView::from_slice(&ids, [ids.len(), 1])?)?;
        Ok(Self { places, ids, numbering, skipped: (0..count).filter(|&place| !finite[place]).collect() })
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
    /// Walks still pass through those rows, so they cost memory and time until [`compact`](Self::compact).
    pub fn remove<'a>(&mut self, ids: impl Into<Column<'a, i64>>) -> Result<usize> {
        let ids = ids.into().view("ids")?.to_vec()?;
        let outcome = self.removal(&ids).and_then(|removal| self.hide(&removal));
        finished(self.device(), outcome)
    }

    /// Frees the room of the [removed](Self::removed) rows, by building the graph again from the others.
    ///
    /// It takes about the time of a build, and memory for both the old index and the new.
    pub fn compact(&mut self) -> Result<()> {
        if self.removed == 0 {
            return Ok(());
        }
        let rebuild = || {
            let store = self.store.select(&self.select(None)?.rows().collect::<Vec<_>>())?;
            let graph = Graph::build(store.rows(), self.settings, &mut |_| ControlFlow::Continue(()))?;
            Self::new(self.settings, store, graph, self.numbering)
        };
        *self = finished(self.device(), rebuild())?;
        Ok(())
    }

    fn take_in(&mut self, rows: Vectors<'_>, ids: Ids<'_>, repeats: Repeats) -> Result<AddReport> {
        let intake = Intake::write(&mut self.store, rows, ids, self.numbering, repeats)?;
        let removal = (repeats == Repeats::Replaced).then(|| self.removal(&intake.ids)).transpose()?;
        let added = intake.ids.len();
        self.graph.grow(self.store.rows_and(added), self.store.count, self.settings)?;
        self.store.count += added;
        self.numbering = intake.numbering;
        self.revision = Revision::default();
        let mut report = AddReport::new(rows.rows() - intake.skipped.len(), intake.skipped);
        // A row that a later one of this call replaced was never written.
        report.replaced = report.added - added + removal.map_or(Ok(0), |removal| self.hide(&removal))?;
        Ok(report)
    }

    fn removal(&self, ids: &[i64]) -> Result<Patch<i64>> {
        let rows = self.rows_with(ids)?;
        self.store.ids.patch(&rows, vec![REMOVED; rows.len()])
    }

    fn hide(&mut self, removal: &Patch<i64>) -> Result<usize> {
        self.store.ids.apply(removal)?;
        self.removed += removal.rows.len();
        self.revision = Revision::default();
        Ok(removal.rows.len())
    }
}
