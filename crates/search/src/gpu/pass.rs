//! A batch of queries to answer from one source, and the direct way to do so.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Metric, Result};
use warpnear_kernels::search::job::{Search, Searchers};
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::scan::Scan;
use warpnear_kernels::search::source::Source;
use warpnear_kernels::simt::Global;

use super::{Heaps, kernel_metric, kernel_rows, multiprocessors};
use crate::Vectors;
use crate::scratch::Scratch;

const SCAN_THREADS: u32 = 256;

/// The scanning blocks that a multiprocessor runs at once. For few queries, more would only add a second wave.
const SCAN_BLOCKS: usize = 2;

/// The rows that a scanning block measures at once.
const SCAN_ROWS: usize = 32;

/// `rank` merges sooner than a sort does up to this many results, and this many keys for each multiprocessor.
const MOST_RANKED: u32 = 128;
const RANKED_KEYS: usize = 512;

/// Queries on a card, their rows, and where the results go.
pub struct Pass<'a, S: 'static> {
    /// The card, and how much of it the pass may take.
    pub scratch: Scratch<'a>,
    /// The kernels for this kind of source.
    pub kernels: &'static Searchers<S>,
    /// The rows.
    pub source: S,
    /// The queries, on the card.
    pub queries: Vectors<'a>,
    /// How rows are ranked.
    pub metric: Metric,
    /// The output's `k`, or fewer if no query can have that many results.
    pub kept: usize,
    /// Keys to continue from, or null.
    pub carried: Global<u64>,
    /// Where the results go.
    pub output: Output,
}

impl<S: Source> Pass<'_, S> {
    /// The field that the kernels share.
    pub fn search(&self, heaps: &Heaps) -> Search<S> {
        let Self { source, carried, output, .. } = *self;
        let (queries, metric) = (kernel_rows(self.queries), kernel_metric(self.metric));
        Search { source, queries, metric, heap: heaps.heap, carried, output }
    }

    /// How many keys a block ranks for each query.
    pub(super) fn ranked(&self) -> usize {
        if self.output.gathers() { 0 } else { self.kept }
    }

    /// Measures every row for every query. Each has at most `positions` positions.
    ///
    /// # Safety
    ///
    /// The source, the carried keys and the output must be live memory of the card, for this many queries.
    pub unsafe fn scan(&self, positions: usize) -> Result<()> {
        let (device, queries, ranked) = (self.scratch.device, self.queries.rows(), self.ranked());
        // Merging costs more than scanning once shares keep most of what they see.
        let least_share = if ranked > 256 { 2 * ranked } else { SCAN_ROWS };
        let wanted = SCAN_BLOCKS * multiprocessors(device);
        let shares = if queries > wanted / 2 { (4 * wanted).div_ceil(queries) } else { wanted / queries };
        let share_bytes = queries * (ranked * size_of::<u64>() + Heaps::block_bytes(ranked));
        let affordable = self.scratch.bytes / 8 / share_bytes.max(1);
        let shares = shares.min(positions.div_ceil(least_share)).min(affordable).max(1);
        let direct = self.output.gathers() || shares == 1 && self.carried.is_null();
        let share_k = ranked.min(positions.div_ceil(shares)).max(1);

        let partial = Buffer::<u64>::unwritten(device, if direct { 0 } else { queries * shares * share_k })?;
        let heaps = Heaps::new(device, share_k, queries * shares, SCAN_THREADS)?;
        let job = Scan {
            search: self.search(&heaps),
            queries: queries as u32,
            shares: shares as u32,
            share_k: share_k as u32,
            partial: partial.global(),
        };
        let shape = Launch::new(queries * shares, SCAN_THREADS).shared(heaps.heap.shared_bytes());
        // SAFETY: `partial` and `heaps` are sized for this grid, and the caller vouches for the rest.
        unsafe { device.launch(self.kernels.scan, shape, &job)? };
        if direct {
            // SAFETY: the scan has gathered, if it was to.
            return unsafe { self.write_gathered() };
        }
        // SAFETY: the scan has written every partial key.
        unsafe { self.merge(job) }
    }

    /// Ends a range search, unless this is none or its output takes only keys.
    ///
    /// # Safety
    ///
    /// As for [`scan`](Self::scan), and every key must have been gathered.
    pub unsafe fn write_gathered(&self) -> Result<()> {
        if !self.output.gathers() || self.output.ids.is_null() {
            return Ok(());
        }
        let (queries, search) =
            (self.queries.rows(), self.search(&Heaps::new(self.scratch.device, 0, 0, 0)?));
        let job = Scan { search, queries: queries as u32, shares: 0, share_k: 0, partial: Global::NULL };
        let threads = self.output.k.min(1024).next_multiple_of(32);
        // SAFETY: the caller vouches for the keys.
        unsafe { self.scratch.device.launch(self.kernels.merge, Launch::new(queries, threads), &job) }
    }

    /// Answers the pass from `kept` sorted keys for each query.
    ///
    /// # Safety
    ///
    /// As for [`scan`](Self::scan), and the keys must be written.
    pub unsafe fn merge_keys(&self, keys: Global<u64>) -> Result<()> {
        let (queries, search) =
            (self.queries.rows() as u32, self.search(&Heaps::new(self.scratch.device, 0, 0, 0)?));
        // SAFETY: the caller vouches for the keys.
        unsafe { self.merge(Scan { search, queries, shares: 1, share_k: self.kept as u32, partial: keys }) }
    }

    /// Merges the partial keys of `job`, whose `search` is replaced.
    ///
    /// # Safety
    ///
    /// As for [`scan`](Self::scan), and the partial keys must be written.
    unsafe fn merge(&self, job: Scan<S>) -> Result<()> {
        let warps = self.queries.rows() * job.ranking_warps() as usize;
        let few = self.output.k <= MOST_RANKED && warps <= RANKED_KEYS * multiprocessors(self.scratch.device);
        if few && self.carried.is_null() {
            // SAFETY: the caller vouches for the keys and the output.
            return unsafe {
                self.scratch.device.launch(self.kernels.rank, Launch::covering(32 * warps), &job)
            };
        }
        let (queries, threads) = (self.queries.rows(), if job.shares * job.share_k > 256 { 256 } else { 64 });
        let heaps = Heaps::new(self.scratch.device, self.kept, queries, threads)?;
        let shape = Launch::new(queries, threads).shared(heaps.heap.shared_bytes());
        // SAFETY: `heaps` is sized for this grid, and the caller vouches for the rest.
        unsafe {
            self.scratch.device.launch(
                self.kernels.merge,
                shape,
                &Scan { search: self.search(&heaps), ..job },
            )
        }
    }
}
