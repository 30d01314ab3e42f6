//! Searching the lists: probing, and then query-major for a few queries or list-major for a batch.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::SPANS;
use warpnear_kernels::ivf::change::Marks;
use warpnear_kernels::ivf::fused::Fused;
use warpnear_kernels::ivf::probed::{Probed, Probes, Spans};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::search::job::Searchers;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::tiles::Visit;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::{
    Entries, Heaps, PackedRows, Pass, Sink, choose_group, search_matrix, search_packed, worth_screening,
};
use warpnear_search::internal::{Goal, Scratch};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Error, Result, Vectors};

use super::{CardLists, drift};
use crate::model::Model;
use crate::scope::Scope;

pub(super) const TILE: usize = TILE_ROWS as usize;

/// A probe's list, distance, start, rank and visit.
const PROBE_BYTES: usize = 16 + size_of::<Visit>();

/// How much a search reads, whatever the rows' format.
#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    pub lists: &'a CardLists,
    pub model: &'a Model,
    pub scope: &'a Scope,
}

impl Extent<'_> {
    pub fn most_queries(self, scratch: Scratch<'_>, [k, held]: [usize; 2]) -> usize {
        let kept = self.kept(k);
        let fixed = PROBE_BYTES * self.scope.probes + held + PackedRows::row_bytes(self.model.dim());
        let entries = self.typical_positions().div_ceil(TILE) * Entries::tile_bytes(self.group(kept));
        // Each batch reads the lists anew, so most of the budget goes to making it large.
        (scratch.bytes / 4 / (fixed + 8 * kept + Heaps::block_bytes(kept)))
            .min(scratch.bytes / 2 / entries.max(1))
    }

    fn kept(self, k: usize) -> usize {
        k.min(self.lists.census.rows)
    }

    fn most_positions(self) -> usize {
        TILE * self.lists.census.tiles.min(self.scope.probes * self.lists.census.most_tiles)
    }

    fn typical_positions(self) -> usize {
        self.most_positions().min(self.scope.typical_probes * (self.lists.census.typical_length + TILE / 2))
    }

    pub fn group(self, kept: usize) -> u32 {
        // A query's neighbours crowd into its first few lists.
        let positions = self.typical_positions();
        let crowded = positions.min(3 * self.lists.census.typical_length + 30 * kept);
        // Entries of whole tiles would save little here, as few tiles hold nearly all the results.
        choose_group(kept, positions, crowded, 4 * self.model.dim()).min(32)
    }
}

/// A search of lists whose rows have the format `F`.
pub(super) struct ListScan<'a, F: 'static> {
    pub extent: Extent<'a>,
    pub scratch: Scratch<'a>,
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

impl<F: Format> ListScan<'_, F> {
    pub fn search(&self, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let positions = self.extent.most_positions();
        Error::check_range("the number of rows that one query probes", positions, 0..=u32::MAX as usize)?;
        let sink = Sink::of(self.extent.model.metric(), &mut goal);
        self.search_batch(queries, sink.output(self.scratch.device, queries))
    }

    pub fn source(&self, probes: Probes) -> Probed<F> {
        let allowed =
            self.extent.scope.selection.as_ref().map_or(Marks::ALL, |rows| Marks(rows.marks.global()));
        Probed {
            pages: self.extent.lists.pages_for(self.extent.scope.naming),
            probes,
            allowed,
            origins: self.origins,
            format: self.format,
        }
    }

    /// Each query's nearest lists, and their distances if the cutoff needs those. The queries may be `packed` already, in the lists' own frame.
    fn choose_lists(
        &self,
        queries: Vectors<'_>,
        packed: Option<&PackedRows>,
    ) -> Result<(Buffer<u32>, Buffer<f32>)> {
        let Extent { lists: stored, model, scope } = self.extent;
        let mut lists = Buffer::unwritten(self.scratch.device, queries.rows() * scope.probes)?;
        let cuts = scope.cutoff.varies();
        let mut distances = Buffer::unwritten(self.scratch.device, if cuts { lists.len() } else { 0 })?;
        let sink = Sink::positions(&mut lists, scope.probes, queries.rows()).with_distances(&mut distances);
        let scan = scope.probing(model);
        match packed.filter(|_| scan.filter.is_none() && scan.metric == model.metric().ranking()) {
            Some(packed) => search_packed(
                self.scratch,
                (scan.base, &stored.centroids),
                (queries, packed),
                scan.metric,
                sink,
            )?,
            None => search_matrix(self.scratch, scan, queries, sink)?,
        }
        Ok((lists, distances))
    }

    fn probe(
        &self,
        count: usize,
        (lists, distances): (Buffer<u32>, Buffer<f32>),
        list_major: bool,
    ) -> Result<Probing> {
        let device = self.scratch.device;
        let starts = Buffer::unwritten(device, count * (self.extent.scope.probes + 1))?;
        let first_tiles = Buffer::filled(device, if list_major { 1 + count } else { 0 }, 0)?;
        let probes = Probes {
            lists: lists.global(),
            starts: starts.global(),
            count: self.extent.scope.probes as u32,
            queries: count as u32,
        };
        let job = Spans {
            probes,
            lengths: self.extent.lists.pages().lengths,
            distances: distances.global(),
            cutoff: self.extent.scope.cutoff,
            first_tiles: first_tiles.global(),
        };
        // SAFETY: every probe is a list or none, and the other buffers are sized for the queries.
        unsafe { device.launch(&SPANS, Launch::covering(32 * count), &job)? };
        Ok(Probing { lists, _starts: starts, first_tiles, probes })
    }

    fn search_batch(&self, queries: Vectors<'_>, output: Output) -> Result<()> {
        let (device, count, kept) =
            (self.scratch.device, queries.rows(), self.extent.kept(output.k as usize));
        let list_major = count * self.extent.scope.typical_probes >= 3 * self.extent.model.lists()
            && worth_screening(device, count, self.extent.typical_positions(), 4 * self.extent.model.dim());
        let drifted = if list_major { drift::frame(self.extent.lists, self.extent.model)? } else { None };
        let frame = drifted.as_ref().unwrap_or(&self.extent.lists.frame);
        let packed = list_major.then(|| self.prepare().and_then(|()| frame.pack(queries))).transpose()?;
        let lists = self.choose_lists(queries, packed.as_ref().filter(|_| drifted.is_none()))?;
        let probing = self.probe(count, lists, list_major)?;
        let (kernels, source, metric) =
            (self.kernels, self.source(probing.probes), self.extent.model.metric());
        let pass = Pass {
            scratch: self.scratch,
            kernels,
            source,
            queries,
            metric,
            kept,
            carried: Global::NULL,
            output,
        };
        let Some(packed) = packed else {
            // SAFETY: the lists are borrowed, and the output has a row for each query.
            return unsafe { pass.scan(self.extent.most_positions()) };
        };
        if self.list_major(&pass, &probing, frame, &packed)? {
            return Ok(());
        }
        drop((probing, packed, drifted));
        batches(count, count.div_ceil(2)).try_for_each(|half| {
            self.search_batch(queries.slice_rows(half.clone())?, output.skip(half.start))
        })
    }
}
