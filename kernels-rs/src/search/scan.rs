//! The direct search, for few queries: blocks share out each query's rows, and their results are merged.

use super::best::Best;
use super::job::Search;
use super::key::NO_KEY;
use super::source::Source;
use crate::simt::thread::{block_dim_x, block_idx_x, block_share, stepping, thread_idx_x};
use crate::simt::{Global, warp};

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
    /// The warps that `rank` takes for each query: one for each partial key, and enough to pad the output.
    pub fn ranking_warps(&self) -> u32 {
        (self.shares * self.share_k).max(self.search.output.k)
    }

    fn partial_keys(&self, query: u32) -> Global<u64> {
        self.partial.offset(u64::from(query) * u64::from(self.shares * self.share_k))
    }
}

/// A block for each share of each query. Neighbouring blocks read the same rows of a matrix.
pub fn scan<S: Source, const BITS: bool>(job: &Scan<S>) {
    let (query, share) = (block_idx_x() % job.queries, block_idx_x() / job.queries);
    let comparison = job.search.comparison_of::<BITS>(query);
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
    let mut best = Best::new(job.search.heap);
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

/// A merge of few keys, with nothing carried. Each warp counts the keys before its own, which is that key's rank.
///
/// It does more work than `merge`, but over the whole card and without sorting, and so ends sooner.
pub fn rank<S: Source>(job: &Scan<S>) {
    const LOADS: u32 = 8;
    let (Search { output, metric, source, .. }, warps) = (&job.search, job.ranking_warps().max(1));
    let (query, own_item, items) = (warp::index() / warps, warp::index() % warps, job.shares * job.share_k);
    if query >= job.queries {
        return;
    }
    let key_of = |item: u32| if item < items { job.partial_keys(query).read(item) } else { NO_KEY };
    let own = key_of(own_item);
    let (mut rank, mut first, mut end) = (0, 0, job.shares);
    while first < end && rank < output.k {
        let mut before = 0;
        for turn in 0..LOADS {
            let item = first + turn * warp::LANES + warp::lane_id();
            let key = key_of(item);
            // Only padding ties.
            before += u32::from((key < own) | (key == own) & (item < own_item));
        }
        let before = warp::sum(before);
        (rank, first) = (rank + before, first + LOADS * warp::LANES);
        if before > 0 {
            // Shares are sorted, so the count is complete once each has shown a later key.
            end = first + job.shares;
        }
    }
    if rank < output.k && warp::lane_id() == 0 {
        output.write_one(query, rank, own, *metric, |position| source.id(query, position));
    }
}
