//! From a query's entries to its exact results.

use super::{Entry, NEVER, TILE_ROWS, Terms};
use crate::simt::math::sqrt;
use crate::simt::thread::{block_dim_x, block_idx_x, grid_dim_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared};
use crate::tensor::best::Best;
use crate::tensor::distance::Metric;
use crate::tensor::key::{NO_KEY, key, position};
use crate::tensor::search::Search;
use crate::tensor::source::{Comparison, Source};

/// The entries that each thread loads at once.
const LOADS: u32 = 4;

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
    /// Beyond the keys: two counters, and a queue with room for all the entries that a block loads at once.
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        self.search.room.shared_bytes() + 4 * (2 + LOADS * threads)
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

    /// Calls `take` with this thread's share of the block's next entries.
    fn load(self, first: u32, end: u32, take: impl Fn(u32, Entry)) {
        let numbers = [0, 1, 2, 3].map(|index| first + thread_idx_x() + index * block_dim_x());
        let none = Entry { least: NEVER, second: NEVER };
        let entries = numbers.map(|number| if number < end { self.entries.read(number) } else { none });
        for index in 0..LOADS as usize {
            take(numbers[index], entries[index]);
        }
    }
}

/// Measures the best row of each of the k most promising groups. Returns a key: groups up to it were taken.
fn measure_promising<S: Source>(comparison: Comparison<S>, bounds: Bounds, best: &mut Best) -> u64 {
    best.scan(bounds.count, |best, numbers| {
        for first in stepping(numbers.start, numbers.end, LOADS * block_dim_x()) {
            bounds.load(first, numbers.end, |number, entry| best.offer(bounds.least_key(number, entry)));
        }
    });
    let taken = best.limit;
    comparison.measure(0..best.count, |slot| position(best.get(slot)), |slot, key| best.set(slot, key));
    best.replace(best.count);
    taken
}

/// Measures every other row that could be among the best: a group's best row, or all of it if two could.
fn measure_rest<S: Source>(
    comparison: Comparison<S>,
    bounds: Bounds,
    taken: u64,
    counters: Shared<u32>,
    best: &mut Best,
) {
    let (queue, length) = (counters.offset(2u32), LOADS * block_dim_x());
    let group_shift = bounds.group.trailing_zeros();
    for first in stepping(0, bounds.count, length) {
        // Rows queue from the front, and groups from the back.
        bounds.load(first, bounds.count, |number, entry| {
            let (least, start) = (bounds.least_key(number, entry), bounds.group_start(number));
            if bounds.key(entry.second, start) < best.limit {
                queue.store(length - 1 - counters.atomic(1u32, Atomic::Add, 1), start);
            } else if least < best.limit && least >= taken {
                queue.store(counters.atomic(0u32, Atomic::Add, 1), position(least));
            }
        });
        sync_threads();
        let [rows, groups] = counters.cast::<[u32; 2]>().load(0u32);
        sync_threads();
        if rows + groups == 0 {
            continue;
        }
        if thread_idx_x() < 2 {
            counters.store(thread_idx_x(), 0);
        }
        let position = |item: u32| match item.checked_sub(rows) {
            None => queue.load(item),
            Some(item) => {
                queue.load(length - 1 - (item >> group_shift)).saturating_add(item & (bounds.group - 1))
            }
        };
        best.scan(rows + (groups << group_shift), |best, items| {
            comparison.measure(items, position, |_, key| best.offer(key));
        });
    }
}

fn finish_query<S: Source>(job: &Finish<S>, query: u32) {
    let Finish { search, group, .. } = job;
    let counters = Shared::<u8>::base().offset(search.room.shared_bytes()).cast::<u32>();
    if thread_idx_x() < 2 {
        counters.store(thread_idx_x(), 0);
    }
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

    let mut best = Best::new(search.room);
    let mut untaken = 0;
    if search.carried.is_null() {
        untaken = measure_promising(comparison, bounds, &mut best).saturating_add(1);
    } else {
        search.offer_keys(&mut best, query, Global::NULL, 0);
    }
    measure_rest(comparison, bounds, untaken, counters, &mut best);
    search.write(query, &best);
}

/// Blocks share out the queries.
pub fn finish<S: Source>(job: &Finish<S>) {
    let count = if job.chosen.is_null() { job.queries } else { job.chosen.read(0u32) };
    for number in stepping(block_idx_x(), count, grid_dim_x()) {
        finish_query(job, if job.chosen.is_null() { number } else { job.chosen.read(1 + number) });
        sync_threads();
    }
}
