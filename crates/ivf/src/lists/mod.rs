//! The seam between the index and each back end's lists.

mod cpu;
mod gpu;

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_tensor::{MatrixView, NeighborsMut, Result, Vectors};

use crate::ids::NewIds;
use crate::model::Model;

/// What is appended, on the index's device.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    /// Vectors, to be stored as the model's encoding says.
    Rows(Vectors<'a>),
    /// Finished codes without padding, at any alignment. Never for a flat index.
    Codes(MatrixView<'a, u8>),
}

/// Rows in lists, with [`list_bytes`](crate::IdStorage::list_bytes) of id each.
///
/// The operations are coarse, so that a card can fuse their steps and wait once. Arguments have been checked.
pub(crate) trait Lists: Send + Sync {
    /// The number of rows in each list, without waiting for the device.
    fn lengths(&self) -> &[u32];

    /// Appends at least one row, each to the end of its list and in order, and returns how many were skipped
    /// because their list is `NO_CLUSTER`. Every other row is finite. Given ids are on the device, unless the
    /// lists hold none. After a failure, `truncate` is called.
    fn append(
        &mut self,
        model: &Model,
        payload: Payload<'_>,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<usize>;

    /// Goes back to earlier `lengths`.
    fn truncate(&mut self, lengths: &[u32]);

    /// The codes of some of a list's rows, without padding.
    fn codes(&self, model: &Model, list: usize, rows: Range<usize>) -> Result<Vec<u8>>;

    /// A list's ids. Only called if the lists hold ids.
    fn ids(&self, model: &Model, list: usize) -> Result<Vec<i64>>;

    /// Writes each query's nearest rows in its `probes` nearest lists, by the centroids' `probe_metric`.
    ///
    /// The queries may be anywhere; `out` is on the device and not empty; `probes` is from 1 to the number of
    /// lists. Ties go to the earlier probe, then the earlier row. Lists without ids give places for ids. A card
    /// may only queue the work.
    fn search(&self, model: &Model, queries: Vectors<'_>, probes: usize, out: NeighborsMut<'_>)
    -> Result<()>;

    /// The memory held on the device.
    fn bytes(&self) -> usize;
}

/// Empty lists on the model's device.
pub(crate) fn new(model: &Model) -> Result<Box<dyn Lists>> {
    if model.device.is_cpu() { Ok(Box::new(cpu::Lists::new(model))) } else { gpu::new(model) }
}
