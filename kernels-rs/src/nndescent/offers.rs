//! The end of a join: from a thread's sums to the inboxes.
//!
//! Most pairs are under neither row's limit, and most of the rest are in its list already. So a thread first
//! queues the pairs that pass a limit, without a branch, and then asks the rows' Bloom filters about those.

use super::NeighborLists;
use super::join::{Member, THREADS, Tile, workspace};
use super::products::{Product, Sums, pair_of};
use super::rules::{below, bloom_bits, entry, inbox_place};
use crate::search::distance::Metric;
use crate::simt::thread::{stepping, thread_idx_x};
use crate::simt::{Atomic, Shared};

/// A queued score gives up its last bits to say which of the thread's sums it is.
const NUMBER_MASK: u32 = 63;

pub const QUEUE_BYTES: u32 = 4 * THREADS * (NUMBER_MASK + 1);

/// The queued pairs whose filter words are loaded together.
const BATCH: usize = 4;

/// Returns the end of the queue, whose items are [`THREADS`] apart.
fn queue_pairs<P: Product>(tile: Tile, sums: &Sums, metric: Metric, mut end: Shared<u32>) -> Shared<u32> {
    let others =
        [0, 1, 4, 5, 8, 9, 12, 13].map(|number| Member::terms_on(Tile::first_other() + pair_of(number).1));
    let mut queue_run = |run: u32| {
        if run < tile.runs() {
            let active =
                [0, 2].map(|number| Member::terms_on(tile.first_active + pair_of(16 * run + number).0));
            for index in 0..16 {
                let (a, b) = (active[index / 2 % 2], others[index / 4 * 2 + index % 2]);
                let score = P::score(sums[run as usize][index], a.bias + b.bias, metric);
                if score < a.limit.max(b.limit) {
                    end.store(0u32, score.to_bits() & !NUMBER_MASK | (16 * run + index as u32));
                    end = end.offset(THREADS);
                }
            }
        }
    };
    crate::unrolled!(queue_run: 0 1 2 3);
    end
}

/// One row offered to another.
#[derive(Clone, Copy, Default)]
struct Offer {
    to: u32,
    slot: u32,
    hash: u32,
    score: f32,
    /// The word of the receiver's Bloom filter; all ones if there is nothing to offer.
    known: u32,
}

pub fn offer_pairs<P: Product>(lists: &NeighborLists, tile: Tile, sums: &Sums, metric: Metric) {
    let queue = workspace::<u32>().offset(thread_idx_x());
    let count = (queue_pairs::<P>(tile, sums, metric, queue).address() - queue.address()) / (4 * THREADS);
    for first in stepping(0, count, BATCH as u32) {
        let mut offers = [Offer::default(); 2 * BATCH];
        for index in 0..BATCH {
            let turn = first + index as u32;
            let item = queue.load(turn.min(count - 1) * THREADS);
            let (active, other) = pair_of(item & NUMBER_MASK);
            let lines = [tile.first_active + active, Tile::first_other() + other];
            let wanted = turn < count && (tile.first_active > 0 || lines[0] < lines[1]);
            let (pair, score) =
                (lines.map(|line| Member::all().load(line)), f32::from_bits(item & !NUMBER_MASK));
            for side in 0..2 {
                let (to, Member { slot, hash, .. }) = (pair[side], pair[1 - side]);
                let passes = wanted && score < to.terms.limit;
                let known = if passes { lists.bloom(to.slot).read(below(hash, lists.words)) } else { !0 };
                offers[2 * index + side] = Offer { to: to.slot, slot, hash, score, known };
            }
        }
        for index in 0..2 * BATCH {
            let Offer { to, slot, hash, score, known } = offers[index];
            if bloom_bits(hash) & !known != 0 {
                lists.inbox(to).atomic(inbox_place(hash), Atomic::Min, entry(score, slot));
            }
        }
    }
}
