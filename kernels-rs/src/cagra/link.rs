//! Adding reverse links, from new rows to all.
//!
//! The head of a row's list stays. Behind it come the new rows that link to this one, those that rank it highest
//! first, and then as much of the old tail as there is room for. An older row links back only to those that have it in
//! their heads.

use super::partition_point;
use crate::search::key::{NO_KEY, NOWHERE, position};
use crate::simt::{Atomic, Global, thread};

/// How many of a row's links are its head.
#[inline]
pub fn head(degree: u32) -> u32 {
    degree / 2
}

/// Gives `put` each place of a row's list with its link. `offered` is by place behind the head. A link of the tail
/// that is `pinned` stays.
#[inline]
pub fn merge_links(
    degree: u32,
    own: impl Fn(u32) -> u32,
    offered: impl Fn(u32) -> u32,
    pinned: impl Fn(u32) -> bool,
    mut put: impl FnMut(u32, u32),
) {
    let (places, tail) = (degree - head(degree), || (head(degree)..degree).map(&own));
    let is_pinned = |link: u32| link != NOWHERE && pinned(link);
    let (mut filled, mut reserved) = (0, tail().map(|link| u32::from(is_pinned(link))).sum::<u32>());
    let mut push = |link: u32, has_reserved: bool| {
        reserved -= u32::from(has_reserved);
        if link != NOWHERE && filled + reserved < degree {
            put(filled, link);
            filled += 1;
        }
    };
    (0..head(degree)).for_each(|place| push(own(place), false));
    (0..places).for_each(|place| push(offered(place), false));
    for link in tail() {
        if !(0..places).fold(false, |known, place| known | (offered(place) == link)) {
            push(link, is_pinned(link));
        }
    }
    (filled..degree).for_each(|place| put(place, NOWHERE));
}

/// Each row that takes part has a slot: first the `touched` ones, and then the takers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    pub degree: u32,
    /// There are `count` new rows from `first` on, each with its pruned links.
    pub first: u32,
    pub count: u32,
    pub pruned: Global<u32>,
    /// The new rows that take offers: `takers` of them, after the `skipped` first.
    pub skipped: u32,
    pub takers: u32,
    /// The `older` rows that may get an offer, ascending, and a copy of their links.
    pub older: u32,
    pub touched: Global<u32>,
    pub before: Global<u32>,
    /// For each slot and each place behind the head: the rank of a link to the row, above its source. They start
    /// as `NO_KEY`, and are always in order.
    pub offers: Global<u64>,
    /// For each older row, the row whose link to it must stay.
    pub parents: Global<u32>,
    /// For each new row, lowered to an older row that takes a link to it.
    pub keys: Global<u64>,
    /// Gets the lists, but has no room for those of the `skipped` rows. If there are such, no row is older.
    pub links: Global<u32>,
}

impl Link {
    fn list(&self, table: Global<u32>, place: u32) -> Global<u32> {
        table.offset(u64::from(place) * u64::from(self.degree))
    }

    fn offers_to(&self, slot: u32) -> (Global<u64>, u32) {
        let places = self.degree - head(self.degree);
        (self.offers.offset(u64::from(slot) * u64::from(places)), places)
    }
}

/// A thread for each new link, by rank and then by row, so that most offers arrive in order.
pub fn offer(job: &Link) {
    let (rank, new) =
        (thread::index() / u64::from(job.count), (thread::index() % u64::from(job.count)) as u32);
    let target = if rank < job.degree.into() { job.list(job.pruned, new).read(rank) } else { NOWHERE };
    let row = job.first + new;
    let in_head =
        |list: Global<u32>| (0..head(job.degree)).fold(false, |known, at| known | (list.read(at) == row));
    let slot = match target.checked_sub(job.first) {
        None if rank < head(job.degree).into() => {
            partition_point(job.older, |slot| job.touched.read(slot) < target)
        }
        Some(new) if new.wrapping_sub(job.skipped) < job.takers && !in_head(job.list(job.pruned, new)) => {
            job.older + (new - job.skipped)
        }
        _ => return,
    };
    let ((offers, places), mut key) = (job.offers_to(slot), rank << 32 | u64::from(row));
    // Each place keeps the least key that comes by and passes the other on, so timing does not matter. A place
    // that has been seen to hold less would keep nothing.
    let passed: u32 =
        (0..places).map(|place| if offers.load(place) < key { place + 1 } else { 0 }).fold(0, u32::max);
    for place in passed..places {
        key = key.max(offers.atomic(place, Atomic::Min, key));
        if key == NO_KEY {
            break;
        }
    }
}

/// A thread for each slot.
pub fn accept(job: &Link) {
    if thread::index() >= u64::from(job.older + job.takers) {
        return;
    }
    let slot = thread::index() as u32;
    let (row, own) = match slot.checked_sub(job.older) {
        None => (job.touched.read(slot), job.list(job.before, slot)),
        Some(taker) => (job.first + job.skipped + taker, job.list(job.pruned, job.skipped + taker)),
    };
    let (offers, is_older) = (job.offers_to(slot).0, row < job.first);
    merge_links(
        job.degree,
        |place| own.read(place),
        |place| position(offers.read(place)),
        |link| is_older && job.parents.read(link) == row,
        |place, link| {
            job.list(job.links, row - job.skipped).store(place, link);
            if is_older && link != NOWHERE && link >= job.first {
                job.keys.atomic(link - job.first, Atomic::Min, row.into());
            }
        },
    );
}
