//! Lists in host memory.

mod doubt;
mod lookup;
mod pages;
mod rank;
mod search;

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Mapping, note_freed, try_collect, try_reserve, try_vec};
use warpnear_index::internal::Group;
use warpnear_kernels::ivf::change::Move;
use warpnear_quant::internal::{Coder, Summer};
use warpnear_search::internal::cpu::{Groups, widen};
use warpnear_search::internal::{Goal, Picked, Scratch};
use warpnear_search::{Filter, NeighborsMut};
use warpnear_tensor::{Matrix, MatrixView, Result, Vectors};

pub(crate) use self::pages::Filed;
pub(super) use self::pages::page_rows;
use self::pages::{Layout, Pages};
use super::{Candidates, Naming, Payload, Shift, Shortfall};
use crate::ids::{NewIds, locate, place, places_of};
use crate::marks::Marks;
use crate::model::{Encoding, Model};
use crate::scope::Scope;

pub(super) struct HostLists {
    lists: Vec<Pages>,
    lengths: Vec<u32>,
    summer: Option<Box<dyn Summer>>,
}

impl HostLists {
    pub fn new(model: &Model) -> Result<Self> {
        let lists = try_collect((0..model.lists()).map(|_| Pages::new(Layout::new(model))))?;
        Ok(Self { lists, lengths: try_vec(model.lists())?, summer: model.coder().and_then(Coder::summer) })
    }

    /// Lists of these lengths, whose rows stay in a file.
    pub fn mapped(model: &Model, lengths: &[u32], file: Filed) -> Result<Self> {
        let (mut all, file, mut start) = (Self::new(model)?, Arc::new(file), 0);
        all.lengths.copy_from_slice(lengths);
        for (pages, &length) in all.lists.iter_mut().zip(lengths) {
            *pages = Pages::mapped(Layout::new(model), file.clone(), start..start + length as usize);
            start += length as usize;
        }
        Ok(all)
    }

    #[inline]
    fn id(&self, list: usize, offset: usize) -> i64 {
        self.lists[list].id(offset).unwrap_or(place(list, offset))
    }

    #[inline]
    fn name(&self, naming: Naming, list: usize, offset: usize) -> i64 {
        if naming == Naming::Ids { self.id(list, offset) } else { place(list, offset) }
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
            pages.own(&model.device, *length as usize..*length as usize + groups.members(list).len())?;
            for &row in groups.members(list) {
                store(row as usize, pages.write(*length as usize, ids.host_id(row as usize)));
                *length += 1;
            }
            Ok(())
        })
    }
}

impl Drop for HostLists {
    fn drop(&mut self) {
        note_freed(self.lists.drain(..).map(|pages| pages.bytes()).sum());
    }
}

impl super::Lists for HostLists {
    fn lengths(&self) -> &[u32] {
        &self.lengths
    }

    fn append(
        &mut self,
        model: &Model,
        payload: Payload<'_>,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<Shortfall> {
        let (groups, mut lost) = (Groups::new(lists.host(), model.lists())?, 0);
        let mut copy = |codes: MatrixView<'_, u8>| {
            self.scatter(model, &groups, ids, |row, to| to.copy_from_slice(&codes.host_row(row)[..to.len()]))
        };
        match (payload, &model.encoding) {
            (Payload::Codes(codes), _) => copy(codes)?,
            (Payload::Rows(rows), Encoding::Coded { coder, .. }) => {
                let codes;
                (codes, lost) = coder.encode_on_host(model.batch(rows, lists))?;
                copy(codes.view())?
            }
            (Payload::Rows(rows), &Encoding::Flat(element)) if element == rows.element_type() => {
                copy(rows.bytes())?
            }
            (Payload::Rows(rows), Encoding::Flat(_)) => self.scatter(model, &groups, ids, |row, to| {
                widen(rows.element_type(), rows.bytes().host_row(row), bytemuck::cast_slice_mut(to));
            })?,
        }
        Ok(Shortfall { skipped: lists.len() - groups.total(), lost })
    }

    fn mark(&self, _model: &Model, filter: &Filter) -> Result<Marks> {
        Marks::new(&self.lengths, |list, offset| filter.allows(self.id(list, offset)))
    }

    fn prepare_shift<'a>(&'a mut self, model: &'a Model, moves: &'a [Move]) -> Result<Shift<'a>> {
        for &Move { list, to, .. } in moves {
            self.lists[list as usize].own(&model.device, to as usize..to as usize + 1)?;
        }
        Ok(Box::new(move || {
            let mut code = Vec::new();
            for &Move { list, from, to, .. } in moves {
                let id = self.id(list as usize, from as usize);
                let pages = &mut self.lists[list as usize];
                pages.codes(from as usize, 1).clone_into(&mut code);
                pages.write(to as usize, id).copy_from_slice(&code);
            }
            Ok(())
        }))
    }

    fn truncate(&mut self, lengths: &[u32]) {
        let before = self.bytes();
        self.lengths.copy_from_slice(lengths);
        self.lists.iter_mut().zip(lengths).for_each(|(pages, &length)| pages.truncate(length as usize));
        note_freed(before - self.bytes());
    }

    fn run(&self, model: &Model, rows: Range<usize>, step: usize) -> Result<(Buffer<i64>, Buffer<u32>)> {
        let run = try_collect(places_of(&self.lengths, rows.step_by(step)))?;
        let lists = try_collect(run.iter().map(|&place| locate(place).0 as u32))?;
        Ok((Buffer::from_vec(&model.device, run)?, Buffer::from_vec(&model.device, lists)?))
    }

    fn places_of(&self, model: &Model, groups: &[Group<'_>]) -> Result<Buffer<i64>> {
        let mut places = Vec::new();
        try_reserve(&mut places, groups.iter().map(|group| group.members.places.len()).sum())?;
        groups.iter().for_each(|group| places.extend_from_slice(&group.members.places));
        Buffer::from_vec(&model.device, places)
    }

    fn codes(&self, model: &Model, places: &Buffer<i64>) -> Result<Picked> {
        let mut codes =
            Picked::unwritten(&model.device, [places.len(), model.code_bytes()], model.code_element())?;
        codes.fill_host(|row, to| {
            let (list, offset) = locate(places.host()[row]);
            to.copy_from_slice(self.lists[list].codes(offset, 1));
        });
        Ok(codes)
    }

    fn ids(&self, model: &Model, places: &Buffer<i64>) -> Result<Buffer<i64>> {
        let mut ids = Buffer::unwritten(&model.device, places.len())?;
        for (id, &place) in ids.host_mut().iter_mut().zip(places.host()) {
            let (list, offset) = locate(place);
            *id = self.id(list, offset);
        }
        Ok(ids)
    }

    fn add_origins(&self, model: &Model, places: &Buffer<i64>, rows: &mut Matrix<f32>) -> Result<()> {
        let centroids = model.centroids.matrix().view();
        let rows = rows.buffer_mut().host_mut().par_chunks_exact_mut(model.dim());
        rows.zip(places.host()).with_min_len(256).for_each(|(row, &place)| {
            row.iter_mut()
                .zip(centroids.host_row(locate(place).0))
                .for_each(|(value, origin)| *value += origin);
        });
        Ok(())
    }

    fn most_queries(&self, model: &Model, scope: &Scope, scratch: Scratch<'_>, sizes: [usize; 2]) -> usize {
        search::most_queries(self, model, scope, scratch, sizes)
    }

    fn search(
        &self,
        model: &Model,
        scope: &Scope,
        scratch: Scratch<'_>,
        queries: Vectors<'_>,
        goal: Goal<'_>,
    ) -> Result<()> {
        search::search(self, model, scope, scratch, queries, goal)
    }

    fn rank(
        &self,
        model: &Model,
        queries: Vectors<'_>,
        places: MatrixView<'_, i64>,
        naming: Naming,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        rank::rank(self, model, queries, places, naming, out)
    }

    fn doubts(&self, model: &Model, candidates: Candidates<'_>, ranked: NeighborsMut<'_>) -> Result<Vec<u8>> {
        doubt::doubts(self, model, candidates, ranked)
    }

    fn bytes(&self) -> usize {
        self.lists.iter().map(Pages::bytes).sum()
    }

    fn mapping(&self) -> Option<&Mapping> {
        self.lists[0].filed()?.codes.mapping()
    }

    fn let_go(&self, places: &Buffer<i64>) {
        if let Some((&first, &last)) = places.host().first().zip(places.host().last()) {
            let ((first_list, first), (last_list, last)) = (locate(first), locate(last));
            self.lists[first_list].let_go(first, (&self.lists[last_list], last));
        }
    }
}
