//! Screening a batch by the codes themselves.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::bytes::prepare::Prepare;
use warpnear_kernels::ivf::bytes::{PASS, Screen, VisitTerms, Visitors};
use warpnear_kernels::ivf::of_bytes::{
    CODEWORDS, FEW_CODEWORDS, FEW_LEVELS, FEW_PLANES, LEVELS, PLANES, PREPARE, PREPARE_EVEN, PREPARE_FLOATS,
};
use warpnear_kernels::ivf::probed::Probed;
use warpnear_kernels::ivf::visits::Inversion;
use warpnear_kernels::ivf::works::WorkSize;
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::quant::bytes::{Codes, Codewords, Levels, STEP};
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::tiles::Packed;
use warpnear_kernels::simt::Global;
use warpnear_quant::internal::{ByteCodes, ByteGrid, Planes};
use warpnear_search::internal::gpu::{Entries, Pass, kernel_metric, kernel_rows, multiprocessors};
use warpnear_tensor::{Device, Result, Vectors};

use super::search::ListScan;
use super::visits::{Counts, Probing};

/// The passes of a work. Each work finds its rows' norms anew.
const MOST_PASSES: usize = 16;

/// The tiles of a work, which reads each next one while it multiplies. They leave this many works for each multiprocessor.
const MOST_TILES: usize = 8;
const LEAST_WORKS: usize = 64;

/// With fewer visits than this to the average list, most of a whole pass would be idle.
const FEW_VISITS: usize = 12;

/// The kernels for whole passes, and for half ones.
static OF_LEVELS: [&Kernel<Screen<Levels>>; 2] = [&LEVELS, &FEW_LEVELS];
static OF_CODEWORDS: [&Kernel<Screen<Codewords>>; 2] = [&CODEWORDS, &FEW_CODEWORDS];
static OF_PLANES: [&Kernel<Screen<Planes>>; 2] = [&PLANES, &FEW_PLANES];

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
    /// Whether a batch is sooner screened in half passes.
    fn has_few_visits(&self, queries: usize) -> bool {
        !self.extent.has_visits(queries, FEW_VISITS)
    }

    pub(super) fn load_byte_kernels(&self, grid: &ByteGrid, queries: Vectors<'_>) -> Result<()> {
        let few = usize::from(self.has_few_visits(queries.rows()));
        let screen = match grid.codes {
            ByteCodes::Levels(_) => &OF_LEVELS[few].entry,
            ByteCodes::Codewords(_) => &OF_CODEWORDS[few].entry,
            ByteCodes::Planes(_) => &OF_PLANES[few].entry,
        };
        self.scratch.device.prepare(&[screen, &preparer(grid, queries).entry, &self.kernels.finish.entry])
    }

    /// Without `counts`, it makes room for the worst case.
    pub(super) fn by_bytes(
        &self,
        pass: &Pass<'_, Probed<F>>,
        (probing, counts): (&Probing<'_>, Option<&Counts>),
        grid: &ByteGrid,
    ) -> Result<()> {
        let (device, dim, group) = (self.scratch.device, self.extent.model.dim(), probing.probes.grain.group);
        let (entry_tiles, visits) = counts.map_or((probing.most_entry_tiles(), probing.items()), |counts| {
            (counts.entry_tiles, counts.visits())
        });
        let tiles = pass.queries.rows() * self.extent.typical_positions() / TILE_ROWS as usize;
        let passes = (tiles / (32 * PASS as usize * multiprocessors(device))).clamp(2, MOST_PASSES) as u32;
        let read_tiles = counts
            .map_or(tiles.min(self.extent.lists.census.tiles), |counts| counts.tiles / counts.mean.max(1));
        let run = (read_tiles / (LEAST_WORKS * multiprocessors(device))).clamp(1, MOST_TILES) as u32;
        let works = probing.cut(WorkSize { tiles: run, visits: PASS * passes }, counts)?;
        let few = usize::from(self.has_few_visits(pass.queries.rows()));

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
                ByteCodes::Levels(codes) => screen(device, OF_LEVELS[few], codes, job, works.len())?,
                ByteCodes::Codewords(codes) => screen(device, OF_CODEWORDS[few], codes, job, works.len())?,
                ByteCodes::Planes(codes) => screen(device, OF_PLANES[few], codes, job, works.len())?,
            }
            entries.finish(pass, probing.counted.first_tiles, Global::NULL)
        }
    }
}
