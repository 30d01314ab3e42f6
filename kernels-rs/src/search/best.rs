//! The k least keys among those that a block's threads offer.
//!
//! Keys under the current limit are appended to a buffer, in any order. Now and then the buffer is sorted and
//! cut to k distinct keys, which lowers the limit. The outcome does not depend on the order of the offers.

use core::ops::Range;

use super::key::NO_KEY;
use crate::simt::thread::{block_dim_x, block_idx_x, block_share, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared, warp};

/// The counter in front of the keys in shared memory.
const HEADER_BYTES: u32 = 16;

/// Where each block keeps its keys.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Heap {
    /// `capacity` keys for each block, or null to keep them in shared memory.
    pub spill: Global<u64>,
    /// A power of two, at least twice `k`. `finish` wants four times.
    pub capacity: u32,
    /// How many keys are kept; not zero.
    pub k: u32,
}

impl Heap {
    /// The bytes taken at the start of shared memory.
    pub fn shared_bytes(self) -> u32 {
        HEADER_BYTES + if self.spill.is_null() { 8 * self.capacity } else { 0 }
    }
}

/// Every thread of the block holds the same copy. All methods but `offer`, `get` and `set` need them all.
pub struct Best {
    spill: Global<u64>,
    capacity: u32,
    k: u32,
    /// The keys in the buffer at the last barrier.
    pub count: u32,
    /// How many of those, from the first, are sorted and distinct. With all, the buffer is *settled*.
    sorted: u32,
    /// Only keys below this can be among the best.
    pub limit: u64,
}

impl Best {
    pub fn new(heap: Heap) -> Self {
        let Heap { spill, capacity, k } = heap;
        let skipped = if spill.is_null() { 0 } else { u64::from(block_idx_x()) * u64::from(capacity) };
        Self::restart(0);
        Self { spill: spill.offset(skipped), capacity, k, count: 0, sorted: 0, limit: NO_KEY }
    }

    fn counter() -> Shared<u32> {
        Shared::base()
    }

    fn restart(count: u32) {
        if thread_idx_x() == 0 {
            Self::counter().store(0u32, count);
        }
        sync_threads();
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn get(&self, slot: u32) -> u64 {
        match self.spill.is_null() {
            true => Shared::base().load(slot + HEADER_BYTES / 8),
            false => self.spill.load(slot),
        }
    }

    pub fn set(&self, slot: u32, key: u64) {
        match self.spill.is_null() {
            true => Shared::base().store(slot + HEADER_BYTES / 8, key),
            false => self.spill.store(slot, key),
        }
    }

    /// The result of this rank, once settled.
    pub fn ranked(&self, rank: u32) -> u64 {
        if rank < self.count { self.get(rank) } else { NO_KEY }
    }

    /// To be called within [`scan`](Self::scan), at most once for each item.
    pub fn offer(&self, key: u64) {
        if key < self.limit {
            self.set(Self::counter().atomic(0u32, Atomic::Add, 1), key);
        }
    }

    /// Has `visit` offer the keys of items `0..items`, in runs that cannot overflow the buffer. Ends settled.
    pub fn scan(&mut self, items: u32, mut visit: impl FnMut(&Self, Range<u32>)) {
        // Sorting this many is about as cheap as sorting fewer, and brings a limit.
        let worth_sorting = (2 * self.k).max(block_dim_x()).next_power_of_two().min(self.capacity);
        let mut done = 0;
        while done < items || self.sorted < self.count {
            let room = if self.limit == NO_KEY { worth_sorting } else { self.capacity } - self.count;
            // A run that is long beside those before it would let too many keys in under their limit.
            let end = done + room.min(items - done).min(done.saturating_mul(4).max(worth_sorting));
            if done < end {
                visit(self, done..end);
                sync_threads();
                let count = Self::counter().load(0u32);
                sync_threads();
                (self.count, done) = (count, end);
            }
            if self.sorted < self.count
                && (done == items || 4 * u64::from(self.count) > 3 * u64::from(worth_sorting))
            {
                self.settle();
            }
        }
    }

    /// Hands each key that was offered to one thread's `take`, and forgets it. To be called within [`scan`](Self::scan).
    pub fn drain(&self, take: impl Fn(u64)) {
        sync_threads();
        for slot in block_share(Self::counter().load(0u32)) {
            take(self.get(slot));
        }
        sync_threads();
        Self::restart(0);
    }

    /// Starts from the `k` keys that were written from another, padding included. Nothing has been offered yet.
    pub fn resume(&mut self, keys: Global<u64>) {
        for rank in block_share(self.k) {
            let key = keys.load(rank);
            self.set(rank, key);
            if key != NO_KEY {
                Self::counter().atomic(0u32, Atomic::Max, rank + 1);
            }
        }
        self.adopt_sorted();
    }

    fn settle(&mut self) {
        self.sort();
        if warp::warp_id() == 0 {
            let distinct = self.drop_repeats();
            if thread_idx_x() == 0 {
                Self::counter().store(0u32, distinct);
            }
        }
        self.adopt_sorted();
    }

    /// Takes the buffer as it is: at most k distinct keys, in order.
    fn adopt_sorted(&mut self) {
        sync_threads();
        self.count = Self::counter().load(0u32);
        self.limit = if self.count == self.k { self.get(self.k - 1) } else { NO_KEY };
        self.sorted = self.count;
        sync_threads();
    }

    /// A bitonic sort in which every exchange puts the lesser key first, so that absent keys need no slots.
    fn sort(&self) {
        if self.count <= block_dim_x().min(RANKED_SORT) {
            return self.sort_by_rank();
        }
        let pairs = self.count.next_power_of_two() / 2;
        let mut half = 1;
        while half <= pairs {
            let (mut gap, mut partner) = (half, 2 * half - 1);
            while gap > 0 {
                // Runs that were sorted before need no exchange, and nor do pairs past the last key.
                let (first, end) = ((self.sorted / 2) & !(half - 1), pairs.min(self.count / 2 + gap));
                for pair in stepping(first + thread_idx_x(), end, block_dim_x()) {
                    let low = (pair & !(gap - 1)) + pair;
                    let high = low ^ partner;
                    if high < self.count {
                        let (first, second) = (self.get(low), self.get(high));
                        if second < first {
                            self.set(low, second);
                            self.set(high, first);
                        }
                    }
                }
                sync_threads();
                gap /= 2;
                partner = gap;
            }
            half *= 2;
        }
    }

    /// Each thread counts the keys before its own: more comparisons than merging, but only two barriers.
    fn sort_by_rank(&self) {
        let slot = thread_idx_x();
        let (mut own, mut rank) = (NO_KEY, 0);
        if slot < self.count {
            own = self.get(slot);
            for other in 0..self.count {
                let key = self.get(other);
                rank += u32::from(key < own || key == own && other < slot);
            }
        }
        sync_threads();
        if slot < self.count {
            self.set(rank, own);
        }
        sync_threads();
    }

    /// One warp moves the first k distinct sorted keys to the front, and returns how many there are.
    fn drop_repeats(&self) -> u32 {
        let (mut read, mut kept, mut last) = (0, 0, NO_KEY);
        while read < self.count && kept < self.k {
            let key = self.ranked(read + warp::lane_id());
            let before = warp::shuffle(key, warp::lane_id().wrapping_sub(1));
            let fresh = key != NO_KEY && key != if warp::lane_id() == 0 { last } else { before };
            let fresh_lanes = warp::ballot(fresh);
            warp::sync_warp();
            if fresh {
                self.set(kept + warp::count_below(fresh_lanes), key);
            }
            last = warp::shuffle(key, warp::LANES - 1);
            kept += fresh_lanes.count_ones();
            read += warp::LANES;
        }
        kept.min(self.k)
    }
}

/// The most keys that are sorted by counting.
const RANKED_SORT: u32 = 64;
