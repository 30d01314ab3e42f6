//! Choosing each row's links among its nearest neighbours, by ranks alone.
//!
//! A neighbour that can be reached in two shorter hops needs no link of its own. Those with the fewest such
//! detours are kept.

use crate::search::key::NOWHERE;
use crate::simt::thread::{block_dim_x, block_idx_x, block_share, stepping, sync_threads};
use crate::simt::{Atomic, Global, Shared, warp};

/// How many neighbours' lists a warp has in flight.
const LISTS: usize = 4;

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
        4 * (2 * self.columns + rank_slots(self.columns))
    }

    fn neighbor(&self, row: u32, rank: u32) -> u32 {
        let (table, columns, place) = match row.checked_sub(self.first) {
            Some(place) => (self.near, self.columns, place),
            None => (self.links, self.degree, row),
        };
        if row == NOWHERE || rank >= columns {
            return NOWHERE;
        }
        table.read(u64::from(place) * u64::from(columns) + u64::from(rank))
    }
}

/// A block for each row.
pub fn prune(job: &Prune) {
    let (columns, slots) = (job.columns, rank_slots(job.columns));
    let near = Shared::<u32>::base();
    let (detours, ranks) = (near.offset(columns), near.offset(2 * columns));
    block_share(slots).for_each(|slot| ranks.store(slot, NOWHERE));
    sync_threads();
    for rank in block_share(columns) {
        let row = job.neighbor(job.first + block_idx_x(), rank);
        near.store(rank, row);
        detours.store(rank, if row == NOWHERE { u32::MAX } else { 0 });
        let (mut slot, vacant) =
            (first_slot(row, slots), Atomic::CompareExchange { expected: NOWHERE.into() });
        while row != NOWHERE && ranks.atomic(slot, vacant, rank) != NOWHERE {
            slot = (slot + 1) & (slots - 1);
        }
    }
    sync_threads();

    let rank_of = |row: u32| {
        let mut slot = first_slot(row, slots);
        loop {
            let rank = ranks.load(slot);
            if rank == NOWHERE || near.load(rank) == row {
                return rank;
            }
            slot = (slot + 1) & (slots - 1);
        }
    };
    for start in stepping(warp::warp_id() * LISTS as u32, columns, block_dim_x() / warp::LANES * LISTS as u32)
    {
        for second in stepping(warp::lane_id(), columns, warp::LANES) {
            let ends: [u32; LISTS] = core::array::from_fn(|list| match start + list as u32 {
                first if first < columns => job.neighbor(near.load(first), second),
                _ => NOWHERE,
            });
            for list in 0..LISTS {
                let direct = rank_of(ends[list]);
                if direct != NOWHERE && is_detour(start + list as u32, second, direct) {
                    detours.atomic(direct, Atomic::Add, 1);
                }
            }
        }
    }
    sync_threads();

    for rank in block_share(columns) {
        let own = (detours.load(rank), rank);
        let place: u32 = (0..columns).map(|other| u32::from((detours.load(other), other) < own)).sum();
        if place < job.degree {
            job.pruned
                .store(u64::from(block_idx_x()) * u64::from(job.degree) + u64::from(place), near.load(rank));
        }
    }
}
