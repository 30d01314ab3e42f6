//! Screening a batch by halves: each list's rows are decoded, and multiplied with all the queries that visit it.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::fused::{self, Fused};
use warpnear_kernels::ivf::probed::{Grain, Probed, Probes};
use warpnear_kernels::ivf::works::WorkSize;
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::{
    Entries, Frame, PackedRows, Pass, kernel_metric, multiprocessors, prepare_screen, tile_threads,
    uses_wgmma,
};
use warpnear_tensor::{Device, Result};

use super::extent::TILE;
use super::plan::Plan;
use super::search::ListScan;
use super::visits::{Counts, Probing};
use crate::model::Encoding;

/// The longest run of tiles that one block takes. Two fused blocks then fit 132 KB, and the rest is cache.
const MOST_WORK_TILES: usize = 12;

impl Counts {
    /// As many tiles for a block as leave several blocks for each multiprocessor.
    fn work_tiles(&self, device: &Device) -> u32 {
        let block_tiles = self.tiles / self.mean.clamp(1, TILE);
        (block_tiles / (8 * multiprocessors(device))).clamp(1, MOST_WORK_TILES) as u32
    }
}

impl<F: Format> ListScan<'_, F> {
    pub(super) fn load_half_kernels(&self) -> Result<()> {
        let (device, metric) = (self.scratch.device, self.extent.model.metric());
        let own = [&self.kernels.finish.entry, &self.kernels.pack.entry, &self.fused.entry];
        prepare_screen(device, metric, if uses_wgmma(device, metric) { &own } else { &own[..2] })
    }

    pub(super) fn by_halves(
        &self,
        pass: &Pass<'_, Probed<F>>,
        (probing, counts): (&Probing<'_>, &Counts),
        frame: &Frame,
        queries: &PackedRows,
    ) -> Result<()> {
        let (device, grain) = (self.scratch.device, probing.probes.grain);
        let (group, budget) = (grain.group, self.scratch.bytes);
        let entry_bytes = counts.entry_tiles * Entries::tile_bytes(group);
        let entries = Entries::new(device, queries.starting_at(0), counts.entry_tiles, group)?;
        // The fused kernel reads the centre in place of an absent row, and a very short row's code is longer than that.
        let fits = self.format.bytes() <= 4 * self.format.dim();
        if uses_wgmma(device, pass.metric)
            && fits
            && grain.near_probes == 0
            && counts.mean <= self.most_fused_visits()
        {
            self.screen_fused((probing, counts), frame, &entries, pass.source)?;
        } else {
            self.screen_packed(
                (probing, counts),
                frame,
                &entries,
                (budget - budget / 4).saturating_sub(entry_bytes),
            )?;
        }
        // SAFETY: every visit's entries are written, and the output has a row for each query.
        unsafe { entries.finish(pass, probing.counted.first_tiles, Global::NULL) }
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
        (probing, counts): (&Probing<'_>, &Counts),
        frame: &Frame,
        entries: &Entries,
        source: Probed<F>,
    ) -> Result<()> {
        let work_tiles = counts.work_tiles(self.scratch.device);
        let works = probing.cut(WorkSize { tiles: work_tiles, visits: TILE_ROWS }, Some(counts))?;
        // SAFETY: cutting has laid out the parties.
        let visits = unsafe { probing.invert(probing.first_visits)? };
        let (centre, scale) = frame.centre_and_scale();
        let job = Fused {
            tiles: entries.fused_job(frame, works.global(), visits.global()),
            source,
            metric: kernel_metric(self.extent.model.metric()),
            centre,
            scale,
            step_bytes: (64 * self.extent.lists.layout.row_bytes).div_ceil(self.extent.model.dim() as u32),
        };
        let shape = Launch::new(works.len(), fused::THREADS).shared(fused::shared_bytes(work_tiles));
        // SAFETY: the works name the borrowed lists' tiles and visits.
        unsafe { self.scratch.device.launch(self.fused, shape, &job) }
    }

    /// Packs the visited lists chunk by chunk, and writes their visits' entries.
    fn screen_packed(
        &self,
        (probing, counts): (&Probing<'_>, &Counts),
        frame: &Frame,
        entries: &Entries,
        spare_bytes: usize,
    ) -> Result<()> {
        let (device, dim, lengths) =
            (self.scratch.device, self.extent.model.dim(), &self.extent.lists.census.lengths);
        let threads = tile_threads(device, dim, counts.mean);
        let chunk_tiles = (spare_bytes / (TILE * PackedRows::row_bytes(dim))).max(1) as u32;
        let size = WorkSize { tiles: counts.work_tiles(self.scratch.device), visits: threads };
        let starts =
            counts.parties.iter().scan(0, |start, count| Some(std::mem::replace(start, *start + count)));
        let starts = Buffer::from_vec(device, starts.collect())?;
        // SAFETY: those are the running sums of the parties. The card works on this while the host plans.
        let visits = unsafe { probing.invert(starts.global())? };
        let plan = Plan::new(lengths, (probing.probes.grain, &counts.parties), size, chunk_tiles);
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
            let source = self.source(Probes {
                lists,
                starts,
                count: (end - first) as u32,
                queries: 1,
                grain: Grain::default(),
            });
            let works = (works.global().offset(chunk.works.start as u64), chunk.works.len());
            // SAFETY: the lists are borrowed, and the plan's works name this chunk's tiles and their visits.
            unsafe {
                let rows = frame.pack_source(
                    self.kernels.pack,
                    source,
                    TILE * chunk.tiles.start..TILE * chunk.tiles.end,
                )?;
                entries.fill(&rows, works, visits.global(), threads)?;
            }
        }
        Ok(())
    }
}
