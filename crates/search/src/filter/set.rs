//! A set of ids as words that a kernel can read too: a bitmap where they are dense, else a hash table.

use std::collections::HashSet;

use warpnear_core::Result;
use warpnear_core::internal::{reserved, try_collect, try_vec};
use warpnear_kernels::search::id_set::{Shape, VACANT};

use super::Amendment;

/// A bitmap is quicker, so it may take this many bits for each id, twice as many as a table at its emptiest.
const MOST_BITS_PER_ID: u64 = 512;

pub(super) struct Set {
    pub shape: Shape,
    pub words: Vec<u64>,
    len: usize,
}

/// The ids but −1.
pub(super) fn collect(ids: impl Iterator<Item = i64>) -> Result<Vec<i64>> {
    let mut all = try_collect(ids)?;
    all.retain(|&id| id != -1);
    Ok(all)
}

impl Set {
    /// No id is −1.
    pub fn new(ids: &[i64], denies: bool) -> Result<Self> {
        let first = ids.iter().copied().min().unwrap_or(0);
        let last = ids.iter().copied().max().unwrap_or(0).abs_diff(first);
        if last / MOST_BITS_PER_ID <= ids.len() as u64 {
            let mut words = try_vec::<u64>(last as usize / 64 + 1)?;
            for bit in ids.iter().map(|id| id.abs_diff(first) as usize) {
                words[bit / 64] |= 1 << (bit % 64);
            }
            return Ok(Self::of_bits(words, first, last, denies));
        }
        let mut words = try_vec((2 * ids.len()).next_power_of_two())?;
        words.fill(VACANT);
        let (shape, mut len) = (Shape { first: 0, last: words.len() as u64 - 1, hashed: true, denies }, 0);
        for &id in ids {
            let mut slot = shape.home(id);
            while words[slot as usize] != VACANT && words[slot as usize] != id as u64 {
                slot = (slot + 1) & shape.last;
            }
            len += usize::from(words[slot as usize] == VACANT);
            words[slot as usize] = id as u64;
        }
        Ok(Self { shape, words, len })
    }

    /// A bit for each id from `first` to `last` after that, in at least one word.
    pub fn of_bits(words: Vec<u64>, first: i64, last: u64, denies: bool) -> Self {
        assert!(last / 64 < words.len() as u64);
        let len = words.iter().map(|word| word.count_ones() as usize).sum();
        Self { shape: Shape { first, last, hashed: false, denies }, words, len }
    }

    /// A copy that has each of these ids or not. No id is −1, or is both to come and to go.
    pub fn amended(&self, changes: &[Amendment]) -> Result<Self> {
        let Shape { first, last, hashed, denies } = self.shape;
        let new = || changes.iter().filter(|&&(_, comes)| comes).map(|&(id, _)| id);
        let last = new().map(|id| id.wrapping_sub(first) as u64).fold(last, u64::max);
        if hashed || new().any(|id| id < first) || last / MOST_BITS_PER_ID > (self.len + changes.len()) as u64
        {
            let mut changed = HashSet::new();
            reserved::<i64>(changed.try_reserve(changes.len()), changes.len())?;
            changed.extend(changes.iter().map(|&(id, _)| id));
            return Self::new(
                &try_collect(self.ids().filter(|id| !changed.contains(id)).chain(new()))?,
                denies,
            );
        }
        let mut words = try_vec::<u64>((last as usize / 64 + 1).max(self.words.len()))?;
        words[..self.words.len()].copy_from_slice(&self.words);
        for &(id, comes) in changes.iter().filter(|&&(id, _)| id.wrapping_sub(first) as u64 <= last) {
            let bit = id.wrapping_sub(first) as usize;
            words[bit / 64] = words[bit / 64] & !(1 << (bit % 64)) | u64::from(comes) << (bit % 64);
        }
        Ok(Self::of_bits(words, first, last, denies))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn allows(&self, id: i64) -> bool {
        self.shape.allows(id, |index| self.words[index as usize])
    }

    /// The ids, in no particular order.
    pub fn ids(&self) -> Box<dyn Iterator<Item = i64> + '_> {
        if self.shape.hashed {
            return Box::new(self.words.iter().filter(|&&word| word != VACANT).map(|&word| word as i64));
        }
        Box::new(set_bits(&self.words).map(|bit| self.shape.first.wrapping_add(bit as i64)))
    }

    /// How many of the ids are in `0..rows`.
    pub fn count_below(&self, rows: usize) -> usize {
        let Shape { first, last, hashed, .. } = self.shape;
        if !hashed && first >= 0 && first as u64 + last < rows as u64 {
            return self.len;
        }
        self.ids().filter(|&id| (id as u64) < rows as u64).count()
    }
}

/// The numbers of the bits that are set, ascending.
pub fn set_bits<W: Copy + Into<u64>>(words: &[W]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let mut left: u64 = word.into();
        std::iter::from_fn(move || {
            let bit = (left != 0).then(|| index * 8 * size_of::<W>() + left.trailing_zeros() as usize);
            left &= left.wrapping_sub(1);
            bit
        })
    })
}
