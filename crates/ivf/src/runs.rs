//! Copying one index's rows into another, run by run.

use std::ops::Range;

use warpnear_core::internal::{Buffer, check_interrupt, try_collect};
use warpnear_index::Index as _;
use warpnear_index::internal::unless_changed;
use warpnear_search::internal::Picked;
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Device, MatrixView, Result, Vectors};

use crate::add::Offer;
use crate::ids::{NewIds, locate};
use crate::index::Former;
use crate::lists::Payload;
use crate::originals::Kept;
use crate::{IdStorage, Index};

/// Rows are copied in pieces of about this many bytes, or of half a scratch budget if that is less.
const PIECE_BYTES: usize = 256 << 20;

/// A row's place, id and list, and what an append takes for it.
const BOOKKEEPING_BYTES: usize = 64;

/// Rows that follow each other in an index, on its device.
pub(crate) struct Run {
    pub places: Buffer<i64>,
    pub lists: Buffer<u32>,
    pub codes: Picked,
    /// On their own device.
    pub originals: Option<Picked>,
    ids: Option<Buffer<i64>>,
}

impl Run {
    fn new(index: &Index, rows: Range<usize>, gone: &[i64], shift: i64) -> Result<Self> {
        let (places, lists) = index.run_without(rows, 1, gone)?;
        let beside = |Kept { rows, .. }: &Kept| rows.passed_codes(places.on(rows.device(), &mut None)?);
        let originals = index.originals.as_ref().map(beside).transpose()?;
        let ids = match index.id_storage() {
            IdStorage::None => None,
            storage if storage == IdStorage::Host || shift != 0 => {
                let mut ids = index.ids_at(&places.to_vec()?)?;
                ids.iter_mut().for_each(|id| *id += shift);
                Some(Buffer::from_vec(&Device::cpu(), ids)?)
            }
            _ => Some(index.lists.ids(&index.model, &places)?),
        };
        Ok(Self { codes: index.passed_codes(&places)?, originals, places, lists, ids })
    }

    pub fn ids(&self) -> NewIds<'_> {
        self.ids
            .as_ref()
            .map_or(NewIds::From(0), |ids| NewIds::Given(MatrixView::of_buffer(ids, [ids.len(), 1])))
    }
}

impl Index {
    /// The codes at ascending places, for a pass over all. None of a mapped file stays resident.
    pub(crate) fn passed_codes(&self, places: &Buffer<i64>) -> Result<Picked> {
        self.lists.codes(&self.model, places).inspect(|_| self.lists.let_go(places))
    }

    /// As [`Lists::run`](crate::lists::Lists::run), without the rows at the ascending places that are `gone`.
    pub(crate) fn run_without(
        &self,
        rows: Range<usize>,
        step: usize,
        gone: &[i64],
    ) -> Result<(Buffer<i64>, Buffer<u32>)> {
        let all = self.lists.run(&self.model, rows, step)?;
        if gone.is_empty() {
            return Ok(all);
        }
        let mut places = all.0.to_vec()?;
        places.retain(|place| gone.binary_search(place).is_err());
        let lists = try_collect(places.iter().map(|&place| locate(place).0 as u32))?;
        Ok((Buffer::from_vec(self.device(), places)?, Buffer::from_vec(self.device(), lists)?))
    }

    pub(crate) fn append_codes_of(&mut self, other: &Self, shift: i64) -> Result<()> {
        self.append_runs_of(other, &[], 0, shift, |index, run| index.store_codes(run.codes.vectors(), run))
    }

    /// Appends the rows of an index with another model as if they were new, but for those at the places that are `gone`.
    pub(crate) fn append_anew(
        &mut self,
        other: &Self,
        gone: &[i64],
        shift: i64,
        shares_lists: bool,
        former: &mut Former,
    ) -> Result<()> {
        let decodes = other.true_rows().is_none();
        self.append_runs_of(
            other,
            gone,
            if decodes { other.model.copied_row_bytes() } else { 0 },
            shift,
            |index, run| {
                let decoded = match other.originals.as_ref().zip(run.originals.as_ref()) {
                    Some((kept, originals)) => kept.decode(&run.places, originals)?,
                    None if decodes => other.lists.decode(&other.model, &run.places, &run.codes)?,
                    None => None,
                };
                let rows = decoded
                    .as_ref()
                    .map_or(run.originals.as_ref().unwrap_or(&run.codes).vectors(), Vectors::from);
                let lists = shares_lists.then(|| run.lists.to_vec()).transpose()?;
                if !shares_lists {
                    index.prepare_for(rows, former)?;
                }
                index.append(index.offer_of(run, rows, lists.as_deref()), false, former).map(drop)
            },
        )
    }

    /// An offer of a run's rows, under its ids.
    pub(crate) fn offer_of<'a>(
        &self,
        run: &'a Run,
        rows: Vectors<'a>,
        lists: Option<&'a [u32]>,
    ) -> Offer<'a> {
        Offer {
            rows,
            encoded: false,
            originals: None,
            lists,
            ids: run.ids(),
            numbering: self.history.numbering,
        }
    }

    /// Has `append` take the rows of `other` run by run, with `shift` added to their ids and `spare_bytes` for each.
    pub(crate) fn append_runs_of(
        &mut self,
        other: &Self,
        gone: &[i64],
        spare_bytes: usize,
        shift: i64,
        mut append: impl FnMut(&mut Self, &Run) -> Result<()>,
    ) -> Result<()> {
        let budget = PIECE_BYTES.min(self.device().scratch_budget().min(other.device().scratch_budget()) / 2);
        let original_bytes = other.originals.as_ref().map_or(0, |kept| 2 * kept.rows.code_bytes());
        batches(other.len, budget / (self.code_bytes() + original_bytes + spare_bytes + BOOKKEEPING_BYTES))
            .try_for_each(|rows| {
                check_interrupt()?;
                let run = unless_changed(other.mapping(), || Run::new(other, rows, gone, shift))?;
                if run.places.is_empty() {
                    return Ok(());
                }
                if self.id_storage() != other.id_storage() || shift != 0 {
                    self.id_storage().check(run.ids(), run.places.len())?;
                }
                append(self, &run)
            })
    }

    /// Appends a run's rows with these codes. Between indexes on one card, nothing passes through the host.
    pub(crate) fn store_codes(&mut self, codes: Vectors<'_>, run: &Run) -> Result<()> {
        let (device, mut staging) = (self.device().clone(), Staging::default());
        let mut moved = None;
        let (lists, codes) = (run.lists.on(&device, &mut moved)?, codes.on(&device, &mut staging)?);
        let payload =
            if self.model.coder().is_some() { Payload::Codes(codes.bytes()) } else { Payload::Rows(codes) };
        self.store(payload, lists, run.ids())?;
        self.len += run.lists.len();
        let both = self.originals.as_mut().zip(run.originals.as_ref());
        both.map_or(Ok(()), |(kept, originals)| kept.store(originals.vectors(), &run.lists, run.ids()))
    }
}
