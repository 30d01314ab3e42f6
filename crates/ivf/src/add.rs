//! Appending rows, all or none.

use std::ops::Range;

use warpnear_core::internal::{Buffer, check_interrupt, try_collect, try_extend};
use warpnear_index::internal::{Numbering, check_element};
use warpnear_kernels::quant::codecs::scalar::LOST_ROW;
use warpnear_quant::internal::{Coder, NO_CLUSTER};
use warpnear_search::internal::non_finite_rows;
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Device, Error, MAX_ROWS, MatrixView, Result, Vectors};

use crate::ids::NewIds;
use crate::index::Former;
use crate::lists::{Payload, Shortfall};
use crate::{AddReport, Codec, Column, IdStorage, Ids, Index};

/// The scratch memory that a row's list, rank and id take while it is appended.
const BOOKKEEPING_BYTES: usize = 32;

/// More rows than this could overflow a card's count of what clamping has cost them.
const MOST_BATCH_ROWS: usize = (u32::MAX / LOST_ROW) as usize;

/// The checked arguments of an append.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub rows: Vectors<'a>,
    /// Whether the rows are codes, seen as the model's `code_element`.
    pub encoded: bool,
    /// Those of codes.
    pub originals: Option<Vectors<'a>>,
    pub lists: Option<&'a [u32]>,
    pub ids: NewIds<'a>,
    /// The index's, once it has the rows.
    pub numbering: Numbering,
}

/// What an append has done.
#[derive(Default)]
pub(crate) struct Appended {
    skipped: Vec<usize>,
    /// What clamping has cost, in parts of a [`LOST_ROW`].
    lost: u64,
    /// Each row's list, if that was asked for.
    pub lists: Option<Vec<u32>>,
}

impl Appended {
    pub fn report(self, offered: usize) -> AddReport {
        AddReport::new(offered - self.skipped.len(), self.skipped)
    }
}

impl Index {
    /// Like [`add_with_ids`](Self::add_with_ids), into the lists that the caller has chosen.
    ///
    /// A row whose list is `u32::MAX` is skipped.
    pub fn add_to_lists<'a>(
        &mut self,
        rows: impl Into<Vectors<'a>>,
        lists: impl Into<Column<'a, u32>>,
        ids: impl Into<Ids<'a>>,
    ) -> Result<AddReport> {
        self.add_rows(rows.into(), Some(lists.into()), ids.into())
    }

    /// Like [`add_to_lists`](Self::add_to_lists), for rows of [`code_bytes`](Self::code_bytes) that are already
    /// encoded, as [`read_list`](Self::read_list) gives them.
    pub fn add_encoded<'a>(
        &mut self,
        codes: impl Into<MatrixView<'a, u8>>,
        lists: impl Into<Column<'a, u32>>,
        ids: impl Into<Ids<'a>>,
    ) -> Result<AddReport> {
        self.add_codes(codes.into(), None, lists.into(), ids.into())
    }

    /// The same, with their originals if the index keeps those.
    #[doc(hidden)]
    pub fn add_codes(
        &mut self,
        codes: MatrixView<'_, u8>,
        originals: Option<Vectors<'_>>,
        lists: Column<'_, u32>,
        ids: Ids<'_>,
    ) -> Result<AddReport> {
        if self.originals.is_some() && originals.is_none() {
            return Err(Error::InvalidInput(
                "this index keeps its originals, which codes lack; add the rows".into(),
            ));
        }
        let element = self.model.code_element();
        if codes.columns() != self.code_bytes() {
            return Err(Error::InvalidInput(format!(
                "the codes have {} bytes each, but this index's have {}; encode them with its codec",
                codes.columns(),
                self.code_bytes()
            )));
        }
        let mut copy = Vec::new();
        let rows = Vectors::from_any_bytes(codes, element, &mut copy)?;
        let lists = self.checked_lists(lists, rows.rows())?;
        self.take(Offer { encoded: true, originals, ..self.checked_offer(rows, Some(&lists), ids)? })
    }

    pub(crate) fn add_rows(
        &mut self,
        rows: Vectors<'_>,
        lists: Option<Column<'_, u32>>,
        ids: Ids<'_>,
    ) -> Result<AddReport> {
        self.check_rows(rows)?;
        let lists = lists.map(|lists| self.checked_lists(lists, rows.rows())).transpose()?;
        self.take(self.checked_offer(rows, lists.as_deref(), ids)?)
    }

    fn take(&mut self, offer: Offer<'_>) -> Result<AddReport> {
        self.all_or_nothing(|index, former| {
            match offer.lists {
                Some(_) => {
                    index.keep_lists()?;
                    index.history.training = None;
                }
                None => index.prepare_for(offer.rows, former)?,
            }
            let report = index.append(offer, false, former)?.report(offer.rows.rows());
            index.renew_if_due(report.added, &[], former)?;
            index.note_change(report.added).map(|()| report)
        })
        .map_err(|error| self.explained(error, offer.rows.rows()))
    }

    pub(crate) fn check_rows(&self, rows: Vectors<'_>) -> Result<()> {
        rows.check_dim("rows", self.dim())?;
        if self.originals_codec().is_some_and(|codec| codec != Codec::Flat) {
            return Ok(());
        }
        self.true_rows()
            .unwrap_or(self)
            .element_type()
            .map_or(Ok(()), |held| check_element(held, rows.element_type()))
    }

    fn checked_lists(&self, lists: Column<'_, u32>, rows: usize) -> Result<Vec<u32>> {
        let lists = lists.for_rows("lists", rows)?.to_vec()?;
        let unknown = |&(_, &list): &(usize, &u32)| list as usize >= self.lists() && list != NO_CLUSTER;
        if let Some((row, list)) = lists.iter().enumerate().find(unknown) {
            return Err(Error::InvalidInput(format!(
                "the list of row {row} is {list}, but the index has {} lists, numbered from 0",
                self.lists()
            )));
        }
        Ok(lists)
    }

    /// Checks the ids, and that there is room.
    pub(crate) fn checked_offer<'a>(
        &self,
        rows: Vectors<'a>,
        lists: Option<&'a [u32]>,
        ids: Ids<'a>,
    ) -> Result<Offer<'a>> {
        let count = rows.rows();
        Error::check_range("the number of rows in the index", self.len.saturating_add(count), 0..=MAX_ROWS)?;
        let ids = match ids.0 {
            Some(ids) => NewIds::Given(ids.for_rows("ids", count)?),
            None => NewIds::From(self.next_id()),
        };
        let numbering = match self.id_storage().check(ids, count)? {
            Some(highest) => self.history.numbering.after_given(count, highest),
            None => self.history.numbering.after_made_up(count)?,
        };
        self.check_fit(count)?;
        Ok(Offer { rows, encoded: false, originals: None, lists, ids, numbering })
    }

    /// Appends, and has the codec's range follow the rows. It may fail halfway.
    pub(crate) fn append(
        &mut self,
        offer: Offer<'_>,
        wants_lists: bool,
        former: &mut Former,
    ) -> Result<Appended> {
        let (lengths, len) = (try_collect(self.lists.lengths().iter().copied())?, self.len);
        let mut appended = self.append_batches(offer, wants_lists)?;
        let lost = appended.lost as f64 / f64::from(LOST_ROW);
        if !offer.encoded
            && let Some(coder) = self.review_range(offer, &lengths, self.len - len, lost)?
        {
            self.truncate(&lengths);
            self.replace_with(self.reencoded(coder)?, former);
            appended = self.append_batches(offer, wants_lists)?;
        }
        self.history.numbering = offer.numbering;
        if !offer.encoded {
            self.history.checkpoint.added_weight += self.weigh(offer.rows)?;
        }
        if matches!(offer.ids, NewIds::Given(_)) {
            self.history.recent.add(&lengths, self.lists.lengths());
        }
        Ok(appended)
    }

    pub(crate) fn append_batches(&mut self, offer: Offer<'_>, wants_lists: bool) -> Result<Appended> {
        let (device, count) = (self.device(), offer.rows.rows());
        // A card encodes straight into the lists.
        let code_bytes = self.model.coder().filter(|_| device.is_cpu()).map_or(0, Coder::padded_bytes);
        let row_bytes = offer.rows.staged_row_bytes(device)
            + self.model.rotated_row_bytes()
            + code_bytes
            + self.originals.as_ref().map_or(0, |kept| {
                let narrowed = if kept.codec == Codec::Flat { 0 } else { kept.rows.code_bytes() };
                narrowed + offer.originals.unwrap_or(offer.rows).staged_row_bytes(kept.rows.device())
            })
            + BOOKKEEPING_BYTES;
        let mut appended = Appended { lists: wants_lists.then(Vec::new), ..Appended::default() };
        // Assignment takes the other half of the budget.
        let most = (device.scratch_budget() / 2 / row_bytes).min(MOST_BATCH_ROWS);
        // Rotated rows soon fill the budget, and routing has a cost for each call. So it takes several batches at once.
        let routes_ahead =
            offer.lists.is_none() && self.model.changes_input() && offer.rows.device() == device;
        for stretch in
            batches(count, if routes_ahead { self.model.centroids.routed_at_once().max(most) } else { count })
        {
            let (model, rows) = (&self.model, offer.rows.slice_rows(stretch.clone())?);
            let routed = match routes_ahead && stretch.len() > most {
                true => model.centroids.route_together(rows, &|rows| model.changed(rows))?,
                false => None,
            };
            for own in batches(stretch.len(), most) {
                check_interrupt()?;
                let lists = routed.as_ref().map(|all| all.copy_of(own.clone())).transpose()?;
                self.append_batch(
                    offer,
                    stretch.start + own.start..stretch.start + own.end,
                    lists,
                    &mut appended,
                )?;
            }
        }
        self.len += count - appended.skipped.len();
        Ok(appended)
    }

    fn append_batch(
        &mut self,
        offer: Offer<'_>,
        batch: Range<usize>,
        routed: Option<Buffer<u32>>,
        appended: &mut Appended,
    ) -> Result<()> {
        let (model, mut staging) = (&self.model, Staging::default());
        let given = offer.rows.slice_rows(batch.clone())?;
        let (staged, mut rotated) = (given.on(&model.device, &mut staging)?, None);
        let rows = if offer.encoded { staged } else { model.rotate(staged, &mut rotated)? };
        let originals = offer.originals.map(|originals| originals.slice_rows(batch.clone())).transpose()?;
        let lists = match (offer.lists, routed) {
            (Some(lists), _) => {
                let lists = &lists[batch.clone()];
                let usable = originals.map(|rows| chosen_lists(&Device::cpu(), rows, lists)).transpose()?;
                chosen_lists(&model.device, rows, usable.as_ref().map_or(lists, Buffer::host))?
            }
            (None, Some(lists)) => lists,
            (None, None) => model.centroids.route_beside(rows, || self.lists.reserve(rows.rows()))?,
        };
        let payload = match model.coder() {
            Some(_) if offer.encoded => Payload::Codes(rows.bytes()),
            Some(coder) => {
                coder.check(model.batch(rows, &lists), batch.start).map(|()| Payload::Rows(rows))?
            }
            None => Payload::Rows(rows),
        };
        let Shortfall { skipped, lost } = self.store(payload, &lists, offer.ids.slice(batch.clone())?)?;
        if let Some(kept) = &mut self.originals {
            match (originals, offer.ids.slice(batch.clone())?) {
                (Some(stored), ids) => kept.store(stored, &lists, ids)?,
                (None, ids) => kept.store_new([given, staged], batch.start, &lists, ids)?,
            }
        }
        let lists = if skipped > 0 || appended.lists.is_some() { lists.to_vec()? } else { Vec::new() };
        let skipped = batch.zip(&lists).filter(|&(_, &list)| list == NO_CLUSTER);
        try_extend(&mut appended.skipped, skipped.map(|(row, _)| row))?;
        appended.lost += lost;
        appended.lists.as_mut().map_or(Ok(()), |all| try_extend(all, lists))
    }

    /// Appends to the lists, with ids from any device.
    pub(crate) fn store(
        &mut self,
        payload: Payload<'_>,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<Shortfall> {
        self.follow_append(lists.len(), |Self { model, lists: stored, host_ids, .. }| {
            let (on_host, cpu, mut id_copy) = (model.id_storage == IdStorage::Host, Device::cpu(), None);
            let ids = match ids {
                NewIds::Given(ids) => {
                    NewIds::Given(ids.on(if on_host { &cpu } else { &model.device }, &mut id_copy)?)
                }
                consecutive => consecutive,
            };
            let shortfall =
                stored.append(model, payload, lists, if on_host { NewIds::From(0) } else { ids })?;
            if on_host {
                for (row, list) in
                    lists.to_vec()?.into_iter().enumerate().filter(|&(_, list)| list != NO_CLUSTER)
                {
                    try_extend(&mut host_ids[list as usize], [ids.host_id(row)])?;
                }
            }
            Ok(shortfall)
        })
    }
}

/// The caller's lists on the device, with none for a row that is not finite.
pub(crate) fn chosen_lists(device: &Device, rows: Vectors<'_>, chosen: &[u32]) -> Result<Buffer<u32>> {
    let mut lists = try_collect(chosen.iter().copied())?;
    non_finite_rows(rows)?.into_iter().for_each(|row| lists[row] = NO_CLUSTER);
    Buffer::from_vec(device, lists)
}
