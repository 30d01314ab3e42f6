//! Sampling and merging on the CPU.

use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use warpnear_kernels::nndescent::rules::{
    self, BUCKET, NEW, OLD_REVERSE, Quota, below, bloom_bits, hash, limit, reverse_key, reverse_place,
};
use warpnear_kernels::search::key::{NO_KEY, position};

use super::atomic;
use crate::lists::{MergeCounts, NeighborLists, Sets};

pub(super) const INBOX: usize = rules::INBOX as usize;

/// Whether the Bloom filter of `slot`, among all those in `known`, has the row with this hash.
pub(super) fn knows(known: &[u32], words: usize, slot: u32, hash: u32) -> bool {
    bloom_bits(hash) & !known[slot as usize * words + below(hash, words as u32) as usize] == 0
}

/// Enters each row in the inboxes of those neighbours that do not have it in their own lists.
pub(super) fn reverse(lists: &mut NeighborLists) {
    let (inboxes, known, words, salt) =
        (atomic(lists.inboxes.host_mut()), lists.known.host(), lists.words, lists.salt);
    lists.entries.host().par_chunks(lists.kept).enumerate().for_each(|(slot, list)| {
        let own_hash = hash(slot as u32, salt);
        for (rank, &entry) in (0..).zip(list).take_while(|&(_, &entry)| entry != NO_KEY) {
            if knows(known, words, position(entry), own_hash) {
                continue;
            }
            let (first, mut key) = reverse_key(slot as u32, rank, entry, salt);
            for place in &inboxes[position(entry) as usize * INBOX + first as usize..][..BUCKET as usize] {
                if key < place.load(Relaxed) {
                    key = key.max(place.fetch_min(key, Relaxed));
                }
            }
        }
    });
}

/// Writes each set, empties the inboxes, and marks the entries that are active as old.
pub(super) fn sample(lists: &mut NeighborLists, sets: &mut Sets, active: u32) {
    let salt = lists.salt;
    let sources = lists
        .entries
        .host_mut()
        .par_chunks_mut(lists.kept)
        .zip(lists.inboxes.host_mut().par_chunks_mut(INBOX));
    let sets = sets.members.host_mut().par_chunks_mut(sets.width).zip(sets.sizes.host_mut());
    sources.zip(sets).enumerate().for_each(|(slot, ((list, inbox), (set, sizes)))| {
        let counts = |keys: &[u64], is_new: fn(u64) -> bool| {
            let present = keys.iter().filter(|&&key| key != NO_KEY);
            [present.clone().filter(|&&key| is_new(key)).count() as u32, present.count() as u32]
        };
        let (forward, reversed) =
            (counts(list, |key| key & NEW != 0), counts(inbox, |key| key & OLD_REVERSE == 0));
        let quota = Quota::new(forward, reversed, active, hash(slot as u32, salt));
        *sizes = quota.sizes().map(|size| size as u16);
        set[usize::from(sizes[0])] = slot as u32;

        let mut new_before = 0;
        let keys =
            (0..rules::INBOX).map(|turn| std::mem::replace(&mut inbox[reverse_place(turn) as usize], NO_KEY));
        for (rank, key) in (0..).zip(keys.filter(|&key| key != NO_KEY)) {
            let is_new = key & OLD_REVERSE == 0;
            set[quota.reverse_member(rank, new_before, is_new) as usize] = position(key);
            new_before += u32::from(is_new);
        }
        new_before = 0;
        for (rank, entry) in (0..forward[1]).zip(list) {
            let is_new = *entry & NEW != 0;
            if let Some(member) = quota.forward_member(rank, new_before, is_new) {
                set[member as usize] = position(*entry);
                *entry &= if member < quota.active_forward { !NEW } else { !0 };
            }
            new_before += u32::from(is_new);
        }
    });
}

pub(super) fn merge(lists: &mut NeighborLists, wanted: usize, renew: bool) -> MergeCounts {
    let salt = lists.salt;
    let sources = lists
        .entries
        .host_mut()
        .par_chunks_mut(lists.kept)
        .zip(lists.inboxes.host_mut().par_chunks_mut(INBOX));
    let guards = lists.known.host_mut().par_chunks_mut(lists.words).zip(lists.terms.host_mut());
    let tallies = sources.zip(guards).enumerate().map(|(slot, ((list, inbox), (bloom, terms)))| {
        let offered = inbox.partition_point(|&key| key != NO_KEY);
        let changes = merge_sorted(list, &inbox[..offered]);
        inbox[..offered].fill(NO_KEY);
        terms.limit = limit(list[list.len() - 1]);
        bloom.fill(0);
        for slot in
            list.iter().filter(|&&entry| entry != NO_KEY).map(|&entry| position(entry)).chain([slot as u32])
        {
            let hash = hash(slot, salt);
            bloom[below(hash, bloom.len() as u32) as usize] |= bloom_bits(hash);
        }
        if renew {
            list.iter_mut().for_each(|entry| *entry |= NEW);
        }
        MergeCounts { changes, short: (list[wanted - 1] == NO_KEY).into() }
    });
    tallies.reduce(MergeCounts::default, |a, b| MergeCounts {
        changes: a.changes + b.changes,
        short: a.short + b.short,
    })
}

/// Merges in place, from the back, and returns how many of the offers stay.
fn merge_sorted(list: &mut [u64], offers: &[u64]) -> u64 {
    let (mut unmoved, mut stayed) = (list.len(), 0);
    for (earlier, &offer) in offers.iter().enumerate().rev() {
        while unmoved > 0 && list[unmoved - 1] | NEW > offer {
            unmoved -= 1;
            if unmoved + earlier + 1 < list.len() {
                list[unmoved + earlier + 1] = list[unmoved];
            }
        }
        if let Some(place) = list.get_mut(unmoved + earlier) {
            (*place, stayed) = (offer, stayed + 1);
        }
    }
    stayed
}
