//! Keeping the best `k` of a stream.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use warpnear_core::Result;
use warpnear_core::internal::{Spare, check_host_memory};

/// Room for up to this many is taken at once.
const FIRST_ENTRIES: usize = 1024;

/// Ordered by key, then tag. The key is never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    key: f64,
    tag: u64,
}

impl Eq for Entry {}

impl Ord for Entry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.partial_cmp(&other.key).unwrap_or(Ordering::Equal).then(self.tag.cmp(&other.tag))
    }
}

impl PartialOrd for Entry {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The `k` smallest keys offered, each with its tag. Ties go to the lower tag, whatever the order of offers.
#[derive(Clone, Debug)]
pub struct Best {
    k: usize,
    bound: f64,
    kept: BinaryHeap<Entry>,
    /// In a range search, where the bound stays as it is, how many keys were within it.
    within: Option<usize>,
}

impl Best {
    /// The most memory that each kept entry takes, spare capacity included.
    pub const ENTRY_BYTES: usize = 2 * size_of::<Entry>();

    /// Fails unless the host has the memory for each thread to keep `k` entries.
    pub fn check_memory(k: usize) -> Result<()> {
        check_host_memory(k.saturating_mul(Self::ENTRY_BYTES * rayon::current_num_threads()))
    }

    /// Nothing kept yet. Memory is taken only as entries arrive.
    pub fn new(k: usize) -> Self {
        Self { k, bound: f64::INFINITY, kept: BinaryHeap::new(), within: None }
    }

    /// Counts the keys up to `bound`, and keeps any `k` of them.
    pub fn within(k: usize, bound: f64) -> Self {
        Self { bound, within: Some(0), ..Self::new(k) }
    }

    /// How many keys a range search has counted.
    pub fn counted(&self) -> Option<usize> {
        self.within
    }

    /// How many entries are wanted.
    pub fn k(&self) -> usize {
        self.k
    }

    /// No larger key can be kept.
    #[inline]
    pub fn bound(&self) -> f64 {
        self.bound
    }

    /// Keeps the entry if it is among the best so far. A NaN key never is.
    #[inline]
    pub fn offer(&mut self, key: f64, tag: u64) {
        if key <= self.bound {
            self.insert(Entry { key, tag });
        }
    }

    fn insert(&mut self, entry: Entry) {
        if let Some(count) = &mut self.within {
            *count += 1;
            return self.kept.extend((*count <= self.k).then_some(entry));
        }
        if self.kept.len() < self.k {
            if self.kept.capacity() == 0 {
                self.kept = std::mem::take(&mut *Spare::with_capacity(self.k.min(FIRST_ENTRIES))).into();
            }
            self.kept.push(entry);
        } else if let Some(mut worst) = self.kept.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
        if self.kept.len() == self.k {
            self.bound = self.kept.peek().map_or(f64::NEG_INFINITY, |worst| worst.key);
        }
    }

    /// Writes a row of results, padded with id −1 and the distance of an infinite key.
    pub fn write(
        self,
        (ids, distances): (&mut [i64], &mut [f32]),
        id_of: impl Fn(u64) -> i64,
        distance_of: impl Fn(f64) -> f32,
    ) {
        let mut sorted = Spare::from(self.kept.into_vec());
        sorted.sort_unstable();
        let mut entries = sorted.iter();
        for (id, distance) in ids.iter_mut().zip(distances) {
            let (key, found) =
                entries.next().map_or((f64::INFINITY, -1), |entry| (entry.key, id_of(entry.tag)));
            (*id, *distance) = (found, distance_of(key));
        }
    }
}
