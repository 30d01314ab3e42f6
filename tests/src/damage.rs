//! Files that were cut, flipped or inflated, and what reading them allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rand::Rng;
use rand::seq::IndexedRandom;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

/// An allocator that tells [`largest_allocation`] what it is asked for. Make it the test's `#[global_allocator]`.
pub struct Watched;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller's promises are those that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }
}

/// What `work` gives, and the most bytes that it asked [`Watched`] for at once on this thread.
pub fn largest_allocation<R>(work: impl FnOnce() -> R) -> (R, usize) {
    LARGEST_ALLOCATION.set(0);
    (work(), LARGEST_ALLOCATION.get())
}

/// Large counts, as each format would write them.
const LARGE: &[&[u8]] = &[
    &[0xff, 0xff, 0xff, 0xff],
    &[0xff, 0xff, 0xff, 0x7f],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0, 0, 0, 0],
    &[0xfe, 0xff, 0xff, 0xff, 0x07],
    b"4000000000",
    b"99999999999999999999",
];

/// Every cut; and at every byte a flipped bit, and a large count over it and in place of it.
pub fn damaged(original: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = crate::random(original.len() as u64);
    (0..original.len()).flat_map(move |at| {
        let (before, large) = (&original[..at], *LARGE.choose(&mut random).unwrap());
        [
            before.to_vec(),
            [before, &[original[at] ^ 1 << random.random_range(0..8)], &original[at + 1..]].concat(),
            [before, large, original.get(at + large.len()..).unwrap_or_default()].concat(),
            [before, large, &original[at + 1..]].concat(),
        ]
    })
}
