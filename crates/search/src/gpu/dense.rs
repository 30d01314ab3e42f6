//! How blocks share out a screen of every query against every tile.

use warpnear_core::internal::Launch;
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::search::hopper;
use warpnear_kernels::search::screen::resident::{self, KEPT_STEPS, MOST_STEPS, TURN_QUERIES};
use warpnear_kernels::search::screen::tiles::Tiles;
use warpnear_kernels::search::screen::{TILE_ROWS, steps};

use super::screen::{tile_kernel, tile_threads};
use super::{PackedRows, multiprocessors};

/// Packed queries that blocks read again and again should stay within this much of the L2 cache.
const CACHED_QUERY_BYTES: usize = 16 << 20;

/// Loading tiles to keep takes about one turn, and a block needs this many to repay it.
const LEAST_TURNS: usize = 12;

/// Chooses the kernel and the runs of tiles for a job on these `rows`.
pub(super) fn plan(job: &mut Tiles, rows: &PackedRows) -> (&'static Kernel<Tiles>, Launch) {
    let kernel = tile_kernel(rows.device(), rows.metric(), rows.operand);
    if std::ptr::eq(kernel, &hopper::TILES)
        && let Some(shape) = keeping_tiles(job, multiprocessors(rows.device()))
    {
        return (&hopper::RESIDENT, shape);
    }
    (kernel, streaming_tiles(job, rows))
}

/// None if the rows are too long, or the queries too few.
fn keeping_tiles(job: &mut Tiles, sms: usize) -> Option<Launch> {
    let run = KEPT_STEPS / job.steps().clamp(1, MOST_STEPS);
    let (runs, turns) =
        (job.dense.tiles.div_ceil(run) as usize, job.dense.queries.div_ceil(TURN_QUERIES) as usize);
    if job.steps() > MOST_STEPS || runs * (turns / LEAST_TURNS) < sms {
        return None;
    }
    // A multiprocessor holds one block, so a last wave that is partly empty takes as long as the others.
    let time = |shares: &usize| (runs * shares).div_ceil(sms) * (turns.div_ceil(*shares) + 1);
    let shares = (1..=sms.min(turns)).min_by_key(time)?;
    job.dense.run = job.dense.tiles.div_ceil(runs as u32);
    Some(Launch::new(runs * shares, resident::THREADS).shared(resident::SHARED_BYTES))
}

fn streaming_tiles(job: &mut Tiles, rows: &PackedRows) -> Launch {
    let (device, count, tiles) = (rows.device(), job.dense.queries as usize, job.dense.tiles as usize);
    let threads = tile_threads(device, rows.dim(), count);
    let (batches, sms) = (count.div_ceil(threads as usize), multiprocessors(device));
    // Neighbouring blocks run together, so they should share the side that is too large for the cache.
    job.dense.shares_queries = count > tiles * TILE_ROWS as usize;
    let mut run = (batches * tiles / (16 * sms)).min(64);
    if batches == 1 && run > 0 {
        // Reading the rows is all that takes time, and a single wave of blocks does so without a pause.
        run = tiles.div_ceil(2 * sms);
    }
    if job.dense.shares_queries && steps(rows.dim() as u32) > 3 {
        run = run.min(tiles * CACHED_QUERY_BYTES / (sms * 256 * PackedRows::row_bytes(rows.dim())));
    }
    let runs = tiles.div_ceil(run.max(1));
    job.dense.run = tiles.div_ceil(runs.max(1)) as u32;
    Launch::new(batches * runs, threads).shared(job.shared_bytes(threads))
}
