//! The ids that a search may return.

use crate::simt::Global;

/// Marks an unused slot of a hash table. As an id it is −1, which no row has.
pub const VACANT: u64 = u64::MAX;

/// How a set of ids is laid out in words.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The id of a bitmap's first bit.
    pub first: i64,
    /// The number of the last bit, or of the last slot, of which there is a power of two.
    pub last: u64,
    /// Whether the words are a table of ids with linear probing, and not a bitmap.
    pub hashed: bool,
    /// Whether the set holds the ids that are forbidden.
    pub denies: bool,
}

impl Shape {
    /// The slot at which a table's search for `id` starts.
    pub fn home(self, id: i64) -> u64 {
        let mixed = (id as u64 ^ id as u64 >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed.rotate_left(32) & self.last
    }

    #[inline(always)]
    pub fn allows(self, id: i64, word: impl Fn(u64) -> u64) -> bool {
        if !self.hashed {
            let bit = id.wrapping_sub(self.first) as u64;
            return (bit <= self.last && word(bit / 64) >> (bit % 64) & 1 != 0) != self.denies;
        }
        let mut slot = self.home(id);
        loop {
            match word(slot) {
                VACANT => return self.denies,
                held if held == id as u64 => return !self.denies,
                _ => slot = (slot + 1) & self.last,
            }
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IdSet {
    /// Null allows every id.
    pub words: Global<u64>,
    pub shape: Shape,
}

impl IdSet {
    pub const ALL: Self =
        Self { words: Global::NULL, shape: Shape { first: 0, last: 0, hashed: false, denies: true } };

    pub fn is_all(self) -> bool {
        self.words.is_null()
    }

    #[inline(always)]
    pub fn allows(self, id: i64) -> bool {
        self.is_all() || self.shape.allows(id, |index| self.words.read(index))
    }
}
