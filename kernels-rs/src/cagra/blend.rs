//! Interleaving two lists of each row's neighbours: those under two metrics, or in two parts.

use crate::search::key::NOWHERE;
use crate::simt::{Global, Shared, thread};

/// The weight under which the second list is passed over.
pub const FIRST_ONLY: u8 = u8::MAX;

/// Gives `put` each of `columns` places with its row, and each row once: `weight` from the first list, then one from the
/// second, and so on.
#[inline]
pub fn blend_lists(
    columns: u32,
    weight: u8,
    first: impl Fn(u32) -> u32,
    second: impl Fn(u32) -> u32,
    mut put: impl FnMut(u32, u32),
) {
    let (mut filled, mut firsts, mut seconds) = (0, 0, 0);
    let (end, weight) = (if weight == FIRST_ONLY { 0 } else { columns }, u32::from(weight.max(1)));
    while filled < columns && (firsts < columns || seconds < end) {
        let (row, is_new);
        if firsts < columns && (seconds == end || firsts < weight * (seconds + 1)) {
            (row, firsts) = (first(firsts), firsts + 1);
            is_new = row != NOWHERE && !thread::stepping(0, seconds, 1).any(|rank| second(rank) == row);
        } else {
            (row, seconds) = (second(seconds), seconds + 1);
            is_new = row != NOWHERE && !thread::stepping(0, firsts, 1).any(|rank| first(rank) == row);
        }
        if is_new {
            put(filled, row);
            filled += 1;
        }
    }
    (filled..columns).for_each(|place| put(place, NOWHERE));
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Blend {
    pub count: u32,
    /// `columns` distinct rows for each of `count`, padded at the end. So is `blended`.
    pub first: Global<u32>,
    pub columns: u32,
    pub second: Global<u32>,
    pub second_columns: u32,
    /// The weight of each first list, or null for 1.
    pub weights: Global<u8>,
    pub blended: Global<u32>,
}

pub const THREADS: u32 = 128;

/// This many of each list's first rows are kept in shared memory, where a warp reads one of each of its lists at once.
const STAGED: u32 = 32;
pub const SHARED_BYTES: u32 = 2 * STAGED * THREADS * 4;

/// A thread for each row.
pub fn blend(job: &Blend) {
    let row = thread::index();
    if row < job.count.into() {
        let (start, second) =
            (row * u64::from(job.columns), job.second.offset(row * u64::from(job.second_columns)));
        let first = |rank: u32| if rank < job.columns { job.first.offset(start).read(rank) } else { NOWHERE };
        let second = |rank: u32| if rank < job.second_columns { second.read(rank) } else { NOWHERE };
        let staged = Shared::<u32>::base().offset(thread::thread_idx_x());
        for rank in thread::stepping(0, STAGED, 1) {
            staged.store(rank * THREADS, first(rank));
            staged.store((STAGED + rank) * THREADS, second(rank));
        }
        blend_lists(
            job.columns,
            if job.weights.is_null() { 1 } else { job.weights.read(row) },
            |rank| if rank < STAGED { staged.load(rank * THREADS) } else { first(rank) },
            |rank| if rank < STAGED { staged.load((STAGED + rank) * THREADS) } else { second(rank) },
            |place, link| job.blended.offset(start).store(place, link),
        );
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Renumber {
    /// `count` places in `numbers`, or padding. Each becomes the number there.
    pub links: Global<u32>,
    pub count: u64,
    pub numbers: Global<u32>,
}

/// A thread for each link.
pub fn renumber(job: &Renumber) {
    let place = thread::index();
    if place < job.count
        && let link = job.links.load(place)
        && link != NOWHERE
    {
        job.links.store(place, job.numbers.read(link));
    }
}
