//! The rows that wait to be measured, roughly in the order of their floors.
//!
//! Most are never taken, and a heap would mispredict a branch for each. So they lie in buckets of floors that differ by under
//! a hundredth, which is far less than their error. Within a bucket the latest comes first.

use warpnear_core::internal::try_reserve;
use warpnear_kernels::simt::math::ordered_bits;
use warpnear_tensor::Result;

/// A bucket is the sign, the exponent and the first seven bits of a floor.
const IGNORED_BITS: u32 = 16;
const BUCKETS: usize = 64 * 64;

/// It takes the rows that are not wanted after all, which spares a branch.
const LAST: u32 = BUCKETS as u32 - 1;

/// The bucket of the score that a walk starts from. Scores mostly fall.
const START: u32 = LAST - LAST / 4;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Node {
    floor: f32,
    row: u32,
    /// The one that came to its bucket before it.
    next: u32,
}

pub(super) struct Queue {
    nodes: Vec<Node>,
    used: usize,
    /// The latest node of each bucket that has any.
    heads: [u32; BUCKETS],
    /// A bit for each such bucket, and one for each of those words that is not zero.
    filled: [u64; 64],
    summary: u64,
    /// What the first bucket stands for.
    base: i32,
}

impl Default for Queue {
    fn default() -> Self {
        Self { nodes: Vec::new(), used: 0, heads: [NONE; BUCKETS], filled: [0; 64], summary: 0, base: 0 }
    }
}

impl Queue {
    /// Empties it, for floors around this score.
    #[inline(always)]
    pub fn clear(&mut self, score: f32) {
        (self.used, self.filled, self.summary) = (0, [0; 64], 0);
        self.base = (ordered_bits(score) >> IGNORED_BITS) as i32 - START as i32;
    }

    pub fn bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>()
    }

    #[inline(always)]
    fn bucket_of(&self, floor: f32) -> u32 {
        ((ordered_bits(floor) >> IGNORED_BITS) as i32 - self.base).clamp(0, LAST as i32 - 1) as u32
    }

    /// Adds those of up to `most` rows, with their floors, that are wanted.
    #[inline(always)]
    pub fn extend(&mut self, most: usize, rows: impl Iterator<Item = (u32, f32, bool)>) -> Result<()> {
        if self.used + most > self.nodes.len() {
            try_reserve(&mut self.nodes, most)?;
            self.nodes.resize(self.nodes.capacity().min(NONE as usize), Node::default());
        }
        let (mut used, mut summary) = (self.used, self.summary);
        for (row, floor, is_wanted) in rows {
            let bucket = (self.bucket_of(floor) | u32::from(is_wanted).wrapping_sub(1)) as usize % BUCKETS;
            let word = self.filled[bucket / 64];
            let next = self.heads[bucket] | (word >> (bucket % 64) & 1).wrapping_sub(1) as u32;
            self.nodes[used] = Node { floor, row, next };
            (self.heads[bucket], self.filled[bucket / 64]) = (used as u32, word | 1 << (bucket % 64));
            (used, summary) = (used + usize::from(is_wanted), summary | 1 << (bucket / 64));
        }
        (self.used, self.summary) = (used, summary);
        Ok(())
    }

    /// Takes a row from the lowest bucket, and drops those on the way that are not below `limit` or not wanted.
    #[inline(always)]
    pub fn take(&mut self, limit: f32, mut is_wanted: impl FnMut(u32) -> bool) -> Option<u32> {
        let last = self.bucket_of(limit) as usize;
        loop {
            let group = self.summary.trailing_zeros() as usize;
            let word = *self.filled.get(group)?;
            let bucket =
                Some(64 * group + word.trailing_zeros() as usize).filter(|&bucket| bucket <= last)?;
            let Node { floor, row, next } = self.nodes[self.heads[bucket] as usize];
            let left = word & word.wrapping_sub((next == NONE).into());
            (self.heads[bucket], self.filled[group]) = (next, left);
            self.summary ^= u64::from(left == 0) << group;
            if floor < limit && is_wanted(row) {
                return Some(row);
            }
        }
    }
}

#[test]
fn it_gives_every_wanted_row_below_the_limit_and_the_lowest_first() -> Result<()> {
    let floors = [3.0, 1e30, -7.0, 2.0, 2.001, 0.0, 500.0, 9.0, 40.0, 9.01];
    let mut queue = Queue::default();
    for (limit, expected) in [(9.005, &[5, 2, 4, 3, 7][..]), (f32::INFINITY, &[5, 2, 4, 3, 9, 7, 6, 1])] {
        queue.clear(4.0);
        queue.extend(floors.len(), (0..).zip(floors).map(|(row, floor)| (row, floor, row != 0)))?;
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.take(limit, |row| row != 8))), expected);
    }
    Ok(())
}
