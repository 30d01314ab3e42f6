//! Copying one index's rows into another.

use std::ops::Range;

use warpnear_core::internal::{Buffer, check_interrupt, try_collect};
use warpnear_index::internal::Merging;
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_search::Filter;
use warpnear_search::internal::Picked;
use warpnear_tensor::internal::{Staging, batches, finished};
use warpnear_tensor::{Device, Error, MAX_ROWS, MatrixView, Result, Vectors};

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
        let originals =
            index.originals.as_ref().map(|Kept { rows, .. }| match rows.device() == index.device() {
                true => rows.lists.codes(&rows.model, &places),
                false => rows.codes_at(&places.to_vec()?),
            });
        let originals = originals.transpose()?;
        let ids = match index.id_storage() {
            IdStorage::None => None,
            storage if storage == IdStorage::Host || shift != 0 => {
                let mut ids = index.ids_at(&places.to_vec()?)?;
                ids.iter_mut().for_each(|id| *id += shift);
                Some(Buffer::from_vec(&Device::cpu(), ids)?)
            }
            _ => Some(index.lists.ids(&index.model, &places)?),
        };
        Ok(Self { codes: index.lists.codes(&index.model, &places)?, originals, places, lists, ids })
    }

    pub fn ids(&self) -> NewIds<'_> {
        self.ids
            .as_ref()
            .map_or(NewIds::From(0), |ids| NewIds::Given(MatrixView::of_buffer(ids, [ids.len(), 1])))
    }
}

impl Index {
    /// Appends every row of `other`, which may be on any device.
    ///
    /// The two must share their training: one is a copy of the other, say, or both were trained on the same
    /// rows with the same parameters and device. Either may have trained again since.
    ///
    /// | The ids of both | Those of `other` |
    /// |---|---|
    /// | Were all made up | Are numbered on from [`next_id`](Self::next_id), as if its rows had been added here |
    /// | Were all given | Stay. Like [`add`](Self::add), it does not look for equal ones |
    /// | Otherwise | Stay, and one that both indexes hold is an error |
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let shares_lists = self.centroids().to_vec()? == other.centroids().to_vec()?;
        if let Some(difference) = self.difference_from(other, shares_lists) {
            return Err(Error::InvalidInput(format!(
                "the indexes differ in {difference}; to be merged, make both from one trained index"
            )));
        }
        Error::check_range("the number of rows in the index", self.len + other.len, 0..=MAX_ROWS)?;
        let (numbering, merging) = self.history.numbering.merged(other.history.numbering);
        let shift = match merging {
            Merging::Keep => 0,
            Merging::Shift(shift) => {
                self.history.numbering.after_made_up(other.next_id() as usize).map(|_| shift)?
            }
            Merging::KeepDistinct => self.check_distinct_ids(other).map(|()| 0)?,
        };
        let shares_codes = shares_lists
            && self.model.coder().map(Coder::parameters) == other.model.coder().map(Coder::parameters);
        self.all_or_nothing(|index, former| {
            let appended = match shares_codes {
                true => index.count_merged_losses(other).and_then(|()| index.append_codes_of(other, shift)),
                false => index.append_anew(other, &[], shift, shares_lists, former),
            };
            index.history.numbering = numbering;
            finished(other.device(), appended)?;
            index.renew_if_due(other.len, &[], former)?;
            index.note_change(other.len)
        })
    }

    /// A copy of the index on `device`, with the same codes and ids in the same places.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let calibration = warpnear_index::Index::calibration_for(self, device)?;
        let mut copy = self.model.to_device(device).and_then(|model| self.emptied(model));
        copy.iter_mut().for_each(|copy| copy.history.calibration = calibration.clone());
        let copy =
            copy.and_then(|mut copy| finished(self.device(), copy.append_codes_of(self, 0)).map(|()| copy));
        finished(device, copy)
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

    fn append_codes_of(&mut self, other: &Self, shift: i64) -> Result<()> {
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
                let decoded = decodes
                    .then(|| other.lists.decode(&other.model, &run.places, &run.codes))
                    .transpose()?
                    .flatten();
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
                let run = Run::new(other, rows, gone, shift)?;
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
        let moved = (run.lists.device() != &device).then(|| Buffer::from_vec(&device, run.lists.to_vec()?));
        let (moved, codes) = (moved.transpose()?, codes.on(&device, &mut staging)?);
        let payload =
            if self.model.coder().is_some() { Payload::Codes(codes.bytes()) } else { Payload::Rows(codes) };
        self.store(payload, moved.as_ref().unwrap_or(&run.lists), run.ids())?;
        self.len += run.lists.len();
        let both = self.originals.as_mut().zip(run.originals.as_ref());
        both.map_or(Ok(()), |(kept, originals)| kept.store(originals.vectors(), &run.lists, run.ids()))
    }

    fn check_distinct_ids(&self, other: &Self) -> Result<()> {
        if self.id_storage() == IdStorage::None {
            return Ok(());
        }
        let shared = self.mark(&Filter::allow(other.all_ids()?)?)?.places()?;
        match self.ids_at(&shared[..shared.len().min(1)])?.first() {
            None => Ok(()),
            Some(id) => Err(Error::InvalidInput(format!(
                "{} rows have an id that the other index has too, such as {id}, and not all ids were the caller's; \
                 give the rows of both ids of your own, or add them to one index",
                shared.len()
            ))),
        }
    }

    /// What keeps the codes of `other` from meaning the same here, if anything.
    fn difference_from(&self, other: &Self, shares_lists: bool) -> Option<String> {
        let is_renewed = |index: &Self| {
            index.is_untrained() || index.history.training.is_some_and(|training| training.is_renewed)
        };
        let reassigns =
            (self.has_own_range() || other.true_rows().is_some()) && (is_renewed(self) || is_renewed(other));
        let settings = |index: &Self| {
            [
                ("dimension", index.dim().to_string()),
                ("metric", index.metric().to_string()),
                ("number of lists", if reassigns { self } else { index }.lists().to_string()),
                ("codec", index.codec().to_string()),
                ("keeping originals", index.originals.is_some().to_string()),
                ("element type", index.true_rows().unwrap_or(index).model.code_element().to_string()),
                ("storing residuals", index.is_residual().to_string()),
                ("keeping ids", (index.id_storage() != IdStorage::None).to_string()),
            ]
        };
        let mut pairs = settings(self).into_iter().zip(settings(other));
        if let Some(((what, ours), (_, theirs))) = pairs.find(|(ours, theirs)| ours != theirs) {
            return Some(format!("{what} ({ours} and {theirs})"));
        }
        let (ours, theirs) = (&self.model, &other.model);
        let trained = [
            ("their centroids", shares_lists || reassigns),
            (
                "their codec's training",
                ours.coder().map(Coder::parameters) == theirs.coder().map(Coder::parameters)
                    || self.has_own_range()
                    || reassigns,
            ),
            (
                "their rotation",
                ours.rotator.as_ref().map(Rotator::matrix) == theirs.rotator.as_ref().map(Rotator::matrix)
                    || reassigns,
            ),
            ("their transforms", ours.transforms == theirs.transforms),
        ];
        trained.into_iter().find(|(_, same)| !same).map(|(what, _)| what.into())
    }
}
