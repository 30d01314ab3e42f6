//! Interleaving each row's neighbours under two metrics.

use crate::search::key::NOWHERE;
use crate::simt::{Global, thread};

/// Gives `put` each of `columns` places with its row: from the two lists in turn, and each row once.
#[inline]
pub fn blend_lists(
    columns: u32,
    first: impl Fn(u32) -> u32,
    second: impl Fn(u32) -> u32,
    mut put: impl FnMut(u32, u32),
) {
    let (mut filled, mut turn) = (0, 0);
    let of_turn = |turn: u32| if turn.is_multiple_of(2) { first(turn / 2) } else { second(turn / 2) };
    while filled < columns && turn < 2 * columns {
        let row = of_turn(turn);
        let mut others_before = thread::stepping(!turn & 1, turn, 2).map(of_turn);
        if row != NOWHERE && !others_before.any(|other| other == row) {
            put(filled, row);
            filled += 1;
        }
        turn += 1;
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
    pub blended: Global<u32>,
}

/// A thread for each row.
pub fn blend(job: &Blend) {
    let row = thread::index();
    if row < job.count.into() {
        let (start, second) =
            (row * u64::from(job.columns), job.second.offset(row * u64::from(job.second_columns)));
        blend_lists(
            job.columns,
            |rank| job.first.offset(start).read(rank),
            |rank| if rank < job.second_columns { second.read(rank) } else { NOWHERE },
            |place, link| job.blended.offset(start).store(place, link),
        );
    }
}
