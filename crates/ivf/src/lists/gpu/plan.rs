//! Cuts a list-major search into the works of blocks, and into chunks whose packed rows fit the budget.

use std::ops::Range;

use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::tiles::Work;

/// Tiles that are packed together, and the works that read them.
pub(super) struct Chunk {
    pub tiles: Range<usize>,
    pub works: Range<usize>,
}

/// How finely to cut.
pub(super) struct Limits {
    pub chunk_tiles: u32,
    pub work_tiles: u32,
    pub work_visits: u32,
    pub group: u32,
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

/// The tiles of entries that all the visits write.
pub(super) fn visited_tiles(lengths: &[u32], visits: impl Iterator<Item = u32>) -> usize {
    lengths
        .iter()
        .zip(visits)
        .map(|(length, visits)| length.div_ceil(TILE_ROWS) as usize * visits as usize)
        .sum()
}

impl Plan {
    pub fn new(lengths: &[u32], visits: &[u32], limits: &Limits) -> Self {
        // The card waits for the plan, and growing a large vector takes longer than filling it.
        let list_works = |(length, visits): (&u32, &u32)| {
            length.div_ceil(TILE_ROWS * limits.work_tiles) as usize
                * visits.div_ceil(limits.work_visits) as usize
        };
        let works = Vec::with_capacity(lengths.iter().zip(visits).map(list_works).sum());
        let mut plan = Self { starts: vec![0], works, ..Self::default() };
        let (mut first_visit, mut tile) = (0, 0);
        for (list, (length, &count)) in lengths.iter().zip(visits).enumerate() {
            let (start, end) = (tile, tile + length.div_ceil(TILE_ROWS) * count.min(1));
            let run = (end - start).div_ceil((end - start).div_ceil(limits.work_tiles).max(1));
            while tile < end {
                let first_tile = tile % limits.chunk_tiles;
                let tiles = run.min(end - tile).min(limits.chunk_tiles - first_tile);
                if first_tile == 0 {
                    let (tile, work) = (tile as usize, plan.works.len());
                    plan.chunks.push(Chunk { tiles: tile..tile, works: work..work });
                }
                // Blocks that read the same tiles are neighbours, and so share them in the cache.
                plan.works.extend((0..count).step_by(limits.work_visits as usize).map(|done| Work {
                    first_visit: first_visit + done,
                    visits: limits.work_visits.min(count - done),
                    first_tile,
                    tiles,
                    skipped_tiles: tile - start,
                    list: list as u32,
                    group: limits.group,
                    unused: 0,
                }));
                tile += tiles;
                if let Some(chunk) = plan.chunks.last_mut() {
                    (chunk.tiles.end, chunk.works.end) = (tile as usize, plan.works.len());
                }
            }
            if end > start {
                plan.lists.push(list as u32);
                plan.starts.push(end);
            }
            first_visit += count;
        }
        plan
    }
}
