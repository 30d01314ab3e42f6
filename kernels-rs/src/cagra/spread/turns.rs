//! Rounds of work that several blocks share, with no need for them all to be running.
//!
//! A round has as many shares as there are blocks, but no share belongs to a block: they draw numbered tickets. A block
//! waits only for earlier tickets, and whoever drew one of those is running. So the earliest unfinished ticket can always
//! go ahead, however full the card is, and a block that runs alone does every share itself.

use crate::simt::thread::{device_fence, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared};

#[derive(Clone, Copy)]
pub struct Turn {
    pub round: u32,
    pub share: u32,
}

/// Every block must stop at its first turn of the same round, which then has a ticket for each.
pub struct Turns {
    /// The tickets that are finished, below those that are drawn. Zero at first.
    pub progress: Global<u64>,
    pub shares: u32,
    /// A word in which one thread tells the others.
    pub notice: Shared<u32>,
}

impl Turns {
    /// Ends the block's turn if it `had_one`, and waits until all rounds before its next are finished and their writes
    /// can be seen. The whole block calls, after a barrier that follows all of its turn.
    pub fn next(&self, had_one: bool) -> Turn {
        if thread_idx_x() == 0 {
            device_fence();
            let ticket = (self.progress.atomic(0u32, Atomic::Add, 1 << 32 | u64::from(had_one)) >> 32) as u32;
            let earlier = ticket - ticket % self.shares;
            while self.progress.cast::<u32>().acquire() < earlier {}
            self.notice.store(0u32, ticket);
        }
        sync_threads();
        let ticket = self.notice.load(0u32);
        Turn { round: ticket / self.shares, share: ticket % self.shares }
    }
}
