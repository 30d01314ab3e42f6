//! Choosing the set that is joined around each row.

use super::rules::{BUCKET, NEW, OLD_REVERSE, Quota, below, bloom_bits, hash, reverse_key, reverse_place};
use super::{NeighborLists, Sets};
use crate::search::key::{NO_KEY, NOWHERE, position};
use crate::simt::thread::{self, stepping};
use crate::simt::{Atomic, warp};

/// The lanes that share a list in [`reverse`].
pub const REVERSE_LANES: u32 = 16;

/// Enters each row in the inboxes of those neighbours that do not have it in their own lists.
pub fn reverse(lists: &NeighborLists) {
    let slot = thread::index() / u64::from(REVERSE_LANES);
    if slot >= lists.count.into() {
        return;
    }
    let (slot, own_hash) = (slot as u32, hash(slot as u32, lists.salt));
    for rank in stepping(warp::lane_id() % REVERSE_LANES, lists.kept, REVERSE_LANES) {
        let entry = lists.list(slot).read(rank);
        let known = || lists.bloom(position(entry)).read(below(own_hash, lists.words));
        if entry == NO_KEY || bloom_bits(own_hash) & !known() == 0 {
            continue;
        }
        // Each place keeps the least key that reaches it and passes on the rest, so a bucket ends up sorted.
        let (first, mut key) = reverse_key(slot, rank, entry, lists.salt);
        for place in first..first + BUCKET {
            key = key.max(lists.inbox(position(entry)).atomic(place, Atomic::Min, key));
            if key == NO_KEY {
                break;
            }
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    pub lists: NeighborLists,
    pub sets: Sets,
    /// The most active rows in a set.
    pub active: u32,
}

/// A warp for each slot writes its set, empties its inbox, and marks the entries that are active as old.
pub fn sample(job: &Sample) {
    let (slot, lane, lists) = (warp::index(), warp::lane_id(), &job.lists);
    if slot >= lists.count {
        return;
    }
    let (list, inbox, set) = (lists.list(slot), lists.inbox(slot), job.sets.set(slot));
    let reverse = [0, warp::LANES].map(|first| inbox.load(reverse_place(first + lane)));
    let entry_at = |rank| if rank < lists.kept { list.load(rank) } else { NO_KEY };
    let is_new = |entry| entry != NO_KEY && entry & NEW != 0;

    let mut forward = [0; 2];
    for first in stepping(0, lists.kept, warp::LANES) {
        let entry = entry_at(first + lane);
        forward[0] += warp::ballot(is_new(entry)).count_ones();
        forward[1] += warp::ballot(entry != NO_KEY).count_ones();
    }
    let new = reverse.map(|key| warp::ballot(key & OLD_REVERSE == 0));
    let present = reverse.map(|key| warp::ballot(key != NO_KEY));
    let reversed = [new, present].map(|lanes| lanes[0].count_ones() + lanes[1].count_ones());
    let quota = Quota::new(forward, reversed, job.active, hash(slot, lists.salt));

    for half in 0..2 {
        let before = |lanes: [u32; 2]| half as u32 * lanes[0].count_ones() + warp::count_below(lanes[half]);
        if reverse[half] != NO_KEY {
            let member = quota.reverse_member(before(present), before(new), reverse[half] & OLD_REVERSE == 0);
            set.store(member, position(reverse[half]));
            inbox.store(reverse_place(half as u32 * warp::LANES + lane), NO_KEY);
        }
    }
    let mut new_before = 0;
    for first in stepping(0, forward[1], warp::LANES) {
        let (rank, entry) = (first + lane, entry_at(first + lane));
        let new = warp::ballot(is_new(entry));
        let member = quota.forward_member(rank, new_before + warp::count_below(new), is_new(entry));
        if let Some(member) = member.filter(|_| entry != NO_KEY) {
            set.store(member, position(entry));
            if member < quota.active_forward {
                list.store(rank, entry & !NEW);
            }
        }
        new_before += new.count_ones();
    }
    let [active, used] = quota.sizes();
    for member in stepping(used + lane, job.sets.width, warp::LANES) {
        set.store(member, NOWHERE);
    }
    if lane == 0 {
        set.store(active, slot);
        job.sets.sizes.store(slot, [active as u16, used as u16]);
    }
}
