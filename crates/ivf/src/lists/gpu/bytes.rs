//! Screening a batch by the codes themselves.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::bytes::prepare::Prepare;
use warpnear_kernels::ivf::bytes::{PASS, Screen, VisitTerms, Visitors};
use warpnear_kernels::ivf::of_bytes::{CODEWORDS, LEVELS, PLANES, PREPARE, PREPARE_EVEN, PREPARE_FLOATS};
use warpnear_kernels::ivf::probed::Probed;
use warpnear_kernels::ivf::visits::Inversion;
use warpnear_kernels::ivf::works::WorkSize;
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::quant::bytes::{Codes, STEP};
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::tiles::Packed;
use warpnear_kernels::simt::Global;
use warpnear_quant::internal::{ByteCodes, ByteGrid};
use warpnear_search::internal::gpu::{Entries, Pass, kernel_metric, kernel_rows, multiprocessors};
use warpnear_tensor::{Device, Result, Vectors};

use super::search::ListScan;
use super::visits::Probing;

/// The passes of a work. Each work finds its rows' norms anew.
const MOST_PASSES: usize = 16;

/// The scratch memory of one visit.
pub(super) fn visit_bytes(dim: usize) -> usize {
    dim.next_multiple_of(STEP as usize) + size_of::<VisitTerms>() + size_of::<u32>()
}

fn preparer(grid: &ByteGrid, queries: Vectors<'_>) -> &'static Kernel<Prepare> {
    match grid.codes {
        _ if !kernel_rows(queries).format.is_aligned_floats() => &PREPARE,
        ByteCodes::Planes(_) => &PREPARE_EVEN,
        ByteCodes::Levels(_) | ByteCodes::Codewords(_) => &PREPARE_FLOATS,
    }
}

/// # Safety
///
/// The job must be sound for these codes.
unsafe fn screen<C: Codes>(
    device: &Device,
    kernel: &'static Kernel<Screen<C>>,
    codes: C,
    job: Screen<()>,
    most_works: usize,
) -> Result<()> {
    let Screen { grid, pages, allowed, centroids, metric, visitors, works, work_count, entries, .. } = job;
    let job = Screen { codes, grid, pages, allowed, centroids, metric, visitors, works, work_count, entries };
    let threads = kernel.entry.max_threads;
    let needed = (most_works * TILE_ROWS as usize).div_ceil(threads as usize);
    // A block that first loads codewords stays for many works.
    let blocks = if codes.shared_bytes() > 0 { needed.min(multiprocessors(device)) } else { needed };
    // SAFETY: the caller vouches for the job.
    unsafe { device.launch(kernel, Launch::new(blocks, threads).shared(job.shared_bytes(threads)), &job) }
}

impl<F: Format> ListScan<'_, F> {
    pub(super) fn load_byte_kernels(&self, grid: &ByteGrid, queries: Vectors<'_>) -> Result<()> {
        let screen = match grid.codes {
            ByteCodes::Levels(_) => &LEVELS.entry,
            ByteCodes::Codewords(_) => &CODEWORDS.entry,
            ByteCodes::Planes(_) => &PLANES.entry,
        };
        self.scratch.device.prepare(&[screen, &preparer(grid, queries).entry, &self.kernels.finish.entry])
    }

    /// Returns false, with nothing written, if these queries probe so many rows that they must be split.
    pub(super) fn by_bytes(
        &self,
        pass: &Pass<'_, Probed<F>>,
        probing: &Probing<'_>,
        grid: &ByteGrid,
    ) -> Result<bool> {
        let (device, dim) = (self.scratch.device, self.extent.model.dim());
        let (group, budget) = (probing.probes.grain.group, self.scratch.bytes / 4 * 3);
        let needed =
            |tiles: usize, visits: usize| tiles * Entries::tile_bytes(group) + visits * visit_bytes(dim);
        // Where there is room for the worst case, the card need not wait for the host.
        let worst = (probing.most_entry_tiles(), probing.items());
        let counts = (needed(worst.0, worst.1) > budget).then(|| probing.count()).transpose()?;
        let (entry_tiles, visits) = counts.as_ref().map_or(worst, |counts| {
            (counts.entry_tiles, counts.parties.iter().map(|&count| count as usize).sum())
        });
        if needed(entry_tiles, visits) > budget && pass.queries.rows() > 1 {
            return Ok(false);
        }
        let tiles = pass.queries.rows() * self.extent.typical_positions() / TILE_ROWS as usize;
        let passes = (tiles / (32 * PASS as usize * multiprocessors(device))).clamp(2, MOST_PASSES) as u32;
        let works = probing.cut(WorkSize { tiles: 1, visits: PASS * passes }, counts.as_ref())?;

        let lines = visits + PASS as usize;
        let bytes = Buffer::unwritten(device, 4 * lines * dim.div_ceil(STEP as usize))?;
        let (terms, first_tiles) = (Buffer::unwritten(device, lines)?, Buffer::unwritten(device, lines)?);
        let ([work_count, count], first_visits) = (probing.totals(), probing.first_visits);
        let prepare = Prepare {
            grid: grid.grid,
            centroids: self.origins,
            metric: kernel_metric(pass.metric),
            queries: kernel_rows(pass.queries),
            inversion: Inversion { probes: probing.probes, counted: probing.counted, first_visits },
            count,
            visitors: Visitors {
                lines: lines as u32,
                first_tiles: first_tiles.global(),
                bytes: bytes.global(),
                terms: terms.global(),
            },
        };
        // SAFETY: the parties are laid out, and there is a line for each visit and each spare one.
        unsafe {
            device.launch(preparer(grid, pass.queries), Launch::covering(prepare.threads()), &prepare)?
        };

        let entries = Entries::new(
            device,
            Packed { halves: Global::NULL, terms: probing.no_terms() },
            entry_tiles,
            group,
        )?;
        let job = Screen {
            codes: (),
            grid: grid.grid,
            pages: pass.source.pages,
            allowed: pass.source.allowed,
            centroids: self.origins,
            metric: prepare.metric,
            visitors: prepare.visitors,
            works: works.global(),
            work_count,
            entries: entries.global(),
        };
        // SAFETY: the works name the borrowed lists' tiles and their visits, whose entries there is room for. Those are
        // then all written, and the output has a row for each query.
        unsafe {
            match grid.codes {
                ByteCodes::Levels(codes) => screen(device, &LEVELS, codes, job, works.len())?,
                ByteCodes::Codewords(codes) => screen(device, &CODEWORDS, codes, job, works.len())?,
                ByteCodes::Planes(codes) => screen(device, &PLANES, codes, job, works.len())?,
            }
            entries.finish(pass, probing.counted.first_tiles, Global::NULL)?;
        }
        Ok(true)
    }
}
