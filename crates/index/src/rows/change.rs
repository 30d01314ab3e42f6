//! Adding, replacing and removing rows, all or none: a change is first staged, and then applied or compacted.

use std::collections::HashSet;

use warpnear_core::internal::{
    Buffer, Demand, Mapping, Size, check_interrupt, pieces, reserved, try_collect, try_reserve, warn,
};
use warpnear_kernels::search::wanted::REMOVED;
use warpnear_search::internal::cpu::floats;
use warpnear_search::internal::{Picked, Scratch, Table, non_finite_rows};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{MAX_ROWS, MatrixView};

use super::RowStore;
use crate::change::{Repeats, check_element, refuse_none};
use crate::files::unless_changed;
use crate::numbering::Numbering;
use crate::{AddReport, Device, Error, Ids, Result, Vectors};

/// A store is compacted once it would hide more than one row for this many that it shows. A table may have a quarter to
/// spare besides, which makes less than one and a half times a fresh store.
const ROWS_PER_HIDDEN: usize = 6;

/// Rows that were written behind a store's own, and those of its own that are to go.
pub struct Change {
    /// Where the new rows were among those offered.
    pub places: Vec<u32>,
    ids: Vec<i64>,
    /// Ascending.
    pub gone: Vec<u32>,
    numbering: Numbering,
    /// What the caller is told.
    pub report: AddReport,
}

impl RowStore {
    /// Writes the finite ones of these rows behind its own.
    pub fn stage(&mut self, rows: Vectors<'_>, ids: Ids<'_>, repeats: Repeats) -> Result<Change> {
        let (count, next) = (rows.rows(), self.numbering.next());
        Error::check_range(
            "the number of rows in the index",
            self.count.saturating_add(count),
            0..=MAX_ROWS,
        )?;
        let given = ids.0.map(|ids| ids.for_rows("ids", count)?.to_vec()).transpose()?;
        if let Some(row) = given.iter().flatten().position(|&id| id == REMOVED) {
            return Err(refuse_none(row));
        }
        let numbering = match &given {
            Some(ids) => self.numbering.after_given(count, ids.iter().copied().fold(i64::MIN, i64::max)),
            None => self.numbering.after_made_up(count)?,
        };
        let id_of =
            |place: u32| given.as_ref().map_or_else(|| next + i64::from(place), |ids| ids[place as usize]);
        self.write_rows(rows)?;
        check_interrupt()?;
        let skipped = non_finite_rows(self.new_rows(count)?)?;
        let is_finite = |&place: &u32| skipped.binary_search(&(place as usize)).is_err();
        let mut places = try_collect((0..count as u32).filter(is_finite))?;
        let mut report = AddReport::new(places.len(), skipped);
        if repeats == Repeats::Replaced {
            let mut later = HashSet::new();
            reserved::<i64>(later.try_reserve(places.len()), places.len())?;
            places.reverse();
            places.retain(|&place| later.insert(id_of(place)));
            places.reverse();
        }
        self.close_gaps(count, &places)?;
        let ids = try_collect(places.iter().copied().map(id_of))?;
        self.write_ids(MatrixView::from_slice(&ids, [ids.len(), 1])?)?;
        let gone = if repeats == Repeats::Replaced { self.rows_with(&ids)? } else { Vec::new() };
        // A row that a later one of this call replaced was never written.
        report.replaced = report.added - places.len() + gone.len();
        Ok(Change { places, ids, gone, numbering, report })
    }

    /// Stages and applies an `add`, for a store that nothing has to follow yet.
    pub fn append(&mut self, rows: Vectors<'_>, ids: Ids<'_>) -> Result<Change> {
        let change = self.stage(rows, ids, Repeats::Kept)?;
        self.apply(&change, |_, _| Ok(())).map(|()| change)
    }

    /// The change that removes the rows with these ids.
    pub fn stage_removal(&self, ids: &[i64]) -> Result<Change> {
        let (gone, numbering) = (self.rows_with(ids)?, self.numbering);
        Ok(Change { places: Vec::new(), ids: Vec::new(), gone, numbering, report: AddReport::default() })
    }

    /// Makes the latest staged change, once `follow` has had all rows and the number of the first new one.
    pub fn apply(
        &mut self,
        change: &Change,
        follow: impl FnOnce(Vectors<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        let Change { ids, gone, numbering, .. } = change;
        if !gone.is_empty() {
            self.ids.buffer.own()?;
        }
        let removal = self.ids.patch(gone, try_collect(gone.iter().map(|_| REMOVED))?)?;
        let mut map = self.id_map.take(ids.len() + gone.len());
        if let Some(map) = &mut map {
            self.ids
                .read(gone)?
                .into_iter()
                .zip(gone)
                .for_each(|(id, &row)| _ = map.remove(&(id, row.into())));
            map.extend(ids.iter().copied().zip(self.count as i64..));
        }
        follow(self.rows_and(ids.len()), self.count)?;
        if !gone.is_empty() {
            self.ids.apply(&removal)?;
        }
        map.into_iter().for_each(|map| self.id_map.keep(map));
        let touched = gone.iter().map(|&row| row.into()).chain((self.count as i64..).take(ids.len()));
        self.journal.note(touched, self.count);
        (self.count, self.hidden) = (self.count + ids.len(), self.hidden + gone.len());
        self.numbering = *numbering;
        Ok(())
    }

    /// A new store with the latest staged change made, and without hidden rows.
    pub fn compacted(&self, change: &Change) -> Result<Self> {
        self.mapping().map_or(Ok(()), Mapping::check)?;
        let (device, rows) = (self.device(), self.visible() + change.ids.len() - change.gone.len());
        Demand { device, rows, held: Size::default(), size: &|rows| self.shape().size(rows) }
            .check(Vec::new)?;
        let (mut gone, count) = (change.gone.iter().peekable(), self.count as u32);
        let older = self.select(None)?.rows_below(self.count)?.into_iter().map(|row| row as u32);
        let older = older.filter(|row| gone.next_if_eq(&row).is_none());
        let rows = try_collect(older.chain(count..count + change.ids.len() as u32))?;
        Ok(Self {
            words: self.words_of(&rows)?,
            stays_on_host: self.stays_on_host,
            ids: Table { buffer: self.ids.copy_of(&rows)?.values, columns: 1 },
            count: rows.len(),
            numbering: change.numbering,
            ..Self::new(self.device(), self.dim, self.element)?
        })
    }

    fn pinned_words(&self, rows: usize) -> Result<Table<u32>> {
        let columns = self.words.columns;
        Ok(Table { buffer: Buffer::pinned(self.device(), rows.saturating_mul(columns))?, columns })
    }

    /// A copy of these ascending rows. Those that stay on the host pass through a card in batches.
    fn words_of(&self, rows: &[u32]) -> Result<Table<u32>> {
        let columns = self.words.columns;
        if self.filed.is_some() {
            let (mut words, all) = (Table::unwritten(self.device(), rows.len(), columns)?, self.rows());
            for piece in pieces(rows.len(), 4 * columns) {
                let piece = piece?;
                words.write_bytes(piece.start, Picked::in_order(all, &rows[piece])?.bytes())?;
            }
            return Ok(words);
        }
        if !self.stays_on_host {
            return Ok(Table { buffer: self.words.copy_of(rows)?.values, columns });
        }
        let mut words = self.pinned_words(rows.len())?;
        for batch in batches(rows.len(), self.device().scratch_budget() / (4 * columns + 4)) {
            let copy = self.words.copy_of(&rows[batch.clone()])?.values;
            words.buffer.copy_from(batch.start * columns, &copy, 0..copy.len())?;
        }
        Ok(words)
    }

    /// Makes room for `more` rows that will come in many changes.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        Error::check_range("the number of rows in the index", self.count.saturating_add(more), 0..=MAX_ROWS)?;
        self.reserve_words(more).and_then(|()| self.ids.reserve(self.count, more))
    }

    /// Makes room for `more` rows, and a quarter to spare if there are few.
    fn reserve_words(&mut self, more: usize) -> Result<()> {
        if self.filed.is_some() {
            return if more == 0 { Ok(()) } else { self.leave_file(more) };
        }
        if self.stays_on_host && self.count + more > self.words.capacity() {
            let mut larger = self.pinned_words(self.count + more.max(self.count / 4))?;
            larger.buffer.copy_from(0, &self.words.buffer, 0..self.count * self.words.columns)?;
            self.words = larger;
        }
        self.words.reserve(self.count, more)
    }

    /// Copies mapped rows into memory, with room for `more`.
    fn leave_file(&mut self, more: usize) -> Result<()> {
        let mut words =
            Table::unwritten(self.device(), self.count + more.max(self.count / 4), self.words.columns)?;
        for piece in pieces(self.count, 4 * words.columns) {
            let piece = piece?;
            let rows = self.rows().bytes().slice_rows(piece.clone())?;
            words.write_bytes(piece.start, rows)?;
            rows.let_go();
        }
        (self.words, self.filed) = (words, None);
        Ok(())
    }

    /// What `rebuild` makes of the [`compacted`](Self::compacted) store, if the change would hide too many rows.
    pub fn compact_if_due<T>(
        &mut self,
        change: &Change,
        rebuild: impl FnOnce(Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let hidden = self.hidden + change.gone.len();
        if hidden.saturating_sub(self.hidden_when_short)
            <= (self.count + change.ids.len() - hidden) / ROWS_PER_HIDDEN
        {
            return Ok(None);
        }
        match self.compacted(change).and_then(rebuild) {
            // An index that fills its device must still take changes, and not try in vain at each.
            Err(error @ Error::OutOfMemory { .. }) => {
                warn(&format!("the index keeps its {hidden} removed rows for now: {error}"));
                self.hidden_when_short = hidden;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Fills an empty store with rows and ids from any device, as [`rows`](Self::rows) and [`row_ids`](Self::row_ids)
    /// give them.
    pub(super) fn holding(
        self,
        rows: Vectors<'_>,
        ids: MatrixView<'_, i64>,
        numbering: Numbering,
    ) -> Result<Self> {
        let mut store = Self { numbering, ..self };
        store.reserve_words(rows.rows())?;
        store.ids.reserve(0, rows.rows())?;
        for piece in pieces(rows.rows(), rows.bytes().columns() + size_of::<i64>()) {
            let piece = piece?;
            let (rows, ids) = (rows.slice_rows(piece.clone())?, ids.slice_rows(piece)?);
            store.write_rows(rows)?;
            if !non_finite_rows(store.new_rows(rows.rows())?)?.is_empty() {
                return Err(Error::InvalidInput("an index must have finite rows".into()));
            }
            store.write_ids(ids)?;
            store.count_in(&ids.to_vec()?);
            rows.bytes().let_go();
            ids.let_go();
        }
        Ok(store)
    }

    /// Counts the rows with these ids, which lie behind the others.
    pub(super) fn count_in(&mut self, ids: &[i64]) {
        self.count += ids.len();
        self.hidden += ids.iter().filter(|&&id| id == REMOVED).count();
        self.numbering = ids.iter().copied().fold(self.numbering, Numbering::past);
    }

    /// A copy with the same rows hidden.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let empty = Self::new(device, self.dim, self.element)?.staying_on_host(self.stays_on_host);
        unless_changed(self.mapping(), || empty.holding(self.rows(), self.row_ids(), self.numbering))
    }

    /// Says that the rows so far are from a file that knows nothing of how they were numbered.
    pub fn forget_numbering(&mut self, offered: usize) -> Result<()> {
        self.numbering = Numbering::of_unknown_origin(offered)?.past(self.numbering.next() - 1);
        Ok(())
    }

    fn write_rows(&mut self, rows: Vectors<'_>) -> Result<()> {
        rows.check_dim("rows", self.dim)?;
        check_element(self.element, rows.element_type())?;
        self.reserve_words(rows.rows())?;
        if self.element == rows.element_type() {
            return self.words.write_bytes(self.count, rows.bytes());
        }
        let (host, mut buffer) = (Device::cpu(), Vec::new());
        let most = self.device().scratch_budget() / (8 * self.dim);
        Scratch::of(&host).for_each_batch(rows, most, |batch, rows| {
            buffer.clear();
            try_reserve(&mut buffer, batch.len() * self.dim)?;
            let wide =
                MatrixView::from_slice(floats(rows, 0..batch.len(), &mut buffer), [batch.len(), self.dim])?;
            self.words.write_bytes(self.count + batch.start, wide.bytes())
        })
    }

    fn write_ids(&mut self, ids: MatrixView<'_, i64>) -> Result<()> {
        self.ids.reserve(self.count, ids.rows())?;
        self.ids.write_bytes(self.count, ids.bytes())
    }

    fn new_rows(&self, written: usize) -> Result<Vectors<'_>> {
        self.rows_and(written).slice_rows(self.count..self.count + written)
    }

    /// Keeps only some of the `written` new rows, which are given by their ascending places among those.
    fn close_gaps(&mut self, written: usize, kept: &[u32]) -> Result<()> {
        let settled = kept.iter().zip(0..).take_while(|&(&from, to)| from == to).count();
        let most = self.device().scratch_budget() / (4 * self.words.columns + size_of::<i64>());
        batches(kept.len() - settled, most).try_for_each(|batch| {
            let moved = Picked::new(self.new_rows(written)?, &kept[settled..][batch.clone()])?;
            self.words.write_bytes(self.count + settled + batch.start, moved.bytes())
        })
    }
}
