//! Walks on a card with several blocks for each query.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::spread::{
    self, FIXED_BYTES, THREADS, WALK_SPREAD, WALK_SPREAD_BITS, spare, state_words,
};
use warpnear_search::internal::gpu::multiprocessors;
use warpnear_tensor::{Result, Vectors};

use super::{Ends, Walk, gpu};

/// With fewer links from a beam's rows there is little to share, and a query keeps the results it has in a batch.
const LEAST_LINKS: usize = 1024;

/// A query gets a block for this many of those links, within bounds. More blocks only wait for each other.
const SHARE_LINKS: usize = 256;
const AMPLE_SHARES: usize = 16;
const MOST_SHARES: usize = 64;

/// Each block wants a multiprocessor. With fewer than this for each query, the walk is not spread.
const LEAST_SHARES: usize = 8;

/// How some queries are spread over a card.
pub(crate) struct Spread<'a> {
    walk: Walk<'a>,
    /// The blocks for each query. Results do not depend on it.
    shares: usize,
    /// The most keys that a round can leave.
    capacity: usize,
}

impl Walk<'_> {
    /// `None` unless several blocks for each of this many queries are quicker than one.
    pub fn spread(&self, queries: usize) -> Option<Spread<'_>> {
        let (device, rows, degree) = (self.scratch.device, self.rows.rows(), self.links.columns);
        let links = self.width * degree;
        let useful = (links / SHARE_LINKS).clamp(AMPLE_SHARES, MOST_SHARES);
        let shares = useful.min(multiprocessors(device) / queries);
        let beam = self.width + spare(self.width as u32) as usize;
        let capacity = rows.min(self.entries.rows.len() + beam * (degree + 1));
        let bytes = queries.saturating_mul(4 * state_words(rows) + 2 * 8 * capacity);
        let is_possible =
            (self.codes.is_some() || self.metric.reads_bits()) && bytes <= self.scratch.bytes / 4;
        (is_possible && links >= LEAST_LINKS && shares >= LEAST_SHARES).then_some(Spread {
            walk: *self,
            shares,
            capacity,
        })
    }
}

impl Spread<'_> {
    /// Queues walks for at least one query on the card, and no more than were planned for.
    pub fn run(&self, queries: Vectors<'_>) -> Result<Ends> {
        let Self { walk, shares, capacity } = *self;
        let (device, count, words) = (walk.rows.device(), queries.rows(), state_words(walk.rows.rows()));
        let mut ends = walk.begin(count)?;
        let states = Buffer::<u32>::filled(device, count * words, 0)?;
        let pools = Buffer::<u64>::unwritten(device, count * 2 * capacity)?;
        let job = spread::Spread {
            task: gpu::task(&walk, queries, &mut ends)?,
            width: walk.width as u32,
            entries: walk.entries.rows.len() as u32,
            starts: walk.starts().min(walk.width) as u32,
            shares: shares as u32,
            states: states.global(),
            state_words: words as u32,
            pools: pools.global(),
            capacity: capacity as u32,
        };
        let shape = Launch::new(count * shares, THREADS).shared(FIXED_BYTES + 4 * job.task.grid.words);
        let kernel = if walk.metric.reads_bits() { &WALK_SPREAD_BITS } else { &WALK_SPREAD };
        // SAFETY: links and entries are rows of the graph, and the states, pools and ends are sized for each query.
        unsafe { device.launch(kernel, shape, &job)? };
        Ok(ends)
    }
}
