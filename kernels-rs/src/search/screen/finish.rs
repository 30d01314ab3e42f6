//! From a query's entries to its exact results.
//!
//! One loop measures the `Shortlist`, and then every other row that could be among the best. The driver takes
//! a long time to compile each copy of the distances and the sort, so there is only one.

use super::entries::{Entries, LOADS};
use super::shortlist::{self, Shortlist};
use super::{Entry, NEVER, TILE_ROWS, Terms};
use crate::search::best::Best;
use crate::search::job::Search;
use crate::search::key::NOWHERE;
use crate::search::source::{Slice, Source};
use crate::simt::thread::{block_dim_x, block_idx_x, grid_dim_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared};

/// The lengths of the two queues, and the shortlist's words.
const HEADER_WORDS: u32 = 2 + shortlist::WORDS;

/// How many more groups than k are measured whole under one limit.
const FEW_GROUPS: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Finish<S> {
    pub search: Search<S>,
    pub query_terms: Global<Terms>,
    /// They are used up.
    pub entries: Global<Entry>,
    /// Where each query's entries start, in tiles; null if all have as many.
    pub first_tiles: Global<u32>,
    pub group: u32,
    pub queries: u32,
    /// Null, or a count followed by the only queries to answer.
    pub chosen: Global<u32>,
}

impl<S: Source> Finish<S> {
    /// Beyond the keys: each queue has room for all the entries that a block loads at once.
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        self.search.heap.shared_bytes() + 4 * (HEADER_WORDS + 2 * LOADS * threads)
    }

    fn entries_of(&self, query: u32, of_bits: bool) -> Entries {
        let positions = self.search.source.positions(query);
        let tiles = (positions.end - positions.start).div_ceil(TILE_ROWS);
        let first_tile =
            if self.first_tiles.is_null() { query * tiles } else { self.first_tiles.read(query) };
        let (per_tile, bias) = (TILE_ROWS >> self.group.trailing_zeros(), self.query_terms.read(query).bias);
        Entries {
            entries: self.entries.offset(u64::from(first_tile) * u64::from(per_tile)),
            count: if bias < 0.5 * NEVER { tiles * per_tile } else { 0 },
            group: self.group,
            first_position: positions.start,
            deal: self.search.source.deal(),
            bias,
            metric: self.search.metric,
            of_bits,
        }
    }
}

/// Stands for the rows that were measured for a query whose results are not to be used.
pub const GAVE_UP: u32 = u32::MAX;

/// A finish after coarse bounds, which gives a query up if they leave too many rows in doubt.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attempt {
    pub finish: Finish<Slice>,
    /// The most rows to measure for a query.
    pub patience: u32,
    /// Gets how many those were for each, or [`GAVE_UP`]. Chunks after the first add to it.
    pub measured: Global<u32>,
}

/// Two queues of groups in shared memory: those whose best row is to be measured, and those to be measured whole.
struct Queues {
    header: Shared<u32>,
    /// The entries before this have been looked at.
    first: u32,
    /// How many to look at next.
    run: u32,
}

impl Queues {
    fn room() -> u32 {
        LOADS * block_dim_x()
    }

    fn slot(&self, whole: bool, place: u32) -> Shared<u32> {
        self.header.offset(HEADER_WORDS + place + if whole { Self::room() } else { 0 })
    }

    /// Queues the groups up to `end` that could hold a key below `limit`, and counts those that find no room too.
    fn fill(&self, entries: Entries, end: u32, limit: u64) -> [u32; 2] {
        let ceiling = entries.ceiling(limit).min(0.5 * NEVER);
        for first in stepping(self.first + thread_idx_x(), end, Self::room()) {
            let (loaded, mut turns) = (entries.load_from(first, end), 0u32);
            // Without this branch, and its other form of the same test, ptxas keeps only two loads in flight.
            if loaded.into_iter().fold(NEVER, |least, entry| least.min(entry.least).min(entry.second))
                > ceiling
            {
                continue;
            }
            for turn in 0..LOADS as usize {
                let Entry { least, second } = loaded[turn];
                turns |= u32::from((least <= ceiling) | (second <= ceiling)) << turn;
            }
            while turns != 0 {
                let number = Entries::number(first, turns.trailing_zeros());
                turns &= turns - 1;
                let (entry, start) = (entries.entries.load(number), entries.position(number, 0));
                let promising = entries.position(number, entry.least.to_bits());
                let whole = entries.key(entry.second, start) < limit;
                if whole || entries.key(entry.least, promising) < limit {
                    let place = self.header.atomic(u32::from(whole), Atomic::Add, 1);
                    if place < Self::room() {
                        self.slot(whole, place).store(0u32, number);
                    }
                }
            }
        }
        sync_threads();
        let counts = self.header.cast::<[u32; 2]>().load(0u32);
        sync_threads();
        if thread_idx_x() < 2 {
            self.header.store(thread_idx_x(), 0);
        }
        sync_threads();
        counts
    }

    /// Queues the next run of entries, and returns the queues' lengths; or nothing if it has over `most` rows in doubt.
    ///
    /// One run nearly always does. Many open groups mean a loose limit, which a shorter run tightens.
    fn next_run(&mut self, entries: Entries, k: u32, limit: u64, most: Option<u32>) -> Option<[u32; 2]> {
        loop {
            let end = entries.count.min(self.first.saturating_add(self.run));
            let [rows, groups] = self.fill(entries, end, limit);
            if most.is_some_and(|most| rows + groups * entries.group > most) {
                return None;
            }
            if self.run <= block_dim_x() || rows <= Self::room() && groups <= Self::room().min(k + FEW_GROUPS)
            {
                (self.first, self.run) = (end, self.run.saturating_mul(4));
                return Some([rows, groups]);
            }
            self.run = ((end - self.first) / 8).next_multiple_of(block_dim_x()).max(block_dim_x());
        }
    }
}

/// Returns what is left of the `patience`, or nothing if that did not last.
fn finish_query<S: Source, const BITS: bool>(
    job: &Finish<S>,
    query: u32,
    mut patience: Option<u32>,
) -> Option<u32> {
    let (search, k, group_shift) = (&job.search, job.search.heap.k, job.group.trailing_zeros());
    let header = Shared::<u8>::base().offset(search.heap.shared_bytes()).cast::<u32>();
    if thread_idx_x() < HEADER_WORDS {
        header.store(thread_idx_x(), 0);
    }
    let (comparison, entries, mut best) =
        (search.comparison_of::<BITS>(query), job.entries_of(query, BITS), search.best());
    let mut shortlisted = 0;
    // The limit from other chunks may be loose, and must not be what ends an attempt.
    if !search.output.gathers() && (search.carried.is_null() || patience.is_some()) {
        shortlisted = Shortlist { best: &best }.choose(entries, k, best.capacity(), header.offset(2u32));
    }
    if !search.carried.is_null() {
        best.resume(search.carried_keys(query));
    }

    let mut queues = Queues { header, first: 0, run: entries.count };
    let mut may_widen = patience.is_some() && !search.output.gathers();
    while queues.first < entries.count {
        let most = if may_widen { patience.min(Some(best.capacity())) } else { patience };
        let queued = if shortlisted > 0 {
            Some([shortlisted, 0])
        } else {
            queues.next_run(entries, k, best.limit, most)
        };
        let [rows, groups] = match queued {
            Some(lengths) => lengths,
            // A few rows with very coarse bounds may have taken the shortlist's places, and left the limit loose.
            None if may_widen => {
                (shortlisted, may_widen) =
                    (Shortlist { best: &best }.widen(entries, header.offset(2u32)), false);
                continue;
            }
            None => {
                patience = None;
                break;
            }
        };
        let count = rows + (groups << group_shift);
        patience = patience.map(|patience| patience.saturating_sub(count));
        let position = |best: &Best, item: u32| {
            let in_groups = item.checked_sub(rows);
            let number = match in_groups {
                _ if shortlisted > 0 => Shortlist { best }.group(item),
                None => queues.slot(false, item).load(0u32),
                Some(item) => queues.slot(true, item >> group_shift).load(0u32),
            };
            let (entry, start) = (entries.entries.load(number), entries.position(number, 0));
            let member = in_groups.unwrap_or(entry.least.to_bits());
            if shortlisted > 0 {
                entries.strike_least(number, member);
            }
            // The limit may have fallen since an item was queued.
            let is_open = entries.key(entry.least.min(entry.second), start) < best.limit;
            if is_open && !entries.is_struck(entry, member) {
                entries.position(number, member)
            } else {
                NOWHERE
            }
        };
        best.scan(count, |best, items| {
            comparison.measure(items, |item| position(best, item), |_, key| best.offer(key));
            search.end_run(query, best);
        });
        shortlisted = 0;
    }
    search.write(query, &best);
    patience
}

/// Blocks share out the queries.
pub fn finish<S: Source, const BITS: bool>(job: &Finish<S>) {
    // Read anew for each query, which spares a register.
    let count = || if job.chosen.is_null() { job.queries } else { job.chosen.load(0u32) };
    for number in stepping(block_idx_x(), job.queries, grid_dim_x()).take_while(|&number| number < count()) {
        let query = if job.chosen.is_null() { number } else { job.chosen.read(1 + number) };
        finish_query::<S, BITS>(job, query, None);
        sync_threads();
    }
}

/// Blocks share out all of the queries.
pub fn attempt(job: &Attempt) {
    for query in stepping(block_idx_x(), job.finish.queries, grid_dim_x()) {
        let left = finish_query::<_, false>(&job.finish, query, Some(job.patience));
        if thread_idx_x() == 0 {
            let before = if job.finish.search.source.first == 0 { 0 } else { job.measured.load(query) };
            job.measured
                .store(query, left.map_or(GAVE_UP, |left| before.saturating_add(job.patience - left)));
        }
        sync_threads();
    }
}
