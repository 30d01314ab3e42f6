//! Getting rows back out of an index.

use std::collections::HashMap;

use warpnear_core::internal::try_vec;

use warpnear_tensor::{Device, Error, Matrix, MatrixView, Result, Vectors};

use crate::add::{Offer, aligned};
use crate::ids::{NewIds, locate, place};
use crate::index::finished;

use crate::{Column, IdStorage, Index, Transform};

/// Lists move between devices in pieces of about this many bytes, or of the scratch budget if that is less.
const MOVE_BYTES: usize = 64 << 20;

/// One list in host memory, in the order in which its rows were added.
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
        let rows = 0..self.lists.lengths()[list] as usize;
        Ok(ListContents { codes: self.lists.codes(&self.model, list, rows)?, ids: self.list_ids(list)? })
    }

    /// The stored vector of each id, decoded, on the index's device.
    ///
    /// Of rows that share an id, it gives the first in the lowest list. Each call reads through the index's
    /// ids, so ask for many vectors at once.
    pub fn reconstruct<'a>(&self, ids: impl Into<Column<'a, i64>>) -> Result<Matrix<f32>> {
        if self.transforms().iter().any(|transform| *transform != Transform::Normalize) {
            return Err(Error::InvalidInput(
                "this index has a linear transform from Faiss, which cannot be undone; use the original vectors".into(),
            ));
        }
        let (ids, dim) = (ids.into().view("ids")?.to_vec()?, self.dim());
        let (mut values, mut copy) = (try_vec(ids.len().saturating_mul(dim))?, Vec::new());
        let centroids = self.centroids().to_vec()?;
        for ((list, offset), out) in self.find_places(&ids)?.into_iter().zip(values.chunks_exact_mut(dim)) {
            let code = self.lists.codes(&self.model, list, offset..offset + 1)?;
            let code = aligned(
                MatrixView::from_slice(&code, [1, code.len()])?,
                self.model.code_element(),
                &mut copy,
            )?;
            self.model.decode(code.host_row(0), &centroids[list * dim..][..dim], out);
        }
        let decoded = Matrix::from_vec(self.device(), values, [ids.len(), dim])?;
        match &self.model.rotator {
            Some(rotator) => finished(self.device(), rotator.invert(&decoded)),
            None => Ok(decoded),
        }
    }

    /// A copy of the index on `device`, with the same codes and ids in the same places.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        finished(device, self.copy_to(device))
    }

    fn copy_to(&self, device: &Device) -> Result<Self> {
        let mut copy = Self::new(self.model.to_device(device)?)?;
        let (mut piece, mut lists, element) =
            (ListContents::default(), Vec::new(), self.model.code_element());
        for list in 0..self.lists() {
            let mut contents = self.read_list(list)?;
            piece.codes.append(&mut contents.codes);
            piece.ids.append(&mut contents.ids);
            lists.resize(piece.ids.len(), list as u32);
            if piece.codes.len() >= MOVE_BYTES.min(device.scratch_budget()) || list + 1 == self.lists() {
                let (ListContents { codes, ids }, mut words) = (std::mem::take(&mut piece), Vec::new());
                let codes = MatrixView::from_slice(&codes, [ids.len(), self.code_bytes()])?;
                copy.append(Offer {
                    rows: Vectors::from_bytes(aligned(codes, element, &mut words)?, element),
                    encoded: true,
                    lists: Some(&lists),
                    ids: NewIds::Given(MatrixView::from_slice(&ids, [ids.len(), 1])?),
                })?;
                lists.clear();
            }
        }
        copy.next_id = self.next_id;
        Ok(copy)
    }

    fn list_ids(&self, list: usize) -> Result<Vec<i64>> {
        match self.id_storage() {
            IdStorage::Device64 | IdStorage::Device32 => self.lists.ids(&self.model, list),
            IdStorage::Host => Ok(self.host_ids[list].clone()),
            IdStorage::None => {
                Ok((0..self.lists.lengths()[list] as usize).map(|row| place(list, row)).collect())
            }
        }
    }

    /// The list and offset of each id.
    fn find_places(&self, ids: &[i64]) -> Result<Vec<(usize, usize)>> {
        let mut places: HashMap<i64, Option<(usize, usize)>> = ids.iter().map(|&id| (id, None)).collect();
        let lengths = self.lists.lengths();
        if self.id_storage() == IdStorage::None {
            let exists = |&(list, offset): &(usize, usize)| {
                lengths.get(list).is_some_and(|&rows| offset < rows as usize)
            };
            places.iter_mut().for_each(|(&id, found)| *found = Some(locate(id)).filter(exists));
        } else {
            let mut missing = places.len();
            for list in 0..self.lists() {
                if missing == 0 {
                    break;
                }
                for (offset, id) in self.list_ids(list)?.iter().enumerate() {
                    if let Some(found @ None) = places.get_mut(id) {
                        *found = Some((list, offset));
                        missing -= 1;
                    }
                }
            }
        }
        let unknown = |id| {
            Error::InvalidInput(format!("no row of the index has the id {id}; ask for ids that were added"))
        };
        ids.iter().map(|id| places[id].ok_or_else(|| unknown(id))).collect()
    }
}
