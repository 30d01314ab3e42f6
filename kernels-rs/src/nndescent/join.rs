//! Compares up to 64 active rows with up to 128 others, and offers each pair to both.
//!
//! The rows are a sampled set, or a cell and its visitors. They are gathered 128 bytes at a time through two
//! stages of shared memory, a *line* for each. Each warp has 32 of the others.

use bytemuck::{Pod, Zeroable};

use super::offers::{QUEUE_BYTES, offer_pairs};
use super::pack::Compact;
use super::products::{Operands, Product};
use super::ranking::{Ranking, rank_hosts};
use super::rules::{ACTIVE, MEMBERS, hash};
use super::visits::Visits;
use super::{NeighborLists, Sets, Terms};
use crate::search::key::NOWHERE;
use crate::search::screen::products::{Piece, piece_of};
use crate::simt::thread::{block_idx_x, sync_threads, thread_idx_x};
use crate::simt::{Shared, tiles, warp};

pub const THREADS: u32 = MEMBERS;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Join {
    pub lists: NeighborLists,
    pub compact: Compact,
    /// A block for each set; or, if they are null, for each [`ACTIVE`] visits.
    pub sets: Sets,
    pub visits: Visits,
    /// Unless it is null, visitors only rank their hosts, and nothing is offered.
    pub ranking: Ranking,
}

/// The row on a line.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Member {
    pub terms: Terms,
    pub slot: u32,
    pub hash: u32,
}

impl Member {
    /// Each line's, at the start of shared memory.
    pub fn all() -> Shared<Self> {
        Shared::base()
    }

    pub fn terms_on(line: u32) -> Terms {
        Self::all().offset(line).cast().load(0u32)
    }

    pub fn slot_on(line: u32) -> u32 {
        Self::all().offset(line).cast().load(2u32)
    }
}

const MEMBER_BYTES: u32 = (MEMBERS + ACTIVE) * size_of::<Member>() as u32;

/// The two stages, and later the queue of offers.
pub fn workspace<T>() -> Shared<T> {
    Shared::<u8>::base().offset(MEMBER_BYTES).cast()
}

/// The rows that a block is comparing. The others are on the lines from 0.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The line of the first active row: 0 in a set, where they are among the others.
    pub first_active: u32,
    pub active: u32,
    pub others: u32,
}

impl Tile {
    /// The first of this warp's others. Warps take turns, so that small tiles do not all wait for one scheduler.
    pub fn first_other() -> u32 {
        (warp::warp_id() + block_idx_x()) % 4 * warp::LANES
    }

    /// How many runs of 16 active rows this warp needs. In a set, only pairs in rising order count.
    pub fn runs(self) -> u32 {
        let first = Self::first_other();
        let active = if self.first_active == 0 { self.active.min(first + warp::LANES) } else { self.active };
        if first < self.others { active.div_ceil(16) } else { 0 }
    }
}

impl Join {
    pub fn shared_bytes(&self) -> u32 {
        MEMBER_BYTES + QUEUE_BYTES.max(2 * 128 * self.lines())
    }

    fn lines(&self) -> u32 {
        if self.sets.members.is_null() { MEMBERS + ACTIVE } else { MEMBERS }
    }

    fn seat(&self, line: u32, slot: u32, takes_offers: bool) {
        let mut terms = Terms { bias: f32::INFINITY, limit: f32::NEG_INFINITY };
        if slot != NOWHERE {
            let own = self.lists.terms.read(slot);
            terms = if takes_offers { own } else { Terms { bias: own.bias, ..terms } };
        }
        Member::all().store(line, Member { terms, slot, hash: hash(slot, self.lists.salt) });
    }

    fn seat_set(&self) -> Tile {
        let (owner, line) = (block_idx_x(), thread_idx_x());
        let slot = if line < self.sets.width { self.sets.set(owner).read(line) } else { NOWHERE };
        let [active, others] = self.sets.sizes.read(owner).map(u32::from);
        if active > 0 {
            self.seat(line, slot, true);
        }
        Tile { first_active: 0, active, others }
    }

    /// Seats those of the visits `next..end` that go to one cell, and the rows there after the `seen` first.
    fn seat_visits(&self, next: &mut u32, end: u32, seen: &mut u32) -> Tile {
        let (visits, line) = (&self.visits, thread_idx_x());
        let cell = visits.labels.read(visits.order.read(*next));
        let active = end.min(visits.visitors.starts.read(cell) + visits.visitors.sizes.read(cell)) - *next;
        let (skipped, length) = visits.part(cell, hash(*next, self.lists.salt));
        let others = (length - *seen).min(MEMBERS);
        let slot = if line < others { visits.slot(cell, skipped + *seen + line) } else { NOWHERE };
        self.seat(line, slot, visits.mutual);
        if *seen == 0 && line < ACTIVE {
            let row = || visits.order.read(*next + line) / visits.per_row;
            self.seat(MEMBERS + line, if line < active { visits.slots.read(row()) } else { NOWHERE }, true);
        }
        *seen += others;
        if *seen == length {
            (*next, *seen) = (*next + active, 0);
        }
        Tile { first_active: MEMBERS, active, others }
    }

    fn stage(&self, step: u32) -> Shared<Piece> {
        workspace().offset(step % 2 * 8 * self.lines())
    }

    /// Starts the copies of a step. Lines that a warp will read but no row is on are zeroed.
    fn load(&self, tile: Tile, step: u32) {
        let (first, piece) = (thread_idx_x() / 8, thread_idx_x() % 8);
        let Compact { values, pieces, .. } = self.compact;
        if 8 * step + piece < pieces {
            let (from, to) = (values.offset(8 * step + piece), piece_of(self.stage(step), first, piece));
            let visitors = if tile.first_active == 0 { 0 } else { tile.active };
            for run in 0..(MEMBERS + ACTIVE) / 16 {
                let wanted = match (16 * run).checked_sub(MEMBERS) {
                    None => run / 2 * 32 < tile.others,
                    Some(visitor) => visitor < visitors,
                };
                if wanted {
                    let slot = Member::slot_on(16 * run + first);
                    match slot {
                        NOWHERE => to.store(128 * run, [0; 4]),
                        _ => tiles::copy_async(
                            to.offset(128 * run),
                            from.offset(u64::from(slot) * u64::from(pieces)),
                        ),
                    }
                }
            }
        }
        tiles::commit_copies();
    }

    fn compare<P: Product>(&self, tile: Tile) {
        let Compact { pieces, metric, .. } = self.compact;
        let (steps, runs) = (pieces.div_ceil(8), tile.runs());
        let mut sums = [[0.0; 16]; 4];
        // The first two turns only load.
        for turn in 0..steps + 2 {
            if let Some(step) = turn.checked_sub(2) {
                tiles::wait_for_copies::<1>();
                sync_threads();
                if runs > 0 {
                    let (others, pieces) = (self.stage(step), (pieces - 8 * step).min(8));
                    let active = others.offset(8 * tile.first_active);
                    let others = others.offset(8 * Tile::first_other());
                    P::add(Operands { active, others, runs, pieces, metric }, &mut sums);
                }
                sync_threads();
            }
            self.load(tile, turn);
        }
        if !self.ranking.keys.is_null() {
            rank_hosts::<P>(self, tile, &sums);
        } else if runs > 0 {
            offer_pairs::<P>(&self.lists, tile, &sums, metric);
        }
    }
}

pub fn join<P: Product>(job: &Join) {
    let (mut next, mut end, mut seen) = (0, 1, 0);
    if job.sets.members.is_null() {
        let (visitors, last) = (job.visits.visitors, job.visits.cells - 1);
        next = block_idx_x() * ACTIVE;
        end = next.saturating_add(ACTIVE).min(visitors.starts.read(last) + visitors.sizes.read(last));
    }
    while next < end {
        let tile = if job.sets.members.is_null() {
            job.seat_visits(&mut next, end, &mut seen)
        } else {
            next = end;
            job.seat_set()
        };
        sync_threads();
        if tile.active > 0 && tile.others > 0 {
            job.compare::<P>(tile);
        }
        if next < end {
            sync_threads();
        }
    }
}
