//! The seam between the index and each back end's lists.

mod cpu;
mod gpu;

use std::ops::Range;

use warpnear_core::internal::{Buffer, Mapping};
use warpnear_index::internal::Group;
use warpnear_kernels::ivf::change::Move;
use warpnear_kernels::ivf::doubt::Bound;
use warpnear_quant::internal::Planes;
use warpnear_search::internal::{Goal, Picked, Scratch};
use warpnear_search::{Filter, Neighbors, NeighborsMut};
use warpnear_tensor::{Matrix, MatrixView, Result, Vectors};

pub(crate) use self::cpu::Filed;
use crate::ids::NewIds;
use crate::marks::Marks;
use crate::model::Model;
use crate::scope::Scope;

/// What is appended, on the index's device.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    /// Vectors, to be stored as the model's encoding says.
    Rows(Vectors<'a>),
    /// Finished codes without padding, at any alignment. Never for a flat index.
    Codes(MatrixView<'a, u8>),
}

/// What an append could not do.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shortfall {
    /// The rows whose list is `NO_CLUSTER`.
    pub skipped: usize,
    /// What clamping has cost, in parts of a [`LOST_ROW`](warpnear_kernels::quant::codecs::scalar::LOST_ROW).
    pub lost: u64,
}

/// Copies of stored rows, in the space of the centroids.
pub(crate) enum Copies {
    Flat(Picked),
    Decoded(Matrix<f32>),
}

impl Copies {
    pub fn vectors(&self) -> Vectors<'_> {
        match self {
            Self::Flat(rows) => rows.vectors(),
            Self::Decoded(rows) => rows.into(),
        }
    }
}

pub(crate) type Shift<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

/// What results call a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Naming {
    Ids,
    Places,
}

/// What a search of RaBitQ's codes has found, on the index's device.
#[derive(Clone, Copy)]
pub(crate) struct Candidates<'a> {
    /// In the space of the centroids.
    pub queries: Vectors<'a>,
    /// At least [`WITNESSES`](warpnear_kernels::ivf::doubt::WITNESSES) places for each, and their estimates.
    pub found: &'a Neighbors,
    pub planes: Planes,
    pub bound: Bound,
}

/// Rows in lists, with [`list_bytes`](crate::IdStorage::list_bytes) of id each.
///
/// The operations are coarse, so that a card can fuse their steps and wait once. Arguments have been checked:
/// places are on the device, and each holds a row. Lists without ids give places for ids. A card may only queue
/// the work behind what stays there.
pub(crate) trait Lists: Send + Sync {
    /// The number of rows in each list, without waiting for the device.
    fn lengths(&self) -> &[u32];

    /// May take memory that an append of this many rows will need. After a failure, `truncate` is called.
    fn reserve(&mut self, _rows: usize) -> Result<()> {
        Ok(())
    }

    /// Appends at least one row, each to the end of its list and in order. Every row that has a list is finite.
    /// Given ids are on the device, unless the lists hold none. After a failure, `truncate` is called.
    fn append(
        &mut self,
        model: &Model,
        payload: Payload<'_>,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<Shortfall>;

    /// Marks the rows whose ids `filter` allows.
    fn mark(&self, model: &Model, filter: &Filter) -> Result<Marks>;

    /// Readies a call that copies single rows over others that no move reads. That needs no more memory.
    fn prepare_shift<'a>(&'a mut self, model: &'a Model, moves: &'a [Move]) -> Result<Shift<'a>>;

    /// Cuts the lists to these lengths, and gives back the memory that they no longer need.
    fn truncate(&mut self, lengths: &[u32]);

    /// The place and the list of every `step`-th of these rows, which are counted list after list.
    fn run(&self, model: &Model, rows: Range<usize>, step: usize) -> Result<(Buffer<i64>, Buffer<u32>)>;

    /// The places of these groups' members, group after group. They are fewer than 2³².
    fn places_of(&self, model: &Model, groups: &[Group<'_>]) -> Result<Buffer<i64>>;

    /// The code at each place, without padding.
    fn codes(&self, model: &Model, places: &Buffer<i64>) -> Result<Picked>;

    /// The id at each place.
    fn ids(&self, model: &Model, places: &Buffer<i64>) -> Result<Buffer<i64>>;

    /// Adds to each of `rows` the centroid of its place's list.
    fn add_origins(&self, model: &Model, places: &Buffer<i64>, rows: &mut Matrix<f32>) -> Result<()>;

    /// The rows that the `codes` at these places stand for, unless they are flat and so are those rows.
    fn decode(&self, model: &Model, places: &Buffer<i64>, codes: &Picked) -> Result<Option<Matrix<f32>>> {
        let mut decoded = model.coder().map(|coder| coder.decode(codes.bytes())).transpose()?;
        if let Some(residuals) = decoded.as_mut().filter(|_| model.is_residual()) {
            self.add_origins(model, places, residuals)?;
        }
        Ok(decoded)
    }

    /// The rows at these places.
    fn copies(&self, model: &Model, places: &Buffer<i64>) -> Result<Copies> {
        let codes = self.codes(model, places)?;
        Ok(self.decode(model, places, &codes)?.map_or(Copies::Flat(codes), Copies::Decoded))
    }

    /// How many queries a search takes at once. `sizes` are the results for each, and the bytes that its caller holds.
    fn most_queries(&self, model: &Model, scope: &Scope, scratch: Scratch<'_>, sizes: [usize; 2]) -> usize;

    /// Writes each query's nearest selected rows in its nearest lists, by the centroids' `probe_metric`.
    ///
    /// The queries and the goal are on the device and not empty. Ties go to the earlier probe, then the earlier row.
    fn search(
        &self,
        model: &Model,
        scope: &Scope,
        scratch: Scratch<'_>,
        queries: Vectors<'_>,
        goal: Goal<'_>,
    ) -> Result<()>;

    /// Writes the nearest of each query's contiguous `places` in lists of originals, which may be −1. Ties go to the earlier one.
    fn rank(
        &self,
        model: &Model,
        queries: Vectors<'_>,
        places: MatrixView<'_, i64>,
        naming: Naming,
        out: NeighborsMut<'_>,
    ) -> Result<()>;

    /// For each query, 1 if a row beyond its candidates may belong among those that their originals have `ranked`. It waits.
    fn doubts(&self, model: &Model, candidates: Candidates<'_>, ranked: NeighborsMut<'_>) -> Result<Vec<u8>>;

    /// The memory held on the device.
    fn bytes(&self) -> usize;

    /// The file that rows are read from, if there is one.
    fn mapping(&self) -> Option<&Mapping> {
        None
    }

    /// Says that a pass is done with these ascending places, so that such a file's pages stop being resident.
    fn let_go(&self, _places: &Buffer<i64>) {}
}

/// Empty lists on the model's device.
pub(crate) fn new(model: &Model) -> Result<Box<dyn Lists>> {
    if model.device.is_cpu() { Ok(Box::new(cpu::HostLists::new(model)?)) } else { gpu::new(model) }
}

/// Lists of these lengths on the CPU, whose rows stay in a file.
pub(crate) fn mapped(model: &Model, lengths: &[u32], file: Filed) -> Result<Box<dyn Lists>> {
    Ok(Box::new(cpu::HostLists::mapped(model, lengths, file)?))
}

/// How many rows a page has.
pub(crate) fn page_rows(is_on_host: bool, code_bytes: usize, id_bytes: usize) -> usize {
    if is_on_host { cpu::page_rows(code_bytes) } else { gpu::page_rows(code_bytes + id_bytes) }
}
