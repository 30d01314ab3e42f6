//! Writing a query's results.

use super::best::Best;
use super::distance::Metric;
use super::key::{NO_KEY, position, score};
use crate::simt::thread::block_share;
use crate::simt::{Atomic, Global};

/// Matrices with a row of `k` for each query. Those that are null are not written.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Output {
    pub ids: Global<i64>,
    pub distances: Global<f32>,
    pub positions: Global<u32>,
    /// Results that a later launch continues from.
    pub keys: Global<u64>,
    /// In a range search, how many keys each query has met below `limit`. Those are not ranked: the first `k`
    /// go to `keys` as they come.
    pub counts: Global<u32>,
    pub limit: u64,
    pub k: u32,
}

impl Output {
    /// Rows of `k` that go nowhere yet.
    pub const fn of(k: u32) -> Self {
        Self {
            ids: Global::NULL,
            distances: Global::NULL,
            positions: Global::NULL,
            keys: Global::NULL,
            counts: Global::NULL,
            limit: NO_KEY,
            k,
        }
    }

    /// Whether this is the output of a range search.
    pub fn gathers(self) -> bool {
        !self.counts.is_null()
    }

    /// The output after that of some queries.
    pub fn skip(self, queries: usize) -> Self {
        fn after<T>(start: Global<T>, count: u64) -> Global<T> {
            if start.is_null() { start } else { start.offset(count) }
        }
        let count = queries as u64 * u64::from(self.k);
        Self {
            ids: after(self.ids, count),
            distances: after(self.distances, count),
            positions: after(self.positions, count),
            keys: after(self.keys, count),
            counts: after(self.counts, queries as u64),
            ..self
        }
    }

    /// Counts a key that is in range, and keeps it if there is room.
    pub fn gather(self, query: u32, key: u64) {
        let rank = self.counts.atomic(query, Atomic::Add, 1);
        if rank < self.k {
            self.keys.store(u64::from(query) * u64::from(self.k) + u64::from(rank), key);
        }
    }

    /// Turns the gathered keys into results. The keys may lie where their ids go.
    pub fn write_gathered(self, query: u32, metric: Metric, id: impl Fn(u32) -> i64) {
        for rank in block_share(self.counts.load(query).min(self.k)) {
            let slot = u64::from(query) * u64::from(self.k) + u64::from(rank);
            let key = self.keys.load(slot);
            self.ids.store(slot, id(position(key)));
            self.distances.store(slot, metric.distance(score(key)));
        }
    }

    /// Writes a settled `best`, and pads it.
    pub fn write(self, query: u32, best: &Best, metric: Metric, id: impl Fn(u32) -> i64) {
        for rank in block_share(self.k) {
            self.write_one(query, rank, best.ranked(rank), metric, &id);
        }
    }

    /// Writes the result of one rank, or padding for `NO_KEY`.
    pub fn write_one(self, query: u32, rank: u32, key: u64, metric: Metric, id: impl Fn(u32) -> i64) {
        let slot = u64::from(query) * u64::from(self.k) + u64::from(rank);
        if !self.ids.is_null() {
            self.ids.store(slot, if key == NO_KEY { -1 } else { id(position(key)) });
        }
        if !self.distances.is_null() {
            self.distances
                .store(slot, metric.distance(if key == NO_KEY { f32::INFINITY } else { score(key) }));
        }
        if !self.positions.is_null() {
            self.positions.store(slot, position(key));
        }
        if !self.keys.is_null() {
            self.keys.store(slot, key);
        }
    }
}
