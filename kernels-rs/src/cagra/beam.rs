//! The state of one walk in shared memory: the best rows so far, and the rows of the current step.
//!
//! A step *proposes* rows, measures those that are fresh, *offers* their keys and *merges* them in. The table of
//! rows already seen may forget one, but that only costs time: measured again, the row is in the beam or
//! beyond its limit. So the beam does not depend on the table, the number of threads or their order.

use super::list::List;
use super::partition_point;
use super::scorer::Scorer;
use crate::search::key::{NO_KEY, NOWHERE};
use crate::simt::math::{from_ordered_bits, ordered_bits};
use crate::simt::thread::{block_share, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Shared, warp};

/// The most rows whose links one step follows.
pub const MOST_PARENTS: u32 = 32;

/// The counters and the parents.
const HEADER_BYTES: u32 = 16 + 4 * MOST_PARENTS;

/// The last bit of a key, set once the row's links have been followed.
pub const FOLLOWED: u64 = 1;

/// A score, less its last bit, above a row. NaN has no key.
#[inline]
pub fn beam_key(score: f32, row: u32) -> u64 {
    if score.is_nan() { NO_KEY } else { u64::from(ordered_bits(score) >> 1) << 33 | u64::from(row) << 1 }
}

#[inline]
pub fn row_of(key: u64) -> u32 {
    (key >> 1) as u32
}

#[inline]
pub fn score_of(key: u64) -> f32 {
    from_ordered_bits((key >> 33 << 1) as u32)
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    /// How many rows the beam holds.
    pub width: u32,
    /// How many rows' links a step follows.
    pub parents: u32,
    /// The most rows that a step proposes.
    pub proposals: u32,
    /// The table has `1 << table_bits` slots. A row's higher bits must be below 65,535.
    pub table_bits: u32,
}

impl Shape {
    /// The shared memory of a beam, a multiple of 16.
    pub fn bytes(self) -> u32 {
        (HEADER_BYTES + (4 << self.table_bits) + 16 * self.width + 20 * self.proposals).next_multiple_of(16)
    }
}

/// Every thread of the block holds the same copy. The methods that take `&mut self` need them all.
pub struct Beam {
    shape: Shape,
    table: Shared<u32>,
    /// `count` keys in order, in one of two rooms.
    keys: Shared<u64>,
    count: u32,
    /// Once these are measured, their room holds the places of the admitted keys.
    fresh: List<u32>,
    /// Once these are admitted or not, their room holds those places in order.
    offered: List<u64>,
    admitted: List<u64>,
}

impl Beam {
    pub fn new(shape: Shape) -> Self {
        let header = Shared::<u32>::base();
        let table = header.offset(HEADER_BYTES / 4);
        let keys = table.offset(1u32 << shape.table_bits).cast::<u64>();
        let offered = keys.offset(2 * shape.width);
        let (admitted, fresh) = (offered.offset(shape.proposals), offered.offset(2 * shape.proposals).cast());
        let cleared = (HEADER_BYTES + (4 << shape.table_bits)) / 16;
        block_share(cleared).for_each(|piece| header.cast::<[u32; 4]>().store(piece, [0; 4]));
        sync_threads();
        Self {
            shape,
            table,
            keys,
            count: 0,
            fresh: List::new(fresh, header),
            offered: List::new(offered, header.offset(1u32)),
            admitted: List::new(admitted, header.offset(2u32)),
        }
    }

    /// The other room for keys. Both lie just before the offered keys.
    fn spare(&self) -> Shared<u64> {
        Shared::at(2 * self.offered.items.address() - 3 * 8 * self.shape.width - self.keys.address())
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// The key of this rank, or `NO_KEY`.
    pub fn ranked(&self, rank: u32) -> u64 {
        if rank < self.count { self.keys.load(rank) } else { NO_KEY }
    }

    /// Lists a row to be measured and returns true, unless it is `NOWHERE` or has been seen. A slot holds its last two.
    pub fn propose(&self, row: u32) -> bool {
        let (bits, high) = (self.shape.table_bits, row >> self.shape.table_bits);
        let (slot, tag) = ((row ^ high.wrapping_mul(0x9E37_79B1) >> 16) & ((1 << bits) - 1), high + 1);
        let holds = |tags: u32| tags & 0xffff == tag || tags >> 16 == tag;
        if row != NOWHERE {
            let tags = self.table.atomic(slot, Atomic::Or, 0);
            if !holds(tags) && !holds(self.table.atomic(slot, Atomic::Exchange, tags << 16 | tag)) {
                self.fresh.push(row);
                return true;
            }
        }
        false
    }

    /// The rows to measure, and their number.
    pub fn take_fresh(&mut self) -> (Shared<u32>, u32) {
        (self.fresh.items, self.fresh.take())
    }

    pub fn offer(&self, score: f32, row: u32) {
        let key = beam_key(score, row);
        if key < self.ranked(self.shape.width - 1) & !FOLLOWED {
            self.offered.push(key);
        }
    }

    /// Moves the offered keys into the beam, each row once, but for those that are barred.
    pub fn merge(&mut self, is_barred: impl Fn(u32) -> bool) {
        let (offered, places) = (self.offered.take(), self.fresh.items);
        if offered == 0 {
            return;
        }
        for item in block_share(offered) {
            let key = self.offered.items.load(item);
            let place = partition_point(self.count, |rank| self.keys.load(rank) < key);
            let held =
                place < self.count && self.keys.load(place) & !FOLLOWED == key || is_barred(row_of(key));
            if !(0..item).fold(held, |known, earlier| known | (self.offered.items.load(earlier) == key)) {
                places.store(self.admitted.push(key), place);
            }
        }
        let (admitted, ordered_places) = (self.admitted.take(), self.offered.items.cast::<u32>());
        let put = |rank: u32, key: u64| {
            if rank < self.shape.width {
                self.spare().store(rank, key);
            }
        };
        for item in block_share(admitted) {
            let (key, place) = (self.admitted.items.load(item), places.load(item));
            let before: u32 =
                (0..admitted).map(|other| u32::from(self.admitted.items.load(other) < key)).sum();
            ordered_places.store(before, place);
            put(place + before, key);
        }
        sync_threads();
        for rank in block_share(self.count) {
            put(
                rank + partition_point(admitted, |item| ordered_places.load(item) <= rank),
                self.keys.load(rank),
            );
        }
        sync_threads();
        self.keys = self.spare();
        self.count = (self.count + admitted).min(self.shape.width);
    }

    /// Orders the rows by another scorer, as if none had been followed. A step must have room to propose them all.
    pub fn rank_again(&mut self, scorer: &impl Scorer) {
        let (rows, keys) = (self.fresh.items, self.offered.items);
        block_share(self.count).for_each(|rank| rows.store(rank, row_of(self.keys.load(rank))));
        sync_threads();
        scorer.measure(rows, self.count, |score, row, rank| keys.store(rank, beam_key(score, row)));
        sync_threads();
        for rank in block_share(self.count) {
            let key = keys.load(rank);
            self.spare()
                .store((0..self.count).map(|other| u32::from(keys.load(other) < key)).sum::<u32>(), key);
        }
        sync_threads();
        self.keys = self.spare();
    }

    /// Right after that: the old and the new key of the row that had this rank.
    pub fn both_keys(&self, rank: u32) -> [u64; 2] {
        [self.spare().load(rank), self.offered.items.load(rank)]
    }

    /// Lets every row be measured again.
    pub fn forget(&mut self) {
        block_share(1 << self.shape.table_bits).for_each(|slot| self.table.store(slot, 0));
        sync_threads();
    }

    /// The best rows whose links have not been followed, which now count as followed, and their number.
    pub fn take_parents(&mut self) -> (Shared<u32>, u32) {
        let (found, parents) = (Shared::<u32>::base().offset(3u32), Shared::<u32>::base().offset(4u32));
        if warp::warp_id() == 0 {
            let mut count = 0;
            for start in stepping(0, self.count, warp::LANES) {
                let rank = start + warp::lane_id();
                let key = if rank < self.count { self.keys.load(rank) } else { FOLLOWED };
                let waiting = warp::ballot(key & FOLLOWED == 0);
                let place = count + warp::count_below(waiting);
                if key & FOLLOWED == 0 && place < self.shape.parents {
                    parents.store(place, row_of(key));
                    self.keys.store(rank, key | FOLLOWED);
                }
                count += waiting.count_ones();
                if count >= self.shape.parents {
                    break;
                }
            }
            if thread_idx_x() == 0 {
                found.store(0u32, count.min(self.shape.parents));
            }
        }
        sync_threads();
        (parents, found.load(0u32))
    }
}
