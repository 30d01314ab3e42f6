//! Lists in host memory.

mod lookup;
mod pages;
mod search;

use std::ops::Range;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_vec};
use warpnear_quant::internal::Codewords;
use warpnear_tensor::internal::cpu::{Groups, widen};
use warpnear_tensor::{MatrixView, NeighborsMut, Result, Vectors};

use self::pages::{Layout, Pages};
use super::Payload;
use crate::ids::NewIds;
use crate::model::{Encoding, Model};

pub(super) struct Lists {
    lists: Vec<Pages>,
    lengths: Vec<u32>,
    codewords: Option<Codewords>,
}

impl Lists {
    pub fn new(model: &Model) -> Self {
        let lists = (0..model.lists()).map(|_| Pages::new(Layout::new(model))).collect();
        Self { lists, lengths: vec![0; model.lists()], codewords: model.coder().and_then(Codewords::of) }
    }

    /// Appends each group's rows to its list. `store` writes a row's code.
    fn scatter(
        &mut self,
        model: &Model,
        groups: &Groups,
        ids: NewIds<'_>,
        store: impl Fn(usize, &mut [u8]) + Sync,
    ) -> Result<()> {
        let lists = self.lists.par_iter_mut().zip(&mut self.lengths).enumerate();
        lists.try_for_each(|(list, (pages, length))| {
            pages.reserve(&model.device, *length as usize + groups.members(list).len())?;
            for &row in groups.members(list) {
                store(row as usize, pages.write(*length as usize, ids.host_id(row as usize)));
                *length += 1;
            }
            Ok(())
        })
    }
}

impl super::Lists for Lists {
    fn lengths(&self) -> &[u32] {
        &self.lengths
    }

    fn append(
        &mut self,
        model: &Model,
        payload: Payload<'_>,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<usize> {
        let groups = Groups::new(lists.host(), model.lists())?;
        let mut copy = |codes: MatrixView<'_, u8>| {
            self.scatter(model, &groups, ids, |row, to| to.copy_from_slice(&codes.host_row(row)[..to.len()]))
        };
        match (payload, &model.encoding) {
            (Payload::Codes(codes), _) => copy(codes)?,
            (Payload::Rows(rows), Encoding::Coded { coder, .. }) => {
                copy(coder.encode(model.batch(rows, lists))?.view())?
            }
            (Payload::Rows(rows), &Encoding::Flat(element)) if element == rows.element_type() => {
                copy(rows.bytes())?
            }
            (Payload::Rows(rows), Encoding::Flat(_)) => self.scatter(model, &groups, ids, |row, to| {
                widen(rows.element_type(), rows.bytes().host_row(row), bytemuck::cast_slice_mut(to));
            })?,
        }
        Ok(lists.len() - groups.total())
    }

    fn truncate(&mut self, lengths: &[u32]) {
        self.lengths.copy_from_slice(lengths);
        self.lists.iter_mut().zip(lengths).for_each(|(pages, &length)| pages.truncate(length as usize));
    }

    fn codes(&self, model: &Model, list: usize, rows: Range<usize>) -> Result<Vec<u8>> {
        let mut codes = try_vec(rows.len() * model.code_bytes())?;
        codes.clear();
        self.lists[list].codes(rows).for_each(|piece| codes.extend_from_slice(piece));
        Ok(codes)
    }

    fn ids(&self, _model: &Model, list: usize) -> Result<Vec<i64>> {
        Ok((0..self.lengths[list] as usize).map(|row| self.lists[list].id(row)).collect())
    }

    fn search(
        &self,
        model: &Model,
        queries: Vectors<'_>,
        probes: usize,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        search::search(self, model, queries, probes, out)
    }

    fn bytes(&self) -> usize {
        self.lists.iter().map(Pages::bytes).sum()
    }
}
