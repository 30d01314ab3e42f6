//! From a query's entries to its exact results.

use core::ops::Range;

use super::{Entry, NEVER, TILE_ROWS, Terms};
use crate::simt::math::{opaque, sqrt};
use crate::simt::thread::{block_dim_x, block_idx_x, grid_dim_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared};
use crate::tensor::best::Best;
use crate::tensor::distance::Metric;
use crate::tensor::key::{NO_KEY, NOWHERE, key, position, score};
use crate::tensor::search::Search;
use crate::tensor::source::{Comparison, Source};

/// The entries that each thread loads at once.
const LOADS: u32 = 8;

/// The bins of each thread, when a small k is selected.
const BINS: usize = 4;

/// How many more groups than k are measured whole under one limit.
const FEW_GROUPS: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Finish<S> {
    pub search: Search<S>,
    pub query_terms: Global<Terms>,
    pub entries: Global<Entry>,
    /// Where each query's entries start, in tiles; null if all have as many.
    pub first_tiles: Global<u32>,
    pub group: u32,
    pub queries: u32,
    /// Null, or a count followed by the only queries to answer.
    pub chosen: Global<u32>,
}

impl<S> Finish<S> {
    /// Beyond the keys: each queue has room for all the entries that a block loads at once.
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        self.search.room.shared_bytes() + 4 * (4 + (BINS as u32 + 2 * LOADS) * threads)
    }
}

/// One query's entries.
#[derive(Clone, Copy)]
struct Bounds {
    entries: Global<Entry>,
    count: u32,
    group: u32,
    first_position: u32,
    bias: f32,
    metric: Metric,
}

impl Bounds {
    fn key(self, bound: f32, position: u32) -> u64 {
        // Numbering a row turns a bound of zero into a subnormal, and no slack covers that.
        let bound = if bound.abs() < f32::MIN_POSITIVE { 0.0 } else { bound };
        // A bound is raised to the least score there is, so that ties at zero are settled by position.
        let score = match self.metric {
            Metric::InnerProduct => bound + self.bias,
            Metric::Euclidean => sqrt((bound + self.bias).max(0.0)),
            _ => (bound + self.bias).max(0.0),
        };
        if bound < 0.5 * NEVER { key(score, position) } else { NO_KEY }
    }

    fn group_start(self, number: u32) -> u32 {
        self.first_position.saturating_add(number * self.group)
    }

    /// A lower bound on the key of an entry's most promising row.
    fn least_key(self, number: u32, entry: Entry) -> u64 {
        self.key(
            entry.least,
            self.group_start(number).saturating_add(entry.least.to_bits() & (self.group - 1)),
        )
    }

    /// A quick test: no bound above this has a key below `limit`. It is NaN where there is no limit.
    fn ceiling(self, limit: u64) -> f32 {
        let score = score(limit);
        let sum = if self.metric == Metric::Euclidean { score * score } else { score };
        sum - self.bias + (sum.abs() + self.bias.abs()) / (1 << 20) as f32 + f32::MIN_POSITIVE
    }

    /// Calls `take` with this thread's share of the entries, and the turn of each among its loads.
    fn sweep(self, numbers: Range<u32>, mut take: impl FnMut(usize, u32, Entry)) {
        for first in stepping(numbers.start + thread_idx_x(), numbers.end, LOADS * block_dim_x()) {
            let number = |turn: usize| first + turn as u32 * block_dim_x();
            let entries = [0, 1, 2, 3, 4, 5, 6, 7].map(|turn| match number(turn) < numbers.end {
                true => self.entries.read(number(turn)),
                false => Entry { least: NEVER, second: NEVER },
            });
            let mut take = |turn: usize| take(turn, number(turn), entries[turn]);
            crate::unrolled!(take: 0 1 2 3 4 5 6 7);
        }
    }
}

/// What a block keeps in shared memory beyond its keys.
#[derive(Clone, Copy)]
struct Notes(Shared<u32>);

impl Notes {
    /// The lengths of the queues.
    fn counters(self) -> Shared<u32> {
        self.0
    }

    /// The best row of each group below this key has been measured.
    fn untaken(self) -> Shared<u64> {
        self.0.offset(2u32).cast()
    }

    /// So has that of these groups, one for each of this thread's bins.
    fn taken(self) -> Shared<[u32; BINS]> {
        self.0.cast().offset(1 + thread_idx_x())
    }

    /// Two queues of groups: of those whose best row is to be measured, and of those to be measured whole.
    fn queues(self) -> Shared<u32> {
        self.0.offset(4 + BINS as u32 * block_dim_x())
    }

    fn clear(self) {
        self.taken().store(0u32, [NOWHERE; BINS]);
        if thread_idx_x() == 0 {
            self.0.cast().store(0u32, [0u32; 4]);
        }
    }

    fn is_taken(self, number: u32, least: u64) -> bool {
        let [a, b, c, d] = self.taken().load(0u32);
        (least < self.untaken().load(0u32)) | (a == number) | (b == number) | (c == number) | (d == number)
    }
}

/// Keeps the keys of the k most promising groups. Returns a key that they are all below, and no others.
fn select_exactly(bounds: Bounds, best: &mut Best) -> u64 {
    best.scan(bounds.count, |best, numbers| {
        for number in stepping(numbers.start + thread_idx_x(), numbers.end, block_dim_x()) {
            best.offer(bounds.least_key(number, bounds.entries.read(number)));
        }
    });
    best.limit.saturating_add(1)
}

/// Nearly the same for a small k, with one sort: the groups are dealt into bins, and only each bin's best competes.
fn select_by_bins(bounds: Bounds, k: u32, best: &mut Best) -> [u32; BINS] {
    let mut leaders = [(NEVER, 0); BINS];
    let lead = |leader: &mut (f32, u32), other: (f32, u32)| {
        if other.0 < leader.0 {
            *leader = other;
        }
    };
    bounds
        .sweep(0..bounds.count, |turn, number, entry| lead(&mut leaders[turn % BINS], (entry.least, number)));
    let merges = 3 * k <= block_dim_x();
    if merges {
        for bin in 1..BINS {
            let other = core::mem::replace(&mut leaders[bin], (NEVER, 0));
            lead(&mut leaders[0], other);
        }
    }
    let keys = leaders.map(|(least, number)| bounds.least_key(number, Entry { least, second: least }));
    let bins = if merges { 1 } else { BINS as u32 };
    // Or else these addresses are worked out once for all the block's queries, and spill.
    let own = opaque(f32::from_bits(thread_idx_x())).to_bits();
    for bin in 0..BINS as u32 {
        if bin < bins {
            best.set(bin * block_dim_x() + own, keys[bin as usize]);
        }
    }
    best.replace(bins * block_dim_x());
    let is_kept = |bin: usize| keys[bin] != NO_KEY && keys[bin] <= best.limit;
    [0, 1, 2, 3].map(|bin| if is_kept(bin) { leaders[bin].1 } else { NOWHERE })
}

/// Measures the best row of k promising groups, which brings a limit.
fn measure_promising<S: Source>(
    comparison: Comparison<S>,
    bounds: Bounds,
    k: u32,
    notes: Notes,
    best: &mut Best,
) {
    if k <= BINS as u32 / 2 * block_dim_x() {
        notes.taken().store(0u32, select_by_bins(bounds, k, best));
    } else {
        let untaken = select_exactly(bounds, best);
        if thread_idx_x() == 0 {
            notes.untaken().store(0u32, untaken);
        }
    }
    comparison.measure(0..best.count, |slot| position(best.get(slot)), |slot, key| best.set(slot, key));
    best.replace(best.count);
}

/// Measures every other row that could be among the best: a group's best row, or all of it if two could.
fn measure_rest<S: Source>(
    search: &Search<S>,
    comparison: Comparison<S>,
    bounds: Bounds,
    notes: Notes,
    best: &mut Best,
) {
    let (counters, queue, length) = (notes.counters(), notes.queues(), LOADS * block_dim_x());
    let group_shift = bounds.group.trailing_zeros();
    // One run nearly always does. Many open groups mean a loose limit, which a shorter run tightens.
    let (mut first, mut run) = (0, bounds.count);
    while first < bounds.count {
        let (end, ceiling) = (bounds.count.min(first.saturating_add(run)), bounds.ceiling(best.limit));
        bounds.sweep(first..end, |_, number, entry| {
            if entry.least.min(entry.second) > ceiling {
                return;
            }
            let least = bounds.least_key(number, entry);
            let is_crowded = bounds.key(entry.second, bounds.group_start(number)) < best.limit;
            if is_crowded || least < best.limit && !notes.is_taken(number, least) {
                let slot = counters.atomic(u32::from(is_crowded), Atomic::Add, 1);
                if slot < length {
                    queue.store(slot + if is_crowded { length } else { 0 }, number);
                }
            }
        });
        sync_threads();
        let [rows, groups] = counters.cast::<[u32; 2]>().load(0u32);
        sync_threads();
        if thread_idx_x() < 2 {
            counters.store(thread_idx_x(), 0);
        }
        if run > block_dim_x() && (rows > length || groups > length.min(search.room.k + FEW_GROUPS)) {
            run = ((end - first) / 8).next_multiple_of(block_dim_x()).max(block_dim_x());
        } else {
            (first, run) = (end, run.saturating_mul(4));
            best.scan(rows + (groups << group_shift), |best, items| {
                // The limit may have fallen since an item was queued.
                let position = |item: u32| {
                    let in_groups = item.checked_sub(rows);
                    let number = queue.load(in_groups.map_or(item, |item| length + (item >> group_shift)));
                    let (entry, start) = (bounds.entries.read(number), bounds.group_start(number));
                    let row = in_groups.unwrap_or(entry.least.to_bits()) & (bounds.group - 1);
                    let is_open = bounds.key(entry.least.min(entry.second), start) < best.limit;
                    if is_open { start.saturating_add(row) } else { NOWHERE }
                };
                comparison.measure(items, position, |_, key| best.offer(key));
                search.end_run(comparison.number, best);
            });
        }
        sync_threads();
    }
}

fn finish_query<S: Source>(job: &Finish<S>, query: u32) {
    let Finish { search, group, .. } = job;
    let notes = Notes(Shared::<u8>::base().offset(search.room.shared_bytes()).cast());
    notes.clear();
    let (comparison, positions) = (search.comparison(query), search.source.positions(query));
    let tiles = (positions.end - positions.start).div_ceil(TILE_ROWS);
    let first_tile = if job.first_tiles.is_null() { query * tiles } else { job.first_tiles.read(query) };
    let (per_tile, bias) = (TILE_ROWS >> group.trailing_zeros(), job.query_terms.read(query).bias);
    let bounds = Bounds {
        entries: job.entries.offset(u64::from(first_tile) * u64::from(per_tile)),
        count: if bias < 0.5 * NEVER { tiles * per_tile } else { 0 },
        group: *group,
        first_position: positions.start,
        bias,
        metric: search.metric,
    };

    let mut best = search.best();
    if !search.carried.is_null() {
        search.offer_keys(&mut best, query, Global::NULL, 0);
    } else if !search.output.gathers() {
        measure_promising(comparison, bounds, search.room.k, notes, &mut best);
    }
    measure_rest(search, comparison, bounds, notes, &mut best);
    search.write(query, &best);
}

/// Blocks share out the queries.
pub fn finish<S: Source>(job: &Finish<S>) {
    // Read anew for each query, which spares a register.
    let count = || if job.chosen.is_null() { job.queries } else { job.chosen.load(0u32) };
    for number in stepping(block_idx_x(), job.queries, grid_dim_x()).take_while(|&number| number < count()) {
        finish_query(job, if job.chosen.is_null() { number } else { job.chosen.read(1 + number) });
        sync_threads();
    }
}
