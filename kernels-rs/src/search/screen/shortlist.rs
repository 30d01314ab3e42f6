//! Chooses about k promising groups without a sort. Measuring their best rows brings a tight limit.
//!
//! The groups are dealt into bins, and only each bin's best competes. A bisection then finds the bound that
//! k of those are within. A poor choice costs time, never a result.

use super::NEVER;
use super::entries::{Entries, LOADS};
use crate::search::best::Best;
use crate::search::key::{NO_KEY, position};
use crate::simt::math::ordered_bits;
use crate::simt::thread::{block_dim_x, block_share, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Shared, warp};

/// Zeroed words of shared memory: two counts that take turns, the extremes, and the list's length.
pub const WORDS: u32 = 5;

/// Lies at the far end of a block's room for keys, where no more than half a room of offers reach it.
#[derive(Clone, Copy)]
pub struct Shortlist<'a> {
    pub best: &'a Best,
}

impl Shortlist<'_> {
    /// The number of a chosen group.
    pub fn group(self, item: u32) -> u32 {
        position(self.get(item))
    }

    fn get(self, bin: u32) -> u64 {
        self.best.get(self.best.capacity() - 1 - bin)
    }

    fn set(self, bin: u32, key: u64) {
        self.best.set(self.best.capacity() - 1 - bin, key);
    }

    /// Gives each bin the score and number of its best group. Returns the least and greatest of this thread's scores.
    fn fill_bins(self, entries: Entries, bins: u32) -> (u32, u32) {
        let (at_once, mut lowest, mut highest) = (LOADS * block_dim_x(), u32::MAX, 0);
        let lead = |leader: &mut (f32, u32), other: (f32, u32)| {
            if other.0 < leader.0 {
                *leader = other;
            }
        };
        for first_bin in stepping(thread_idx_x(), bins, at_once) {
            let mut leaders = [(NEVER, 0); LOADS as usize];
            for first in stepping(first_bin, entries.count, bins.max(at_once)) {
                let loaded = entries.load_from(first, entries.count);
                for turn in 0..LOADS {
                    let other = (loaded[turn as usize].least, Entries::number(first, turn));
                    lead(&mut leaders[turn as usize], other);
                }
            }
            let mut fold = |half: usize| {
                if bins <= half as u32 * block_dim_x() {
                    for turn in 0..half {
                        let other = leaders[half + turn];
                        lead(&mut leaders[turn], other);
                    }
                }
            };
            crate::unrolled!(fold: 4 2 1);
            for turn in 0..LOADS {
                let ((least, number), bin) = (leaders[turn as usize], Entries::number(first_bin, turn));
                if bin < bins {
                    let (score, holds_row) = (ordered_bits(least + entries.bias), least < 0.5 * NEVER);
                    self.set(
                        bin,
                        if holds_row { u64::from(score) << 32 | u64::from(number) } else { NO_KEY },
                    );
                    if holds_row {
                        (lowest, highest) = (lowest.min(score), highest.max(score));
                    }
                }
            }
        }
        (lowest, highest)
    }

    /// Chooses again, as many groups as there is room for beside the keys that are kept.
    pub fn widen(self, entries: Entries, words: Shared<u32>) -> u32 {
        if thread_idx_x() < WORDS {
            words.store(thread_idx_x(), 0);
        }
        sync_threads();
        self.choose(entries, self.best.capacity() / 4, self.best.capacity() / 2, words)
    }

    /// Returns how many groups are chosen, and overwrites up to `room` keys. The whole block calls, with [`WORDS`] in `words`.
    pub fn choose(self, entries: Entries, k: u32, room: u32, words: Shared<u32>) -> u32 {
        let capacity = self.best.capacity();
        let bins = k.saturating_mul(6).min(entries.count).min(room).max(block_dim_x()).next_power_of_two();
        let (lowest, highest) = self.fill_bins(entries, bins);
        let extremes = [!warp::reduce_min(lowest), !warp::reduce_min(!highest)];
        if warp::lane_id() < 2 {
            words.atomic(
                2 + warp::lane_id(),
                Atomic::Max,
                if warp::lane_id() == 0 { extremes[0] } else { extremes[1] },
            );
        }
        sync_threads();

        // A long list may as well take the rows that share a bin, which must be measured in any case.
        let enough = (k + k / 64 * 8).min(capacity / 2);
        let (mut low, mut high) = (!words.load(2u32), words.load(3u32));
        let (mut turn, mut totals) = (0u32, [0, 0]);
        while low < high && entries.count > enough {
            let middle = low + (high - low) / 2;
            let within = |bin| warp::ballot((self.get(bin) >> 32) as u32 <= middle).count_ones();
            let own: u32 = block_share(bins).map(within).sum();
            if warp::lane_id() == 0 {
                words.atomic(turn, Atomic::Add, own);
            }
            sync_threads();
            let total = words.load(turn);
            let count = total.wrapping_sub(totals[0]);
            (turn, totals) = (1 - turn, [totals[1], total]);
            (low, high) = match count {
                _ if count < k => (middle + 1, high),
                _ if count > enough => (low, middle),
                _ => (middle, middle),
            };
        }

        for bin in block_share(bins) {
            let key = self.get(bin);
            sync_threads();
            if key != NO_KEY && (key >> 32) as u32 <= high {
                self.set(words.atomic(4u32, Atomic::Add, 1), key);
            }
        }
        sync_threads();
        words.load(4u32).min(enough)
    }
}
