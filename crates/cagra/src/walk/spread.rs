//! Walks on a card with several blocks for each query.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::spread::{self, FIXED_BYTES, THREADS, WALK_SPREAD, spare, state_words};
use warpnear_tensor::internal::gpu::multiprocessors;
use warpnear_tensor::{Result, Vectors};

use super::{Ends, Walk, gpu};

/// With fewer links from a beam's rows, one block follows them all in few steps.
const LEAST_LINKS: usize = 4096;

/// With fewer blocks for each query, it is better to give each one.
const LEAST_SHARES: usize = 4;

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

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
        let (device, rows, degree) = (self.rows.device(), self.rows.rows(), self.links.columns);
        let links = self.width * degree;
        // A thread for each link, and a multiprocessor for each block.
        let shares = links.div_ceil(THREADS as usize).min(multiprocessors(device) / queries);
        let beam = self.width + spare(self.width as u32) as usize;
        let capacity = rows.min(self.entries.rows.len() + beam * (degree + 1));
        let bytes = queries.saturating_mul(4 * state_words(rows) + 2 * 8 * capacity);
        let is_possible = self.codes.is_some() && bytes <= device.scratch_budget() / 4;
        if let Some(shares) = setting("WN_SHARES") {
            return (is_possible && shares > 1).then_some(Spread { walk: *self, shares, capacity });
        }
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
            starts: setting("WN_STARTS").unwrap_or(walk.starts()).min(walk.width) as u32,
            shares: shares as u32,
            states: states.global(),
            state_words: words as u32,
            pools: pools.global(),
            capacity: capacity as u32,
        };
        let shape = Launch::new(count * shares, THREADS).shared(FIXED_BYTES + 4 * job.task.grid.words);
        // SAFETY: links and entries are rows of the graph, and the states, pools and ends are sized for each query.
        unsafe { device.launch(&WALK_SPREAD, shape, &job)? };
        Ok(ends)
    }
}
