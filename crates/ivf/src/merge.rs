//! Copying one index's rows into another, without decoding them.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Device, Error, MAX_ROWS, MatrixView, Result};

use crate::ids::NewIds;
use crate::index::finished;
use crate::lists::Payload;
use crate::{IdStorage, Index};

/// Rows are copied in pieces of about this many bytes, or of half a scratch budget if that is less.
const PIECE_BYTES: usize = 256 << 20;

/// A row's place, id and list, and what an append takes for it.
const BOOKKEEPING_BYTES: usize = 64;

impl Index {
    /// Appends every row of `other`, which may be on any device, with its code and its id.
    ///
    /// The two must share their training: one is a copy of the other, say, or both were trained on the same
    /// rows with the same parameters and device. Like [`add`](Self::add), it does not look for equal ids.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if let Some(difference) = self.difference_from(other)? {
            return Err(Error::InvalidInput(format!(
                "the indexes differ in {difference}; to be merged, make both from one trained index"
            )));
        }
        Error::check_range("the number of rows in the index", self.len + other.len, 0..=MAX_ROWS)?;
        let next_id = self.next_id.saturating_add(other.next_id);
        self.all_or_nothing(|index| {
            finished(other.device(), index.append_rows_of(other))?;
            index.set_next_id(next_id)
        })
    }

    /// A copy of the index on `device`, with the same codes and ids in the same places.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let copy = self.model.to_device(device).and_then(Self::new).and_then(|mut copy| {
            finished(self.device(), copy.append_rows_of(self))?;
            Ok(Self { next_id: self.next_id, ..copy })
        });
        finished(device, copy)
    }

    fn append_rows_of(&mut self, other: &Self) -> Result<()> {
        let budget = PIECE_BYTES.min(self.device().scratch_budget().min(other.device().scratch_budget()) / 2);
        batches(other.len, budget / (self.code_bytes() + BOOKKEEPING_BYTES))
            .try_for_each(|piece| self.append_run_of(other, piece))
    }

    /// Between indexes on one card, nothing of these rows passes through the host.
    fn append_run_of(&mut self, other: &Self, rows: Range<usize>) -> Result<()> {
        let (device, count) = (self.device().clone(), rows.len());
        let (places, mut lists) = other.lists.run(&other.model, rows)?;
        let codes = other.lists.codes(&other.model, &places)?;
        let ids = match other.id_storage() {
            IdStorage::None => None,
            IdStorage::Host => Some(Buffer::from_vec(&Device::cpu(), other.ids_at(&places.to_vec()?)?)?),
            _ => Some(other.lists.ids(&other.model, &places)?),
        };
        let ids =
            ids.as_ref().map_or(NewIds::From(0), |ids| NewIds::Given(MatrixView::of_buffer(ids, [count, 1])));
        if self.id_storage() != other.id_storage() {
            self.id_storage().check(ids, count)?;
        }
        if lists.device() != &device {
            lists = Buffer::from_vec(&device, lists.to_vec()?)?;
        }
        let mut staging = Staging::default();
        let codes = codes.vectors().on(&device, &mut staging)?;
        let payload =
            if self.model.coder().is_some() { Payload::Codes(codes.bytes()) } else { Payload::Rows(codes) };
        self.store(payload, &lists, ids)?;
        self.len += count;
        Ok(())
    }

    /// What keeps the codes of `other` from meaning the same here, if anything.
    fn difference_from(&self, other: &Self) -> Result<Option<String>> {
        let settings = |index: &Self| {
            [
                ("dimension", index.dim().to_string()),
                ("metric", index.metric().to_string()),
                ("number of lists", index.lists().to_string()),
                ("codec", index.codec().to_string()),
                ("element type", index.model.code_element().to_string()),
                ("storing residuals", index.is_residual().to_string()),
                ("keeping ids", (index.id_storage() != IdStorage::None).to_string()),
            ]
        };
        let mut pairs = settings(self).into_iter().zip(settings(other));
        if let Some(((what, ours), (_, theirs))) = pairs.find(|(ours, theirs)| ours != theirs) {
            return Ok(Some(format!("{what} ({ours} and {theirs})")));
        }
        let (ours, theirs) = (&self.model, &other.model);
        let trained = [
            ("their centroids", self.centroids().to_vec()? == other.centroids().to_vec()?),
            (
                "their codec's training",
                ours.coder().map(Coder::parameters) == theirs.coder().map(Coder::parameters),
            ),
            (
                "their rotation",
                ours.rotator.as_ref().map(Rotator::matrix) == theirs.rotator.as_ref().map(Rotator::matrix),
            ),
            ("their transforms", ours.transforms == theirs.transforms),
        ];
        Ok(trained.into_iter().find(|(_, same)| !same).map(|(what, _)| what.into()))
    }
}
