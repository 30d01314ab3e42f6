//! Searching the lists: probing, and then query-major for a few queries or list-major for a batch.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::SPANS;
use warpnear_kernels::ivf::change::Marks;
use warpnear_kernels::ivf::fused::Fused;
use warpnear_kernels::ivf::probed::{Probed, Probes, Spans};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::filter::TILE_ROWS;
use warpnear_kernels::tensor::filter::tiles::Visit;
use warpnear_kernels::tensor::id_set::IdSet;
use warpnear_kernels::tensor::output::Output;
use warpnear_kernels::tensor::rows::Format;
use warpnear_kernels::tensor::search::Searchers;
use warpnear_tensor::internal::gpu::{
    Entries, PackedRows, Request, Rooms, choose_group, kernel_output, ranking, scratch_bytes, search_allowed,
    search_packed, worth_filtering,
};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Error, NeighborsMut, Result, Vectors};

use super::{Lists, drift};
use crate::model::Model;
use crate::scope::Scope;

pub(super) const TILE: usize = TILE_ROWS as usize;

/// A probe's list, start, rank and visit.
const PROBE_BYTES: usize = 12 + size_of::<Visit>();

/// A search of lists whose rows have the format `F`.
pub(super) struct Searcher<'a, F: 'static> {
    pub lists: &'a Lists,
    pub model: &'a Model,
    pub scope: &'a Scope,
    pub kernels: &'static Searchers<Probed<F>>,
    pub fused: &'static Kernel<Fused<F>>,
    pub format: F,
    pub origins: Global<f32>,
}

/// The lists that a batch of queries probes.
pub(super) struct Probing {
    pub lists: Buffer<u32>,
    _starts: Buffer<u32>,
    /// As in the job of `spans`; empty for a query-major search.
    pub first_tiles: Buffer<u32>,
    pub probes: Probes,
}

impl<F: Format> Searcher<'_, F> {
    pub fn search(&self, queries: Vectors<'_>, mut out: NeighborsMut<'_>) -> Result<()> {
        let (device, output) = (&self.scope.device, kernel_output(&mut out));
        Error::check_range(
            "the number of rows that one query probes",
            self.most_positions(),
            0..=u32::MAX as usize,
        )?;
        let (kept, budget) = (self.kept(output), scratch_bytes(device));
        let fixed = PROBE_BYTES * self.scope.probes
            + queries.staged_row_bytes(device)
            + PackedRows::row_bytes(queries.dim());
        let entries = self.typical_positions().div_ceil(TILE) * Entries::tile_bytes(self.group(kept));
        // Each batch reads the lists anew, so most of the budget goes to making it large.
        let most =
            (budget / 4 / (fixed + 8 * kept + Rooms::block_bytes(kept))).min(budget / 2 / entries.max(1));
        let mut staging = Staging::default();
        for batch in batches(queries.rows(), most) {
            let output = output.skip(batch.start);
            self.search_batch(queries.slice_rows(batch)?.on(device, &mut staging)?, output)?;
        }
        Ok(())
    }

    fn kept(&self, output: Output) -> usize {
        (output.k as usize).min(self.lists.census.rows)
    }

    fn most_positions(&self) -> usize {
        TILE * self.lists.census.tiles.min(self.scope.probes * self.lists.census.most_tiles)
    }

    fn typical_positions(&self) -> usize {
        self.most_positions().min(self.scope.probes * (self.lists.census.typical_length + TILE / 2))
    }

    pub fn group(&self, kept: usize) -> u32 {
        // A query's neighbours crowd into its first few lists.
        let positions = self.typical_positions();
        let crowded = positions.min(3 * self.lists.census.typical_length + 30 * kept);
        // Entries of whole tiles would save little here, as few tiles hold nearly all the results.
        choose_group(kept, positions, crowded, 4 * self.model.dim()).min(32)
    }

    pub fn source(&self, probes: Probes) -> Probed<F> {
        let allowed = self.scope.selection.as_ref().map_or(Marks::ALL, |rows| Marks(rows.marks.global()));
        Probed { pages: self.lists.pages(), probes, allowed, origins: self.origins, format: self.format }
    }

    /// Each query's nearest lists. The queries may be `packed` already, in the lists' own frame.
    fn choose_lists(&self, queries: Vectors<'_>, packed: Option<&PackedRows>) -> Result<Buffer<u32>> {
        let (device, centroids) = (&self.scope.device, self.model.centroids.matrix().into());
        let lists = Buffer::unwritten(device, queries.rows() * self.scope.probes)?;
        let output = Output { positions: lists.global(), ..Output::of(self.scope.probes as u32) };
        let metric = ranking(self.model.centroids.probe_metric());
        let occupied = self.scope.lists.as_ref().map_or(Ok(IdSet::ALL), |lists| lists.on(device))?;
        // SAFETY: `lists` has a row for each query, the scope is borrowed, and the frame is the lists' own.
        unsafe {
            match packed.filter(|_| occupied.is_all() && metric == ranking(self.model.metric())) {
                Some(packed) => search_packed(
                    device,
                    (centroids, &self.lists.centroids),
                    (queries, packed),
                    metric,
                    output,
                )?,
                None => search_allowed(device, centroids, occupied, queries, metric, output)?,
            }
        }
        Ok(lists)
    }

    fn probe(&self, count: usize, lists: Buffer<u32>, list_major: bool) -> Result<Probing> {
        let device = &self.scope.device;
        let starts = Buffer::unwritten(device, count * (self.scope.probes + 1))?;
        let first_tiles = Buffer::filled(device, if list_major { 1 + count } else { 0 }, 0)?;
        let probes = Probes {
            lists: lists.global(),
            starts: starts.global(),
            count: self.scope.probes as u32,
            queries: count as u32,
        };
        let job = Spans { probes, lengths: self.lists.pages().lengths, first_tiles: first_tiles.global() };
        // SAFETY: every probe is a list or none, and the other buffers are sized for the queries.
        unsafe { device.launch(&SPANS, Launch::covering(32 * count), &job)? };
        Ok(Probing { lists, _starts: starts, first_tiles, probes })
    }

    fn search_batch(&self, queries: Vectors<'_>, output: Output) -> Result<()> {
        let (device, count, kept) = (&self.scope.device, queries.rows(), self.kept(output));
        let list_major = count * self.scope.probes >= 3 * self.model.lists()
            && worth_filtering(device, count, self.typical_positions(), 4 * self.model.dim());
        let drifted = if list_major { drift::frame(self.lists, self.model)? } else { None };
        let frame = drifted.as_ref().unwrap_or(&self.lists.frame);
        let packed = list_major.then(|| self.prepare().and_then(|()| frame.pack(queries))).transpose()?;
        let lists = self.choose_lists(queries, packed.as_ref().filter(|_| drifted.is_none()))?;
        let probing = self.probe(count, lists, list_major)?;
        let (kernels, source, metric) = (self.kernels, self.source(probing.probes), self.model.metric());
        let request =
            Request { device, kernels, source, queries, metric, kept, carried: Global::NULL, output };
        let Some(packed) = packed else {
            // SAFETY: the lists are borrowed, and the output has a row for each query.
            return unsafe { request.scan(self.most_positions()) };
        };
        if self.list_major(&request, &probing, frame, &packed)? {
            return Ok(());
        }
        drop((probing, packed, drifted));
        batches(count, count.div_ceil(2)).try_for_each(|half| {
            self.search_batch(queries.slice_rows(half.clone())?, output.skip(half.start))
        })
    }
}
