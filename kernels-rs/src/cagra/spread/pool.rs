//! The keys that a round leaves for the next, and how a block finds the best of them without sorting.

use super::THREADS;
use crate::cagra::beam::FOLLOWED;
use crate::search::group::{RUNNING_SUMS_BYTES, running_sums};
use crate::search::key::NO_KEY;
use crate::simt::thread::{stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared, warp};

const WARPS: u32 = THREADS / warp::LANES;

/// The bins of a histogram: one for each thread.
const BINS: u32 = THREADS;

/// How many keys a thread has in flight.
const DEPTH: usize = 4;

/// Where each part of shared memory starts, in bytes.
const SUMMARIES: u32 = RUNNING_SUMS_BYTES;
const CHOSEN_BIN: u32 = SUMMARIES + 16 * WARPS;
const HISTOGRAM: u32 = CHOSEN_BIN + 16;

/// The start of shared memory that these methods take. It must be zero at first.
pub const POOL_BYTES: u32 = HISTOGRAM + 4 * BINS;

fn part<T>(start: u32) -> Shared<T> {
    Shared::<u8>::base().offset(start).cast()
}

/// The keys of distinct rows, in an order that depends on timing. The whole block calls each method.
#[derive(Clone, Copy)]
pub struct Pool {
    pub keys: Global<u64>,
    pub count: u32,
}

#[derive(Clone, Copy)]
pub struct Summary {
    /// The upper words of the least key and of the greatest.
    ends: [u32; 2],
    pub all_followed: bool,
}

impl Summary {
    /// A key with the score of the greatest.
    pub fn worst(self) -> u64 {
        u64::from(self.ends[1]) << 32
    }
}

impl Pool {
    /// The key in this place, or `NO_KEY`.
    pub fn get(self, place: u32) -> u64 {
        if place < self.count { self.keys.load(place) } else { NO_KEY }
    }

    /// Gives `take` this thread's share of the keys, and some `NO_KEY`s.
    fn visit(self, mut take: impl FnMut(u64)) {
        for first in stepping(thread_idx_x(), self.count, DEPTH as u32 * THREADS) {
            let keys: [u64; DEPTH] = core::array::from_fn(|depth| self.get(first + depth as u32 * THREADS));
            keys.into_iter().for_each(&mut take);
        }
    }

    /// A barrier must come between two calls.
    pub fn summary(self) -> Summary {
        let mut least = [u32::MAX; 3];
        self.visit(|key| {
            let upper = (key >> 32) as u32;
            // One more makes `NO_KEY` the least, where the greatest is sought.
            let values = [upper, !upper.wrapping_add(1), (key & FOLLOWED) as u32];
            least = [0, 1, 2].map(|index| least[index].min(values[index]));
        });
        let ([low, high, followed], of_warps) = (least.map(warp::reduce_min), part::<[u32; 4]>(SUMMARIES));
        if warp::lane_id() == 0 {
            of_warps.store(warp::warp_id(), [low, high, followed, 0]);
        }
        sync_threads();
        let [low, high, followed, _] = of_warps.load(warp::lane_id() % WARPS);
        let [low, high, followed] = [low, high, followed].map(warp::reduce_min);
        Summary { ends: [low, (!high).wrapping_sub(1)], all_followed: followed != 0 }
    }

    /// A limit below which are the best `wanted` keys and at most `spare` more, or `NO_KEY` if there are too few.
    /// Each histogram narrows it down to one bin, and the first is often enough.
    pub fn limit(self, Summary { ends: [low, high], .. }: Summary, mut wanted: u32, spare: u32) -> u64 {
        if self.count < wanted {
            return NO_KEY;
        }
        let (histogram, chosen) = (part::<u32>(HISTOGRAM), part::<[u32; 4]>(CHOSEN_BIN));
        let (mut first, mut span) = (u64::from(low) << 32, u64::from(high - low) << 32 | u64::from(u32::MAX));
        loop {
            let shift = (u64::BITS - span.leading_zeros()).saturating_sub(BINS.ilog2());
            self.visit(|key| {
                if key.wrapping_sub(first) <= span {
                    histogram.atomic(((key - first) >> shift) as u32, Atomic::Add, 1);
                }
            });
            sync_threads();
            let size = histogram.load(thread_idx_x());
            histogram.store(thread_idx_x(), 0);
            let choose = |bin, before| {
                if before < wanted && wanted <= before + size {
                    chosen.store(0u32, [bin, before, size, 0]);
                }
            };
            running_sums(BINS, |_| size, choose);
            let [bin, before, size, _] = chosen.load(0u32);
            let skipped = u64::from(bin) << shift;
            (first, span, wanted) =
                (first + skipped, (span - skipped).min((1 << shift) - 1), wanted - before);
            if size - wanted <= spare {
                return first + span + 1;
            }
        }
    }
}
