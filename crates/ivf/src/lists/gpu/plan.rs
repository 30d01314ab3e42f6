//! Cuts a list-major search into the works of blocks, and into chunks whose packed rows fit the budget.

use std::ops::Range;

use warpnear_kernels::ivf::probed::Grain;
use warpnear_kernels::ivf::works::WorkSize;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::tiles::Work;

/// Tiles that are packed together, and the works that read them.
pub(super) struct Chunk {
    pub tiles: Range<usize>,
    pub works: Range<usize>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The lists that have both rows and visits.
    pub lists: Vec<u32>,
    /// The tile at which each of those starts when they are laid end to end, and then the total.
    pub starts: Vec<u32>,
    pub works: Vec<Work>,
    pub chunks: Vec<Chunk>,
}

impl Plan {
    /// The `visits` of each party follow those of the one before.
    pub fn new(lengths: &[u32], (grain, visits): (Grain, &[u32]), size: WorkSize, chunk_tiles: u32) -> Self {
        let per_list = grain.parties_per_list();
        let each = || lengths.iter().zip(visits.chunks_exact(per_list as usize));
        // The card waits for the plan, and growing a large vector takes longer than filling it.
        let shapes = each().flat_map(|(&length, counts)| {
            counts.iter().map(move |&count| size.runs_and_batches(length, count))
        });
        let works = Vec::with_capacity(shapes.map(|[runs, batches]| runs as usize * batches as usize).sum());
        let mut plan = Self { starts: vec![0], works, ..Self::default() };
        let (mut first_visit, mut tile) = (0, 0);
        for (list, (length, counts)) in (0..).zip(each()) {
            let count: u32 = counts.iter().sum();
            let (start, end) = (tile, tile + length.div_ceil(TILE_ROWS) * count.min(1));
            let run = (end - start).div_ceil((end - start).div_ceil(size.tiles).max(1));
            while tile < end {
                let (first_tile, mut first_visit) = (tile % chunk_tiles, first_visit);
                let tiles = run.min(end - tile).min(chunk_tiles - first_tile);
                if first_tile == 0 {
                    let (tile, work) = (tile as usize, plan.works.len());
                    plan.chunks.push(Chunk { tiles: tile..tile, works: work..work });
                }
                // Blocks that read the same tiles are neighbours, and so share them in the cache.
                for (party, &count) in (list * per_list..).zip(counts) {
                    plan.works.extend((0..count).step_by(size.visits as usize).map(|done| Work {
                        first_visit: first_visit + done,
                        visits: size.visits.min(count - done),
                        first_tile,
                        tiles,
                        skipped_tiles: tile - start,
                        list,
                        group: grain.list_and_group(party).1,
                        unused: 0,
                    }));
                    first_visit += count;
                }
                tile += tiles;
                if let Some(chunk) = plan.chunks.last_mut() {
                    (chunk.tiles.end, chunk.works.end) = (tile as usize, plan.works.len());
                }
            }
            if end > start {
                plan.lists.push(list);
                plan.starts.push(end);
            }
            first_visit += count;
        }
        plan
    }
}
