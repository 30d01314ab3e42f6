//! Searching a batch list by list: each list is multiplied with all the queries that visit it.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::fused::works::{Cut, runs_and_batches};
use warpnear_kernels::ivf::fused::{self, Fused};
use warpnear_kernels::ivf::probed::{Invert, Probed, Probes};
use warpnear_kernels::ivf::{CUT, INVERT};
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::search::screen::tiles::Visit;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::{
    Entries, Frame, Grouped, PackedRows, Pass, kernel_metric, multiprocessors, prepare_screen, tile_threads,
    uses_wgmma,
};
use warpnear_tensor::Result;

use super::plan::{Limits, Plan, visited_tiles};
use super::search::{ListScan, Probing, TILE};
use crate::model::Encoding;

/// The longest run of tiles that one block takes. Two fused blocks then fit 132 KB, and the rest is cache.
const MOST_WORK_TILES: usize = 12;

/// The probes of a batch, inverted.
struct Visits {
    by_list: Buffer<Visit>,
    /// Where each list's start, and how many they are, on the card and on the host.
    starts: Buffer<u32>,
    sizes: Buffer<u32>,
    counts: Vec<u32>,
    /// The tiles of entries that they write.
    tiles: usize,
    /// How many of them the average tile of a visited list has.
    mean: usize,
}

impl Visits {
    fn new(probing: &Probing, lengths: &[u32]) -> Result<Self> {
        let device = probing.lists.device();
        // SAFETY: every probe is a list or none.
        let grouped = unsafe { Grouped::new(&probing.lists, lengths.len())? };
        let counts = grouped.sizes.to_vec()?;

        // The card works on the rest while the host plans.
        let (starts, by_list) = (grouped.starts()?, Buffer::unwritten(device, probing.lists.len())?);
        let job = Invert {
            probes: probing.probes,
            grouping: grouped.grouping,
            first_tiles: probing.first_tiles.global().offset(1u32),
            first_visits: starts.global(),
            visits: by_list.global(),
        };
        // SAFETY: each probe has its own place in `by_list`.
        unsafe { device.launch(&INVERT, Launch::covering(by_list.len()), &job)? };
        let tiles = visited_tiles(lengths, counts.iter().copied());
        let mean = tiles / visited_tiles(lengths, counts.iter().map(|&count| count.min(1))).max(1);
        Ok(Self { by_list, starts, sizes: grouped.sizes, counts, tiles, mean })
    }

    /// As many tiles for a block as leave several blocks for each multiprocessor.
    fn work_tiles(&self) -> u32 {
        let block_tiles = self.tiles / self.mean.clamp(1, TILE);
        (block_tiles / (8 * multiprocessors(self.starts.device()))).clamp(1, MOST_WORK_TILES) as u32
    }
}

impl<F: Format> ListScan<'_, F> {
    pub(super) fn prepare(&self) -> Result<()> {
        let (device, metric) = (self.scratch.device, self.extent.model.metric());
        let own = [&self.kernels.finish.entry, &self.kernels.pack.entry, &self.fused.entry];
        prepare_screen(device, metric, if uses_wgmma(device, metric) { &own } else { &own[..2] })
    }

    /// Returns false, with nothing written, if these queries probe so many rows that they must be split.
    pub(super) fn list_major(
        &self,
        pass: &Pass<'_, Probed<F>>,
        probing: &Probing,
        frame: &Frame,
        queries: &PackedRows,
    ) -> Result<bool> {
        let device = self.scratch.device;
        let visits = Visits::new(probing, &self.extent.lists.census.lengths)?;
        let (group, budget) = (self.extent.group(pass.kept), self.scratch.bytes);
        let entry_bytes = visits.tiles * Entries::tile_bytes(group);
        if entry_bytes > budget / 8 * 5 && pass.queries.rows() > 1 {
            return Ok(false);
        }
        let entries = Entries::new(device, queries.starting_at(0), visits.tiles, group)?;
        // The fused kernel reads the centre in place of an absent row, and a very short row's code is longer than that.
        let fits = self.format.bytes() <= 4 * self.format.dim();
        if uses_wgmma(device, pass.metric) && fits && visits.mean <= self.most_fused_visits() {
            self.screen_fused(&visits, frame, &entries, pass.source)?;
        } else {
            self.screen(&visits, frame, &entries, (budget - budget / 4).saturating_sub(entry_bytes))?;
        }
        // SAFETY: every visit's entries are written, and the output has a row for each query.
        unsafe { entries.finish(pass, probing.first_tiles.global().offset(1u32), Global::NULL)? };
        Ok(true)
    }

    /// The fused kernel decodes a list for every 128 visits, and twice if it normalises. With more visits than this
    /// to the average tile, it pays to pack it once.
    fn most_fused_visits(&self) -> usize {
        let most = if matches!(self.extent.model.encoding, Encoding::Flat(_)) { 256 } else { 160 };
        if self.extent.model.metric().normalizes() && !F::ESTIMATES { most / 2 } else { most }
    }

    /// Writes the entries by one kernel, which packs the rows as it goes.
    fn screen_fused(
        &self,
        visits: &Visits,
        frame: &Frame,
        entries: &Entries,
        source: Probed<F>,
    ) -> Result<()> {
        let (device, lengths, work_tiles) =
            (self.scratch.device, &self.extent.lists.census.lengths, visits.work_tiles());
        let shapes = lengths
            .iter()
            .zip(&visits.counts)
            .map(|(&length, &count)| runs_and_batches(length, count, work_tiles));
        let works =
            Buffer::unwritten(device, shapes.map(|[runs, batches]| runs as usize * batches as usize).sum())?;
        let total = Buffer::filled(device, 1, 0)?;
        let cut = Cut {
            lists: lengths.len() as u32,
            work_tiles,
            group: entries.group,
            lengths: source.pages.lengths,
            visits: visits.sizes.global(),
            first_visits: visits.starts.global(),
            total: total.global(),
            works: works.global(),
        };
        let (centre, scale) = frame.centre_and_scale();
        let job = Fused {
            tiles: entries.fused_job(frame, works.global(), visits.by_list.global()),
            source,
            metric: kernel_metric(self.extent.model.metric()),
            centre,
            scale,
            step_bytes: (64 * self.extent.lists.layout.row_bytes).div_ceil(self.extent.model.dim() as u32),
        };
        let shape = Launch::new(works.len(), fused::THREADS).shared(fused::shared_bytes(work_tiles));
        // SAFETY: the works are counted as the kernel cuts them, and name the borrowed lists' tiles and visits.
        unsafe {
            device.launch(&CUT, Launch::covering(32 * lengths.len()), &cut)?;
            device.launch(self.fused, shape, &job)
        }
    }

    /// Packs the visited lists chunk by chunk, and writes their visits' entries.
    fn screen(&self, visits: &Visits, frame: &Frame, entries: &Entries, spare_bytes: usize) -> Result<()> {
        let (device, dim, lengths) =
            (self.scratch.device, self.extent.model.dim(), &self.extent.lists.census.lengths);
        let threads = tile_threads(device, dim, visits.mean);
        let chunk_tiles = (spare_bytes / (TILE * PackedRows::row_bytes(dim))).max(1) as u32;
        let limits = Limits {
            chunk_tiles,
            work_tiles: visits.work_tiles(),
            work_visits: threads,
            group: entries.group,
        };
        let plan = Plan::new(lengths, &visits.counts, &limits);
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
                let rows = frame.pack_source(
                    self.kernels.pack,
                    source,
                    TILE * chunk.tiles.start..TILE * chunk.tiles.end,
                )?;
                entries.fill(&rows, works, visits.by_list.global(), threads)?;
            }
        }
        Ok(())
    }
}
