//! Merging two indexes, and copying one.

use warpnear_index::internal::Merging;
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_search::Filter;
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, Error, MAX_ROWS, Result};

use crate::{IdStorage, Index};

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
        self.check_fit(other.len)?;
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
            if shares_codes {
                index.history.checkpoint.added_weight += other.history.checkpoint.weight();
            }
            finished(other.device(), appended)?;
            index.renew_if_due(other.len, &[], former)?;
            index.note_change(other.len)
        })
    }

    /// A copy of the index on `device`, with the same codes and ids in the same places.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.shape_on(device).check_fit(self.len)?;
        let calibration = warpnear_index::Index::calibration_for(self, device)?;
        let mut copy = self.model.to_device(device).and_then(|model| self.emptied(model));
        copy.iter_mut().for_each(|copy| copy.history.calibration = calibration.clone());
        let copy =
            copy.and_then(|mut copy| finished(self.device(), copy.append_codes_of(self, 0)).map(|()| copy));
        finished(device, copy)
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
                ("the originals' codec", index.originals_codec().unwrap_or_default().to_string()),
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
