//! Searching the lists: query-major for a few queries, and list-major through the tensor cores for a batch.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::change::Marks;
use warpnear_kernels::ivf::fused::{self, Fused};
use warpnear_kernels::ivf::probed::{Invert, Probed, Probes, Spans};
use warpnear_kernels::ivf::{INVERT, SPANS};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::filter::TILE_ROWS;
use warpnear_kernels::tensor::filter::tiles::Visit;
use warpnear_kernels::tensor::id_set::IdSet;
use warpnear_kernels::tensor::output::Output;
use warpnear_kernels::tensor::rows::Format;
use warpnear_kernels::tensor::search::Searchers;
use warpnear_tensor::internal::gpu::{
    Entries, Grouped, PackedRows, Request, Rooms, choose_group, kernel_metric, kernel_output,
    multiprocessors, ranking, scratch_bytes, search_allowed, tile_threads, tune, uses_wgmma, worth_filtering,
};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Error, Metric, NeighborsMut, Result, Vectors};

use super::Lists;
use super::plan::{Limits, Plan, visited_tiles};
use crate::model::{Encoding, Model};
use crate::scope::Scope;

const TILE: usize = TILE_ROWS as usize;

/// A probe's list, start, rank and visit.
const PROBE_BYTES: usize = 12 + size_of::<Visit>();

/// The longest run of tiles that one block takes.
const WORK_TILES: usize = 10;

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
struct Probing {
    lists: Buffer<u32>,
    _starts: Buffer<u32>,
    /// As in the job of `spans`; empty for a query-major search.
    first_tiles: Buffer<u32>,
    probes: Probes,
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

    fn group(&self, kept: usize) -> u32 {
        // A query's neighbours crowd into its first few lists.
        let positions = self.typical_positions();
        let crowded = positions.min(3 * self.lists.census.typical_length + 30 * kept);
        // Entries of whole tiles would save little here, as few tiles hold nearly all the results.
        choose_group(kept, positions, crowded, 4 * self.model.dim()).min(32)
    }

    /// The fused kernel decodes a list for every 128 visits, and twice under cosine. With more visits than this
    /// to the average list, it pays to pack it once.
    fn most_fused_visits(&self) -> usize {
        let most = if matches!(self.model.encoding, Encoding::Flat(_)) { 256 } else { 160 };
        if self.model.metric() == Metric::Cosine { most / 2 } else { most }
    }

    fn source(&self, probes: Probes) -> Probed<F> {
        let allowed = self.scope.selection.as_ref().map_or(Marks::ALL, |rows| Marks(rows.marks.global()));
        Probed { pages: self.lists.pages(), probes, allowed, origins: self.origins, format: self.format }
    }

    fn probe(&self, queries: Vectors<'_>, list_major: bool) -> Result<Probing> {
        let (device, centroids, count) = (&self.scope.device, &self.model.centroids, queries.rows());
        let lists = Buffer::unwritten(device, count * self.scope.probes)?;
        let output = Output { positions: lists.global(), ..Output::of(self.scope.probes as u32) };
        let occupied = self.scope.selection.as_ref().map_or(Ok(IdSet::ALL), |rows| rows.lists.on(device))?;
        // SAFETY: `lists` has a row for each query, and the selection is borrowed.
        unsafe {
            search_allowed(
                device,
                centroids.matrix().into(),
                occupied,
                queries,
                ranking(centroids.probe_metric()),
                output,
            )?
        };
        let starts = Buffer::unwritten(device, count * (self.scope.probes + 1))?;
        let first_tiles = Buffer::filled(device, if list_major { 1 + count } else { 0 }, 0)?;
        let probes =
            Probes { lists: lists.global(), starts: starts.global(), count: output.k, queries: count as u32 };
        let job = Spans { probes, lengths: self.lists.pages().lengths, first_tiles: first_tiles.global() };
        // SAFETY: every probe is a list or none, and the other buffers are sized for the queries.
        unsafe { device.launch(&SPANS, Launch::covering(32 * count), &job)? };
        Ok(Probing { lists, _starts: starts, first_tiles, probes })
    }

    fn search_batch(&self, queries: Vectors<'_>, output: Output) -> Result<()> {
        let (device, count, kept) = (&self.scope.device, queries.rows(), self.kept(output));
        let list_major = count * self.scope.probes >= 3 * self.model.lists()
            && worth_filtering(device, count, self.typical_positions(), 4 * self.model.dim());
        let probing = self.probe(queries, list_major)?;
        let (kernels, source, metric) = (self.kernels, self.source(probing.probes), self.model.metric());
        let request =
            Request { device, kernels, source, queries, metric, kept, carried: Global::NULL, output };
        if !list_major {
            // SAFETY: the lists are borrowed, and the output has a row for each query.
            return unsafe { request.scan(self.most_positions()) };
        }
        if self.list_major(&request, &probing)? {
            return Ok(());
        }
        drop(probing);
        batches(count, count.div_ceil(2)).try_for_each(|half| {
            self.search_batch(queries.slice_rows(half.clone())?, output.skip(half.start))
        })
    }

    /// Returns false, with nothing written, if these queries probe so many rows that they must be split.
    fn list_major(&self, request: &Request<'_, Probed<F>>, probing: &Probing) -> Result<bool> {
        let (device, dim, lengths) = (request.device, self.model.dim(), &self.lists.census.lengths);
        // SAFETY: every probe is a list or none.
        let grouped = unsafe { Grouped::new(&probing.lists, lengths.len())? };
        let visit_counts = grouped.sizes.to_vec()?;

        // The card works on these while the host plans.
        let (first_visits, visits) = (grouped.starts()?, Buffer::unwritten(device, probing.lists.len())?);
        let job = Invert {
            probes: probing.probes,
            grouping: grouped.grouping,
            first_tiles: probing.first_tiles.global().offset(1u32),
            first_visits: first_visits.global(),
            visits: visits.global(),
        };
        // SAFETY: each probe has its own place in `visits`.
        unsafe { device.launch(&INVERT, Launch::covering(visits.len()), &job)? };
        let queries = self.lists.frame.pack(request.queries)?;

        let (group, tiles, budget) =
            (self.group(request.kept), visited_tiles(lengths, &visit_counts), scratch_bytes(device));
        let entry_bytes = tiles * Entries::tile_bytes(group);
        if entry_bytes > budget / 8 * 5 && request.queries.rows() > 1 {
            return Ok(false);
        }
        let mean_visits = visits.len() / lengths.len();
        let fuses =
            uses_wgmma(device, request.metric) && mean_visits <= tune("FUSED", self.most_fused_visits());
        let threads = if fuses { TILE_ROWS } else { tile_threads(device, dim, mean_visits) };
        let packed_bytes = (budget - budget / 4).saturating_sub(entry_bytes);
        let chunk_tiles = (packed_bytes / (TILE * PackedRows::row_bytes(dim))).max(1) as u32;
        let limits = Limits {
            chunk_tiles: if fuses { u32::MAX } else { chunk_tiles },
            work_tiles: (tiles / TILE / (8 * multiprocessors(device)))
                .clamp(1, tune("WORK_TILES", WORK_TILES)) as u32,
            work_visits: threads,
        };
        let plan = Plan::new(lengths, &visit_counts, &limits);
        let entries = Entries::new(device, queries.starting_at(0), tiles, group)?;
        match fuses {
            true => self.filter_fused(&plan, &entries, request.source, visits.global())?,
            false => self.filter(&plan, &entries, visits.global(), threads)?,
        }
        // SAFETY: every visit's entries are written, and the output has a row for each query.
        unsafe { entries.finish(request, job.first_tiles, Global::NULL)? };
        Ok(true)
    }

    fn filter_fused(
        &self,
        plan: &Plan,
        entries: &Entries,
        source: Probed<F>,
        visits: Global<Visit>,
    ) -> Result<()> {
        let (device, frame) = (&self.scope.device, &self.lists.frame);
        let (works, (centre, scale)) = (Buffer::from_slice(device, &plan.works)?, frame.centre_and_scale());
        let most_tiles = plan.works.iter().map(|work| work.tiles).max().unwrap_or(0);
        let (bytes, two) = (fused::shared_bytes(most_tiles), tune("TWO", 1) as u32);
        let job = Fused {
            tiles: entries.fused_job(frame, works.global(), visits),
            source,
            metric: kernel_metric(self.model.metric()),
            centre,
            scale,
            step_bytes: (64 * self.lists.layout.row_bytes).div_ceil(self.model.dim() as u32),
            second: two * bytes.next_multiple_of(1024) / 16,
        };
        let shape = Launch::new(works.len(), fused::THREADS).shared(if two == 1 {
            bytes.next_multiple_of(1024) + 16384
        } else {
            bytes
        });
        // SAFETY: the lists are borrowed, and the plan's works name their tiles and visits.
        unsafe { device.launch(self.fused, shape, &job) }
    }

    /// Packs the visited lists chunk by chunk, and writes their visits' entries.
    fn filter(&self, plan: &Plan, entries: &Entries, visits: Global<Visit>, threads: u32) -> Result<()> {
        let device = &self.scope.device;
        let route = Buffer::from_slice(device, &[plan.lists.as_slice(), &plan.starts].concat())?;
        let works = Buffer::from_slice(device, &plan.works)?;
        for chunk in &plan.chunks {
            // To the packing kernel, the chunk's lists are the probes of one query.
            let first = plan.starts.partition_point(|&start| start as usize <= chunk.tiles.start) - 1;
            let end = plan.starts.partition_point(|&start| (start as usize) < chunk.tiles.end);
            let (lists, starts) = (
                route.global().offset(first as u64),
                route.global().offset((plan.lists.len() + first) as u64),
            );
            let source = self.source(Probes { lists, starts, count: (end - first) as u32, queries: 1 });
            let works = (works.global().offset(chunk.works.start as u64), chunk.works.len());
            // SAFETY: the lists are borrowed, and the plan's works name this chunk's tiles and their visits.
            unsafe {
                let rows = self.lists.frame.pack_source(
                    self.kernels.pack,
                    source,
                    TILE * chunk.tiles.start..TILE * chunk.tiles.end,
                )?;
                entries.fill(&rows, works, visits, threads)?;
            }
        }
        Ok(())
    }
}
