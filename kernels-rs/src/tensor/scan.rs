//! The direct search, for few queries: blocks share out each query's rows, and their results are merged.

use super::best::Best;
use super::search::Search;
use super::source::Source;
use crate::simt::Global;
use crate::simt::thread::{block_dim_x, block_idx_x, block_share, stepping, thread_idx_x};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scan<S> {
    pub search: Search<S>,
    pub queries: u32,
    /// Blocks for each query.
    pub shares: u32,
    /// How many keys each of them keeps.
    pub share_k: u32,
    /// Keys by query, rank and share: the merge meets each share's best first, and so has a tight limit early.
    /// Null if there is one share and nothing is carried, as `scan` then writes the output; and in a range search.
    pub partial: Global<u64>,
}

impl<S> Scan<S> {
    fn partial_keys(&self, query: u32) -> Global<u64> {
        self.partial.offset(u64::from(query) * u64::from(self.shares * self.share_k))
    }
}

/// A block for each share of each query. Neighbouring blocks read the same rows of a matrix.
pub fn scan<S: Source>(job: &Scan<S>) {
    let (query, share) = (block_idx_x() % job.queries, block_idx_x() / job.queries);
    let comparison = job.search.comparison(query);
    let positions = job.search.source.positions(query);
    let total = positions.end - positions.start;
    let size = total.div_ceil(job.shares);
    let skipped = share.saturating_mul(size).min(total);
    let first = positions.start + skipped;

    let mut best = job.search.best();
    best.scan(size.min(total - skipped), |best, items| {
        comparison.measure(items, |item| first + item, |_, key| best.offer(key));
        job.search.end_run(query, best);
    });
    if job.partial.is_null() {
        return job.search.write(query, &best);
    }
    for rank in block_share(job.share_k) {
        job.partial_keys(query).store(rank * job.shares + share, best.ranked(rank));
    }
}

/// A block for each query. It also ends a range search.
pub fn merge<S: Source>(job: &Scan<S>) {
    let (query, Search { output, metric, source, .. }) = (block_idx_x(), &job.search);
    if output.gathers() {
        return output.write_gathered(query, *metric, |position| source.id(query, position));
    }
    let mut best = Best::new(job.search.room);
    if !job.search.carried.is_null() {
        best.resume(job.search.carried_keys(query));
    }
    best.scan(job.shares * job.share_k, |best, items| {
        for item in stepping(items.start + thread_idx_x(), items.end, block_dim_x()) {
            best.offer(job.partial_keys(query).read(item));
        }
    });
    job.search.write(query, &best);
}
