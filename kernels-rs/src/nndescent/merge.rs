//! Moves each inbox into its list, and renews the list's limit and Bloom filter.
//!
//! An inbox holds no row twice and none that its list has, so a key's new rank is found by counting.

use super::NeighborLists;
use super::rules::{INBOX, NEW, below, bloom_bits, hash, limit};
use crate::search::key::{NO_KEY, position};
use crate::simt::thread::{block_idx_x, stepping};
use crate::simt::{Atomic, Global, Shared, warp};

/// Warps add to this many tallies, so that they seldom wait for each other.
pub const TALLIES: u32 = 64;

/// A tally counts changed entries below this bit, and short lists from it on.
pub const SHORT_SHIFT: u32 = 36;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Merge {
    /// With the salt of the next join.
    pub lists: NeighborLists,
    /// A list with fewer entries than this is short. It is not zero.
    pub wanted: u32,
    /// Whether every entry is to be marked as new.
    pub renew: bool,
    pub tallies: Global<u64>,
}

impl Merge {
    /// The shared memory of a warp.
    pub fn warp_bytes(&self) -> u32 {
        8 * (INBOX + self.lists.kept + self.lists.words.div_ceil(2))
    }
}

/// A warp for each slot.
pub fn merge(job: &Merge) {
    let (slot, lane, lists) = (warp::index(), warp::lane_id(), &job.lists);
    if slot >= lists.count {
        return;
    }
    let offers = Shared::<u8>::base().offset(warp::warp_id() * job.warp_bytes()).cast::<u64>();
    let (before, bloom) = (offers.offset(INBOX), offers.offset(INBOX + lists.kept).cast::<u32>());
    let (list, inbox) = (lists.list(slot), lists.inbox(slot).cast::<[u64; 2]>());
    let keys = inbox.load(lane);
    for rank in stepping(lane, lists.kept, warp::LANES) {
        before.store(rank, list.load(rank));
    }
    for word in stepping(lane, lists.words, warp::LANES) {
        bloom.store(word, 0);
    }
    let mut offered = 0;
    for side in 0..2 {
        let present = warp::ballot(keys[side] != NO_KEY);
        if keys[side] != NO_KEY {
            offers.store(offered + warp::count_below(present), keys[side]);
        }
        offered += present.count_ones();
    }
    if keys[0] & keys[1] != NO_KEY {
        inbox.store(lane, [NO_KEY; 2]);
    }
    warp::sync_warp();

    let remember = |slot: u32| {
        let hash = hash(slot, lists.salt);
        bloom.atomic(below(hash, lists.words), Atomic::Or, bloom_bits(hash));
    };
    let mut tally = 0u32;
    for item in stepping(lane, lists.kept + offered, warp::LANES) {
        let is_offer = item >= lists.kept;
        let key = if is_offer { offers.load(item - lists.kept) } else { before.load(item) };
        let (mut rank, mut end) = if is_offer { (0, lists.kept) } else { (item, item) };
        while rank < end {
            let middle = (rank + end) / 2;
            if before.load(middle) | NEW < key { rank = middle + 1 } else { end = middle }
        }
        for other in 0..offered {
            rank += u32::from(offers.load(other) < key | NEW);
        }
        if rank < lists.kept {
            if rank != item || job.renew {
                list.store(rank, if job.renew { key | NEW } else { key });
            }
            if key != NO_KEY {
                remember(position(key));
            }
            if rank == lists.kept - 1 {
                lists.terms.offset(slot).cast::<f32>().store(1u32, limit(key));
            }
            tally += u32::from(is_offer) + (u32::from(rank == job.wanted - 1 && key == NO_KEY) << 16);
        }
    }
    if lane == 0 {
        remember(slot);
    }
    warp::sync_warp();
    for word in stepping(lane, lists.words, warp::LANES) {
        lists.bloom(slot).store(word, bloom.load(word));
    }
    let tally = u64::from(warp::inclusive_sum(tally));
    if lane == warp::LANES - 1 && tally != 0 {
        job.tallies.atomic(block_idx_x() % TALLIES, Atomic::Add, tally & 0xffff | tally >> 16 << SHORT_SHIFT);
    }
}
