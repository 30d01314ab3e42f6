//! A list in shared memory that a block's threads append to, in any order.

use crate::simt::thread::sync_threads;
use crate::simt::{Atomic, Shared};

/// Its counter never goes back, which saves a barrier.
pub struct List<T> {
    pub items: Shared<T>,
    counter: Shared<u32>,
    taken: u32,
}

impl<T: bytemuck::Pod> List<T> {
    /// The counter must be zero.
    pub fn new(items: Shared<T>, counter: Shared<u32>) -> Self {
        Self { items, counter, taken: 0 }
    }

    /// The place of one more item, for a caller that keeps it elsewhere.
    pub fn reserve(&self) -> u32 {
        self.counter.atomic(0u32, Atomic::Add, 1).wrapping_sub(self.taken)
    }

    pub fn push(&self, item: T) -> u32 {
        let place = self.reserve();
        self.items.store(place, item);
        place
    }

    /// Waits for the items and counts them. The next ones overwrite them, after another barrier.
    pub fn take(&mut self) -> u32 {
        sync_threads();
        let total = self.counter.load(0u32);
        total.wrapping_sub(core::mem::replace(&mut self.taken, total))
    }
}
