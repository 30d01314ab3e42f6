//! An assignment that reads its queries once and writes nothing between, where Hopper can.

use warpnear_core::Result;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::search::assign_hopper::{LAY_OUT, LONG, SHORT};
use warpnear_kernels::search::screen::assign::operands::FRAME_BYTES;
use warpnear_kernels::search::screen::assign::{Assign, MOST_DIM, SHORT_DIM, TILE_ROWS, ring, runs};
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::batches;

use super::{Landmarks, PackedRows, kernel_metric, kernel_rows, multiprocessors, uses_wgmma};
use crate::Vectors;
use crate::picked::Picked;
use crate::table::{RowsMut, column};

/// A block needs this many turns to repay the wait for the queries in doubt.
const LEAST_TURNS: usize = 6;

pub(super) struct OnePass<'a> {
    landmarks: &'a Landmarks<'a>,
    queries: Vectors<'a>,
    kernel: &'static Kernel<Assign>,
}

impl<'a> OnePass<'a> {
    /// None if the card is another, the vectors are too long, the queries too few or the landmarks too many to lay out.
    pub fn plan(landmarks: &'a Landmarks<'a>, queries: Vectors<'a>) -> Option<Self> {
        let (packed, dim) = (landmarks.packed, queries.dim() as u32);
        let kernel = if dim <= SHORT_DIM { &SHORT } else { &LONG };
        let least = LEAST_TURNS * multiprocessors(packed.device()) * kernel.entry.max_threads as usize / 2;
        let fits = packed.bytes() <= landmarks.scratch.bytes / 8;
        (uses_wgmma(packed.device(), packed.metric()) && dim <= MOST_DIM && queries.rows() >= least && fits)
            .then_some(Self { landmarks, queries, kernel })
    }

    /// Each query's nearest row. `decide` gets those that are left in doubt.
    pub fn assign(
        &self,
        meanwhile: impl FnOnce() -> Result<()>,
        decide: impl Fn(Vectors<'_>) -> Result<Buffer<u32>>,
    ) -> Result<Buffer<u32>> {
        let (Landmarks { scratch, .. }, queries) = (self.landmarks, self.queries);
        let mut nearest = Buffer::<u32>::unwritten(scratch.device, queries.rows())?;
        let doubtful = self.settle_clear_cases(&mut nearest)?;
        meanwhile()?;
        let count = doubtful.read(0..1)?[0] as usize;
        if count > queries.rows() / 4 * 3 {
            // Copies would take longer than the other queries do.
            return decide(queries);
        }
        let numbers = column(&doubtful).slice_rows(1..1 + count)?;
        let copy_bytes = queries.bytes().columns() + PackedRows::row_bytes(queries.dim());
        for batch in batches(count, scratch.bytes / 4 / copy_bytes) {
            let numbers = numbers.slice_rows(batch)?;
            // SAFETY: the kernel lists only queries.
            let decided = decide(unsafe { Picked::at(queries, numbers)? }.vectors())?;
            RowsMut::of_numbers(&mut nearest).scatter(column(&decided).bytes(), numbers)?;
        }
        Ok(nearest)
    }

    /// Returns a count of the other queries, followed by those.
    fn settle_clear_cases(&self, nearest: &mut Buffer<u32>) -> Result<Buffer<u32>> {
        let Landmarks { scratch, rows, packed, frame } = self.landmarks;
        let (device, threads) = (scratch.device, self.kernel.entry.max_threads);
        device.prepare(&[&LAY_OUT.entry, &self.kernel.entry])?;
        let doubtful = Buffer::unwritten(device, 1 + self.queries.rows())?;
        let runs = runs(rows.dim() as u32);
        let mut job = Assign {
            queries: kernel_rows(self.queries),
            query_count: self.queries.rows() as u32,
            turns: self.queries.rows().div_ceil(threads as usize / 2) as u32,
            rows: kernel_rows(*rows),
            row_count: rows.rows() as u32,
            metric: kernel_metric(packed.metric()),
            centre: frame.centre_and_scale().0,
            row_terms: packed.starting_at(0).terms,
            slack: packed.slack,
            runs,
            stage_tiles: ring::stage_tiles(runs),
            laid_out: Global::NULL,
            nearest: nearest.global(),
            doubtful: doubtful.global(),
        };
        let laid_out = Buffer::unwritten(device, (job.tiles() * job.tile_pieces()) as usize)?;
        job.laid_out = laid_out.global();
        // SAFETY: there is room for the tiles and for every query, and the rows' terms fill whole tiles.
        unsafe {
            device.launch(
                &LAY_OUT,
                Launch::new(job.tiles() as usize, 2 * TILE_ROWS).shared(FRAME_BYTES),
                &job,
            )?;
            let shape =
                Launch::new(multiprocessors(device), threads).shared(FRAME_BYTES + ring::SHARED_BYTES);
            device.launch(self.kernel, shape, &job)?;
        }
        Ok(doubtful)
    }
}
