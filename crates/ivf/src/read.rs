//! Getting rows back out of an index.

use warpnear_core::internal::{Buffer, try_collect, try_reserve, try_vec};
use warpnear_index::internal::no_such_id;
use warpnear_quant::internal::Batch;
use warpnear_search::internal::Picked;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, Error, Matrix, Result};

use crate::ids::{locate, place, places_of};
use crate::lists::Copies;
use crate::transform::Transform;
use crate::{IdStorage, Index};

/// One list in host memory. Its rows are in the order of their adding, but for those that have filled the holes
/// of a removal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListContents {
    /// Each row's [`code_bytes`](Index::code_bytes), without gaps. A flat row's code is its elements.
    pub codes: Vec<u8>,
    /// Each row's id.
    pub ids: Vec<i64>,
}

impl Index {
    /// Copies a list to the host.
    pub fn read_list(&self, list: usize) -> Result<ListContents> {
        Error::check_range("the list", list, 0..=self.lists() - 1)?;
        let rows = self.lists.lengths()[list] as usize;
        let (mut codes, mut ids) = (try_vec(rows * self.code_bytes())?, try_vec(rows)?);
        codes.clear();
        ids.clear();
        self.visit_places((0..rows).map(|offset| place(list, offset)), |places| {
            codes.extend(self.codes_at(places)?.bytes().to_vec()?);
            ids.extend(self.ids_at(places)?);
            Ok(())
        })?;
        Ok(ListContents { codes, ids })
    }

    /// Of rows that share an id, it gives the first in the lowest list.
    pub(crate) fn decoded(&self, ids: &[i64]) -> Result<Matrix<f32>> {
        if let Some(kept) = &self.originals {
            let values = match kept.copies(&self.find_places(ids)?)? {
                Copies::Flat(rows) => rows.to_floats()?,
                Copies::Decoded(rows) => rows.to_vec()?,
            };
            return Matrix::from_vec(self.device(), values, [ids.len(), self.dim()]);
        }
        if self.transforms().iter().any(|transform| *transform != Transform::Normalize) {
            return Err(Error::InvalidInput(
                "this index has a linear transform from Faiss, which cannot be undone; use the original vectors".into(),
            ));
        }
        let dim = self.dim();
        let (mut values, mut copy) = (try_vec(ids.len().saturating_mul(dim))?, None);
        let centroids = self.centroids().view().on(&Device::cpu(), &mut copy)?;
        let mut rows = values.chunks_exact_mut(dim);
        self.visit_places(self.find_places(ids)?.into_iter(), |places| {
            let (codes, mut staging) = (self.codes_at(places)?, Staging::default());
            let codes = codes.vectors().on(&Device::cpu(), &mut staging)?.bytes();
            for ((row, &place), out) in places.iter().enumerate().zip(&mut rows) {
                self.model.decode(codes.host_row(row), centroids.host_row(locate(place).0), out);
            }
            Ok(())
        })?;
        let decoded = Matrix::from_vec(self.device(), values, [ids.len(), dim])?;
        match &self.model.rotator {
            Some(rotator) => rotator.invert(&decoded),
            None => Ok(decoded),
        }
    }

    /// The id of every row, in the order of their places.
    pub(crate) fn all_ids(&self) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        try_reserve(&mut ids, self.len)?;
        self.visit_places(self.places(), |places| self.ids_at(places).map(|more| ids.extend(more)))?;
        Ok(ids)
    }

    /// What the codes at these places stand for in the codec's own space, in host memory: without their centroids,
    /// and at unit length under `cosine`.
    pub(crate) fn codec_rows_at(&self, places: &[i64]) -> Result<Vec<f32>> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let codes = self.codes_at(places)?;
        match self.model.coder() {
            Some(coder) => coder.decode(codes.bytes())?.to_vec(),
            None => Batch::new(codes.vectors()).normalized(self.metric().normalizes()).to_host(),
        }
    }

    /// The place of every row, ascending.
    pub(crate) fn places(&self) -> impl Iterator<Item = i64> {
        places_of(self.lists.lengths(), 0..self.len)
    }

    /// Gives `visit` the places, as many at a time as have their codes and ids within the scratch budget.
    pub(crate) fn visit_places(
        &self,
        mut places: impl Iterator<Item = i64>,
        mut visit: impl FnMut(&[i64]) -> Result<()>,
    ) -> Result<()> {
        warpnear_index::Index::check_file(self)?;
        let most = (self.device().scratch_budget() / (self.code_bytes() + 2 * size_of::<i64>())).max(1);
        loop {
            match try_collect(places.by_ref().take(most))? {
                some if some.is_empty() => return Ok(()),
                some => visit(&some)?,
            }
        }
    }

    /// The rows at these places, which are on the device.
    pub(crate) fn copies(&self, places: &Buffer<i64>) -> Result<Copies> {
        self.lists.copies(&self.model, places)
    }

    /// The codes of the rows at these places, on the device. A card may only queue the work.
    pub(crate) fn codes_at(&self, places: &[i64]) -> Result<Picked> {
        self.lists.codes(&self.model, &Buffer::from_slice(self.device(), places)?)
    }

    pub(crate) fn ids_at(&self, places: &[i64]) -> Result<Vec<i64>> {
        match self.id_storage() {
            IdStorage::None => try_collect(places.iter().copied()),
            IdStorage::Host => try_collect(places.iter().map(|&place| self.host_id(place))),
            _ => self.lists.ids(&self.model, &Buffer::from_slice(self.device(), places)?)?.to_vec(),
        }
    }

    /// The id at a place, under [`IdStorage::Host`].
    pub(crate) fn host_id(&self, place: i64) -> i64 {
        let (list, offset) = locate(place);
        self.host_ids[list][offset]
    }

    /// The first place of each id.
    fn find_places(&self, ids: &[i64]) -> Result<Vec<i64>> {
        let places = self.places_with(ids)?;
        let mut held = try_collect(self.ids_at(&places)?.into_iter().zip(places))?;
        held.sort_unstable();
        let mut found = try_vec(ids.len())?;
        for (place, &id) in found.iter_mut().zip(ids) {
            let first =
                held.get(held.partition_point(|&(other, _)| other < id)).filter(|&&(other, _)| other == id);
            *place = first.map(|&(_, place)| place).ok_or_else(|| no_such_id(id))?;
        }
        Ok(found)
    }
}
