//! The choices that both back ends make alike. Each depends on hashes and least values, never on timing.

use crate::search::key::{NO_KEY, key, score};

/// The most rows of a set that are compared with all its others. The rest are *passive*.
pub const ACTIVE: u32 = 64;

/// The most rows in a set, and in one tile of a cell.
pub const MEMBERS: u32 = 128;

/// The places of an inbox. Of the offers that hash to one place, the best stays.
pub const INBOX: u32 = 64;

/// Reverse neighbours hash to a bucket of this many places, which keeps the foremost.
pub const BUCKET: u32 = 4;

/// The most rows of its own list in a row's set, which also has the row and its reverse neighbours.
pub const FORWARD: u32 = MEMBERS - INBOX - 1;

/// Marks an entry that has not yet been active. It takes the last bit of the score.
pub const NEW: u64 = 1 << 32;

/// Marks a reverse neighbour whose entry is not new.
pub const OLD_REVERSE: u64 = 1 << 63;

/// A new entry of a list. Entries are in the order that they have with their marks set.
pub fn entry(score: f32, slot: u32) -> u64 {
    key(score, slot) | NEW
}

/// The limit of a list that ends in `last`. A tie does not pass it, so identical rows settle at once.
pub fn limit(last: u64) -> f32 {
    if last == NO_KEY { f32::INFINITY } else { score(last & !NEW) }
}

/// MurmurHash3's finaliser.
pub fn hash(value: u32, salt: u32) -> u32 {
    let mut hash = value.wrapping_mul(0x9E37_79B1) ^ salt;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85EB_CA6B);
    hash = (hash ^ hash >> 13).wrapping_mul(0xC2B2_AE35);
    hash ^ hash >> 16
}

/// A number below `bound`, from the high bits of a hash.
pub fn below(hash: u32, bound: u32) -> u32 {
    ((u64::from(hash) * u64::from(bound)) >> 32) as u32
}

/// The bits that a row with this hash sets in word `below(hash, words)` of a Bloom filter.
pub fn bloom_bits(hash: u32) -> u32 {
    1 << (hash % 32) | 1 << ((hash >> 5) % 32) | 1 << ((hash >> 10) % 32)
}

/// Where an inbox takes the offer of a row with this hash.
pub fn inbox_place(hash: u32) -> u32 {
    (hash >> 15) % INBOX
}

/// The first place of the bucket, and the key, with which `slot` applies to be a reverse neighbour of the row
/// that is `entry` number `rank` of its list. New and near entries tend to come first.
pub fn reverse_key(slot: u32, rank: u32, entry: u64, salt: u32) -> (u32, u64) {
    let draw = hash(slot, hash(entry as u32, salt));
    let priority = u64::from((draw >> 16) * (rank + 1)) << 32;
    let age = if entry & NEW == 0 { OLD_REVERSE } else { 0 };
    (draw % (INBOX / BUCKET) * BUCKET, age | priority | u64::from(slot))
}

/// The place of the reverse neighbour that is looked at in this turn: the foremost of each bucket come first.
pub fn reverse_place(turn: u32) -> u32 {
    turn % (INBOX / BUCKET) * BUCKET + turn / (INBOX / BUCKET)
}

/// How a set is made up. Its order is: active forward, active reverse, the row, passive reverse and forward.
#[derive(Clone, Copy)]
pub struct Quota {
    pub active_forward: u32,
    pub active_reverse: u32,
    pub passive_forward: u32,
    reverse: u32,
    /// The entries that are not active, and which of them is the first to be taken.
    spare: u32,
    first_spare: u32,
}

impl Quota {
    /// For this many new, and all, forward and reverse neighbours, and at most `active` active rows.
    pub fn new(
        [new_forward, forward]: [u32; 2],
        [new_reverse, reverse]: [u32; 2],
        active: u32,
        draw: u32,
    ) -> Self {
        let active_forward = new_forward.min(active - new_reverse.min(active / 2)).min(FORWARD);
        let spare = forward - active_forward;
        let passive_forward = spare.min(FORWARD - active_forward);
        let active_reverse = new_reverse.min(active - active_forward);
        Self {
            active_forward,
            active_reverse,
            passive_forward,
            reverse,
            spare,
            first_spare: below(draw, spare),
        }
    }

    /// The active rows, and all.
    pub fn sizes(self) -> [u32; 2] {
        [
            self.active_forward + self.active_reverse,
            self.active_forward + self.reverse + 1 + self.passive_forward,
        ]
    }

    /// The place in the set of reverse neighbour number `rank`, which has `new_before` new ones before it.
    pub fn reverse_member(self, rank: u32, new_before: u32, is_new: bool) -> u32 {
        match is_new && new_before < self.active_reverse {
            true => self.active_forward + new_before,
            false => self.sizes()[0] + 1 + rank - new_before.min(self.active_reverse),
        }
    }

    /// The same for an entry of the row's own list, which may be left out.
    pub fn forward_member(self, rank: u32, new_before: u32, is_new: bool) -> Option<u32> {
        if is_new && new_before < self.active_forward {
            return Some(new_before);
        }
        let turn = rank - new_before.min(self.active_forward) + self.first_spare;
        let turn = if turn < self.spare { turn } else { turn - self.spare };
        (turn < self.passive_forward).then_some(self.active_forward + self.reverse + 1 + turn)
    }
}

/// Where visitors start among the rows of a cell, and how many they see. An outsize cell is seen in part.
pub fn visited_part(size: u32, most: u32, draw: u32) -> (u32, u32) {
    let length = size.min(most);
    (below(draw, size - length + 1), length)
}
