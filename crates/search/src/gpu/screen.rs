//! Launches of the tensor-core screen, and of the kernel that turns its entries into results.

use std::ops::Range;

use warpnear_core::internal::{Buffer, Form, Launch};
use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::kernel::{self, Kernel};
use warpnear_kernels::search::screen::bounds::{NUMBER_MASK, Operand};
use warpnear_kernels::search::screen::finish::{Attempt, Finish};
use warpnear_kernels::search::screen::tiles::{Dense, Packed, Tiles, Visit, Work};
use warpnear_kernels::search::screen::{Entry, TILE_ROWS, packed_dim, slack, steps, weight};
use warpnear_kernels::search::source::{Slice, Source};
use warpnear_kernels::search::{baseline, bytes, bytes_hopper, hamming, hamming_hopper, hopper, l1};
use warpnear_kernels::simt::Global;

use super::{Frame, Heaps, PackedRows, Pass, dense, kernel_metric, matrix_searchers, multiprocessors};

/// Which kernel compares tiles.
pub(super) fn tile_kernel(device: &Device, metric: Metric, operand: Operand) -> &'static Kernel<Tiles> {
    match (operand, device.properties().is_some_and(|card| card.is_hopper())) {
        _ if metric.form() == Form::Gaps => &l1::TILES,
        (Operand::Halves, true) => &hopper::TILES,
        (Operand::Halves, false) => &baseline::TILES,
        (Operand::Bytes, true) => &bytes_hopper::TILES,
        (Operand::Bytes, false) => &bytes::TILES,
        (Operand::Bits, true) => &hamming_hopper::TILES,
        (Operand::Bits, false) => &hamming::TILES,
    }
}

/// Whether tiles are compared by Hopper's `wgmma`.
pub fn uses_wgmma(device: &Device, metric: Metric) -> bool {
    std::ptr::eq(tile_kernel(device, metric, PackedRows::usual_operand(metric)), &hopper::TILES)
}

/// Loads the kernels of a batch search and `more` side by side, as the driver may first have to compile them.
pub fn prepare_screen(device: &Device, metric: Metric, more: &[&'static kernel::Entry]) -> Result<()> {
    prepare_screen_of(device, metric, PackedRows::usual_operand(metric), more)
}

pub(super) fn prepare_screen_of(
    device: &Device,
    metric: Metric,
    operand: Operand,
    more: &[&'static kernel::Entry],
) -> Result<()> {
    let (tiles, searchers) = (&tile_kernel(device, metric, operand).entry, matrix_searchers(metric));
    let shared = match operand {
        Operand::Bytes => [tiles, &bytes::FINISH.entry, &bytes::PACK.entry],
        Operand::Halves | Operand::Bits => [tiles, &searchers.finish.entry, &searchers.pack.entry],
    };
    device.prepare(&[&shared, more].concat())
}

/// Whether screening beats the direct scan. It costs about three passes over the rows, and a few launches.
pub fn worth_screening(device: &Device, queries: usize, rows: usize, row_bytes: usize) -> bool {
    let small = queries < 64 && queries * rows * row_bytes.max(256) < multiprocessors(device) << 20;
    rows > 0 && queries > 3 && !small
}

/// How many queries a block takes. Long rows are limited by the cache's bandwidth, which larger blocks spare.
pub fn tile_threads(device: &Device, dim: usize, queries: usize) -> u32 {
    let roomy = device.properties().is_some_and(|card| card.shared_bytes >= 160 << 10);
    if roomy && steps(dim as u32) as usize > 4 && queries >= 1024 { 256 } else { 128 }
}

/// How many rows share an entry, for the `k` best of `rows` rows whose best lie among `crowded` of them.
///
/// Larger groups write fewer entries, but more often hold two good rows and are then measured whole.
pub fn choose_group(k: usize, rows: usize, crowded: usize, row_bytes: usize) -> u32 {
    let bytes = |group: u32| {
        let measured = shared_groups(k, group, crowded) * f64::from(group);
        6.0 * size_of::<Entry>() as f64 * rows as f64 / f64::from(group)
            + measured * row_bytes.max(256) as f64
    };
    [8, 32, TILE_ROWS]
        .into_iter()
        .fold(4, |best, group| if bytes(group) < bytes(best) { group } else { best })
}

/// About how many groups hold two of the contenders for the `k` best places.
pub(super) fn shared_groups(k: usize, group: u32, crowded: usize) -> f64 {
    let contenders = 1.15 * k as f64;
    contenders * (contenders - 1.0) / 2.0 * f64::from(group) / crowded.max(1) as f64
}

/// How many queries `finish` works on at once, with a warp for each.
pub(super) fn finish_wave(device: &Device) -> usize {
    16 * multiprocessors(device)
}

/// The screen's bounds for a batch of queries.
pub struct Entries {
    pub(super) entries: Buffer<Entry>,
    pub(super) queries: Packed,
    /// The positions of an entry.
    pub group: u32,
}

impl Entries {
    /// What one query's entries for one tile take.
    pub fn tile_bytes(group: u32) -> usize {
        (TILE_ROWS / group) as usize * size_of::<Entry>()
    }

    /// Room for `tiles` tiles, summed over the packed `queries`.
    pub fn new(device: &Device, queries: Packed, tiles: usize, group: u32) -> Result<Self> {
        Ok(Self { entries: Buffer::unwritten(device, tiles * (TILE_ROWS / group) as usize)?, queries, group })
    }

    /// The field of a job that writes them.
    pub fn global(&self) -> Global<Entry> {
        self.entries.global()
    }

    fn job(&self, rows: &PackedRows) -> Tiles {
        Tiles {
            rows: rows.starting_at(0),
            slack: rows.slack,
            ..self.job_without_rows(rows.dim(), rows.metric())
        }
    }

    fn job_without_rows(&self, dim: usize, metric: Metric) -> Tiles {
        Tiles {
            queries: self.queries,
            rows: Packed { halves: Global::NULL, terms: Global::NULL },
            pieces: packed_dim(dim as u32) / 8,
            weight: weight(kernel_metric(metric)),
            slack: slack(dim as u32),
            number_mask: NUMBER_MASK,
            works: Global::NULL,
            visits: Global::NULL,
            dense: Dense::default(),
            entries: self.entries.global(),
        }
    }

    /// The entries of `some` of the queries, which start a tile, for all of `rows`. Both are packed in one frame.
    pub fn dense(queries: &PackedRows, some: Range<usize>, rows: &PackedRows, group: u32) -> Result<Self> {
        Self::dense_within(queries, some, rows, 0..rows.tiles() * TILE_ROWS as usize, group)
    }

    /// The same for a `chunk` of the rows, which starts a tile.
    pub(super) fn dense_within(
        queries: &PackedRows,
        some: Range<usize>,
        rows: &PackedRows,
        chunk: Range<usize>,
        group: u32,
    ) -> Result<Self> {
        let (device, tiles, count) = (rows.device(), chunk.len().div_ceil(TILE_ROWS as usize), some.len());
        assert!(
            chunk.end <= rows.tiles() * TILE_ROWS as usize
                && queries.operand == rows.operand
                && some.end <= queries.tiles() * TILE_ROWS as usize
                && queries.dim() == rows.dim()
                && queries.device() == device
        );
        let entries = Self::new(device, queries.starting_at(some.start), count * tiles, group)?;
        let dense = Dense { queries: count as u32, tiles: tiles as u32, group, ..Dense::default() };
        let mut job = Tiles { dense, rows: rows.starting_at(chunk.start), ..entries.job(rows) };
        let (kernel, shape) = dense::plan(&mut job, rows);
        // SAFETY: there is room for every query's entries, and the shapes were checked.
        unsafe { device.launch(kernel, shape, &job)? };
        Ok(entries)
    }

    /// Writes the entries of `count` works, none with more visits than `threads`.
    ///
    /// # Safety
    ///
    /// The works must name tiles of `rows`, and their visits live queries and tiles within these entries.
    pub unsafe fn fill(
        &self,
        rows: &PackedRows,
        (works, count): (Global<Work>, usize),
        visits: Global<Visit>,
        threads: u32,
    ) -> Result<()> {
        let job = Tiles { works, visits, ..self.job(rows) };
        let shape = Launch::new(count, threads).shared(job.shared_bytes(threads));
        // SAFETY: the caller vouches for the works.
        unsafe { rows.device().launch(tile_kernel(rows.device(), rows.metric(), rows.operand), shape, &job) }
    }

    /// The job of a kernel that packs rows in `frame` as it goes, and writes the entries of `works`.
    pub fn fused_job(&self, frame: &Frame, works: Global<Work>, visits: Global<Visit>) -> Tiles {
        Tiles { works, visits, ..self.job_without_rows(frame.dim(), frame.metric) }
    }

    /// Answers the pass. `first_tiles` and `chosen` are as in the kernel's job.
    ///
    /// # Safety
    ///
    /// As for [`Pass::scan`], and the entries must be written for the pass's queries and positions.
    pub unsafe fn finish<S: Source>(
        self,
        pass: &Pass<'_, S>,
        first_tiles: Global<u32>,
        chosen: Global<u32>,
    ) -> Result<()> {
        let (job, shape, _heaps) = self.finishing(pass, first_tiles, chosen, false)?;
        // SAFETY: the heaps are sized for this grid, and the caller vouches for the rest.
        unsafe {
            pass.scratch.device.launch(pass.kernels.finish, shape, &job).and_then(|()| pass.write_gathered())
        }
    }

    /// The same for entries of bytes. `patience` and `measured` are as in the kernel's job.
    ///
    /// # Safety
    ///
    /// As for [`finish`](Self::finish), and `measured` must have room for the pass's queries.
    pub(super) unsafe fn attempt(
        self,
        pass: &Pass<'_, Slice>,
        patience: u32,
        measured: Global<u32>,
    ) -> Result<()> {
        // Among many rows a query may measure thousands, and a single warp would hold up the batch with those.
        let is_wide = self.entries.len() >= 1024 * pass.queries.rows();
        let (finish, shape, _heaps) = self.finishing(pass, Global::NULL, Global::NULL, is_wide)?;
        let job = Attempt { finish, patience, measured };
        // SAFETY: the heaps are sized for this grid, and the caller vouches for the rest.
        unsafe {
            pass.scratch.device.launch(&bytes::FINISH, shape, &job).and_then(|()| pass.write_gathered())
        }
    }

    fn finishing<S: Source>(
        &self,
        pass: &Pass<'_, S>,
        first_tiles: Global<u32>,
        chosen: Global<u32>,
        is_wide: bool,
    ) -> Result<(Finish<S>, Launch, Heaps)> {
        let (device, queries) = (pass.scratch.device, pass.queries.rows());
        let crowd = finish_wave(device);
        let threads = match pass.kept {
            _ if !chosen.is_null() => 32,
            _ if pass.output.gathers() || is_wide => 128,
            // A single result needs only a warp, and blocks of 128 would take a second wave.
            1 if queries >= crowd / 4 => 32,
            ..=32 if queries >= crowd => 32,
            ..=80 if queries >= crowd => 64,
            _ => 128,
        };
        let affordable = pass.scratch.bytes / 8 / Heaps::block_bytes(pass.ranked()).max(1);
        let blocks = if chosen.is_null() { queries } else { queries.min(3 * crowd) }.min(affordable.max(1));
        let heaps = Heaps::new(device, pass.ranked(), blocks, threads)?;
        let job = Finish {
            search: pass.search(&heaps),
            query_terms: self.queries.terms,
            entries: self.entries.global(),
            first_tiles,
            group: self.group,
            queries: queries as u32,
            chosen,
        };
        Ok((job, Launch::new(blocks, threads).shared(job.shared_bytes(threads)), heaps))
    }
}
