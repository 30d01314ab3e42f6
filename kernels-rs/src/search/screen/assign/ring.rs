//! The stages of shared memory that the tiles of rows pass through, again and again.

use core::ops::Range;

use super::Assign;
use super::operands::FRAME_BYTES;
use crate::search::screen::products::Piece;
use crate::simt::Shared;
use crate::simt::thread::{stepping, sync_threads, thread_idx_x};
use crate::simt::tiles::bulk;

/// The pieces of one run of 16 columns in a tile.
pub const RUN_PIECES: u32 = 2 * super::TILE_ROWS;

const STAGES: u32 = 3;

/// The runs that a stage holds. More would take L1 cache that the loads of queries need.
const STAGE_RUNS: u32 = 26;

/// The stages, and a signal for each.
pub const SHARED_BYTES: u32 = STAGES * (16 * STAGE_RUNS * RUN_PIECES + 8);

/// The tiles in a stage, for vectors of this many runs.
pub fn stage_tiles(runs: u32) -> u32 {
    STAGE_RUNS / (runs + 1)
}

fn pieces(stage: u32) -> Shared<Piece> {
    Shared::base().offset(FRAME_BYTES / 16 + stage * STAGE_RUNS * RUN_PIECES)
}

fn signal(stage: u32) -> Shared<u64> {
    pieces(STAGES).cast().offset(stage)
}

/// One thread copies for the block. It is of the second warpgroup, which has no products to start after a barrier.
fn is_copier() -> bool {
    thread_idx_x() == 128
}

/// Every warp passes every stage, at a barrier.
pub(super) struct Ring<'a> {
    job: &'a Assign,
    stage: u32,
    /// How often the stage was filled before.
    round: u32,
    /// The first tile in the stage, and the next to be copied.
    tile: u32,
    wanted_tile: u32,
}

impl<'a> Ring<'a> {
    /// Ends in a barrier.
    pub fn new(job: &'a Assign) -> Self {
        let mut ring = Self { job, stage: 0, round: 0, tile: 0, wanted_tile: 0 };
        for stage in stepping(0, STAGES, 1) {
            if is_copier() {
                bulk::prepare(signal(stage));
            }
            ring.fill(stage);
        }
        ring.await_stage();
        sync_threads();
        ring
    }

    fn tiles_from(&self, first: u32) -> Range<u32> {
        first..self.job.tiles().min(first + self.job.stage_tiles)
    }

    fn after(&self, first: u32) -> u32 {
        if first + self.job.stage_tiles < self.job.tiles() { first + self.job.stage_tiles } else { 0 }
    }

    /// The current stage, and which tiles it has.
    pub fn stage(&self) -> (Shared<Piece>, Range<u32>) {
        (pieces(self.stage), self.tiles_from(self.tile))
    }

    fn fill(&mut self, stage: u32) {
        if is_copier() {
            let (Range { start, end }, each) = (self.tiles_from(self.wanted_tile), self.job.tile_pieces());
            bulk::copy(
                pieces(stage),
                self.job.laid_out.offset(start * each),
                (end - start) * each,
                signal(stage),
            );
        }
        self.wanted_tile = self.after(self.wanted_tile);
    }

    fn await_stage(&self) {
        if is_copier() {
            bulk::wait(signal(self.stage), self.round);
        }
    }

    fn await_next(&mut self) {
        (self.stage, self.round) =
            if self.stage == STAGES - 1 { (0, self.round + 1) } else { (self.stage + 1, self.round) };
        self.tile = self.after(self.tile);
        self.await_stage();
    }

    /// Waits until all warps are done with this stage, and the next has arrived.
    pub fn advance(&mut self) {
        let done = self.stage;
        self.await_next();
        sync_threads();
        self.fill(done);
    }

    /// No copy may outlive the block.
    pub fn end(mut self) {
        stepping(1, STAGES, 1).for_each(|_| self.await_next());
    }
}
