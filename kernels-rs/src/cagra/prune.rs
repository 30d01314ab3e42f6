//! Choosing each row's links among its nearest neighbours, by ranks alone.
//!
//! A neighbour that can be reached in two shorter hops needs no link of its own. Those with the fewest such
//! detours are kept.

use crate::search::key::NOWHERE;
use crate::simt::thread::{block_dim_x, block_idx_x, block_share, stepping, sync_threads};
use crate::simt::{Atomic, Global, Shared, warp};

/// How many neighbours' lists a warp has in flight.
const LISTS: usize = 4;

/// There are at most 1,024 neighbours.
const RANK_BITS: u32 = 10;

/// Whether hops of ranks `first` and `second` make a detour to the neighbour of rank `direct`.
#[inline]
pub fn is_detour(first: u32, second: u32, direct: u32) -> bool {
    first < direct && second < direct
}

/// The slots of a table that gives the rank of a row among `columns` neighbours.
pub fn rank_slots(columns: u32) -> u32 {
    (8 * columns).next_power_of_two()
}

/// Where the search for a row in that table starts.
#[inline]
pub fn first_slot(row: u32, slots: u32) -> u32 {
    (row.wrapping_mul(0x9E37_79B1) >> 16) & (slots - 1)
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Prune {
    /// The `columns` nearest neighbours of each row from `first` on: distinct, and padded at the end.
    pub near: Global<u32>,
    pub columns: u32,
    pub first: u32,
    /// The `degree` links of each row before `first`, which stand in for its neighbours.
    pub links: Global<u32>,
    pub degree: u32,
    /// `degree` links for each row from `first` on, which start as padding.
    pub pruned: Global<u32>,
}

impl Prune {
    pub fn shared_bytes(&self) -> u32 {
        8 * (self.columns.next_multiple_of(4) + rank_slots(self.columns))
    }

    /// A row's neighbours, and how many places they have.
    fn neighbors(&self, row: u32) -> (Global<u32>, u32) {
        let (table, columns, place) = match row.checked_sub(self.first) {
            Some(place) => (self.near, self.columns, place),
            None => (self.links, self.degree, row),
        };
        (table.offset(u64::from(place) * u64::from(columns)), if row == NOWHERE { 0 } else { columns })
    }
}

/// A block for each row.
pub fn prune(job: &Prune) {
    let (columns, slots) = (job.columns, rank_slots(job.columns));
    let (near, padded) = (Shared::<u32>::base(), columns.next_multiple_of(4));
    // A neighbour's key has its detours above its rank. The table has a row and its rank in each slot.
    let (keys, rows) = (near.offset(padded), near.offset(2 * padded));
    let ranks = rows.offset(slots);
    block_share(slots / 4).for_each(|quad| rows.cast::<[u32; 4]>().store(quad, [NOWHERE; 4]));
    sync_threads();
    let own = job.neighbors(job.first + block_idx_x()).0;
    for rank in block_share(padded) {
        let row = if rank < columns { own.read(rank) } else { NOWHERE };
        near.store(rank, row);
        keys.store(rank, if row == NOWHERE { !0 << RANK_BITS | rank } else { rank });
        if row != NOWHERE {
            let (mut slot, vacant) =
                (first_slot(row, slots), Atomic::CompareExchange { expected: NOWHERE.into() });
            while rows.atomic(slot, vacant, row) != NOWHERE {
                slot = (slot + 1) & (slots - 1);
            }
            ranks.store(slot, rank);
        }
    }
    sync_threads();

    let count_detour = |first: u32, second: u32, end: u32| {
        let mut slot = first_slot(end, slots);
        let mut held = rows.load(slot);
        while held != end && held != NOWHERE {
            slot = (slot + 1) & (slots - 1);
            held = rows.load(slot);
        }
        if held != NOWHERE {
            let direct = ranks.load(slot);
            if is_detour(first, second, direct) {
                keys.atomic(direct, Atomic::Add, 1 << RANK_BITS);
            }
        }
    };
    for start in stepping(warp::warp_id() * LISTS as u32, columns, block_dim_x() / warp::LANES * LISTS as u32)
    {
        let lists = near.offset(start).cast::<[u32; LISTS]>().load(0u32).map(|row| job.neighbors(row));
        for second in stepping(warp::lane_id(), columns, warp::LANES) {
            let ends = lists.map(|(list, places)| if second < places { list.read(second) } else { NOWHERE });
            for list in 0..LISTS {
                count_detour(start + list as u32, second, ends[list]);
            }
        }
    }
    sync_threads();

    for rank in block_share(columns) {
        let own = keys.load(rank);
        let before = |quad: u32| {
            let [a, b, c, d] = keys.cast::<[u32; 4]>().load(quad).map(|key| u32::from(key < own));
            a + b + c + d
        };
        let place: u32 = stepping(0, padded / 4, 1).map(before).sum();
        if place < job.degree {
            job.pruned
                .store(u64::from(block_idx_x()) * u64::from(job.degree) + u64::from(place), near.load(rank));
        }
    }
}
