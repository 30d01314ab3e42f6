//! Memory for the best keys of each block.

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Result};
use warpnear_kernels::search::best::Heap;

/// The most keys that a block keeps in shared memory.
const SHARED_KEYS: usize = 8192;

/// Room for each block of a launch to find its `k` best keys.
pub struct Heaps {
    /// The job's field.
    pub heap: Heap,
    _spill: Buffer<u64>,
}

impl Heaps {
    fn capacity(k: usize, threads: u32) -> usize {
        // Twice k would do for the keys. The rest holds the bins of `finish`.
        (4 * k).max(4 * threads as usize).clamp(256, 1 << 31).next_power_of_two()
    }

    /// The scratch memory that each block takes.
    pub fn block_bytes(k: usize) -> usize {
        let capacity = Self::capacity(k, 0);
        if capacity > SHARED_KEYS { capacity * size_of::<u64>() } else { 0 }
    }

    /// A `k` of zero counts as one.
    pub fn new(device: &Device, k: usize, blocks: usize, threads: u32) -> Result<Self> {
        Error::check_range("the number of results for one query on a GPU", k, 0..=1 << 30)?;
        let spill = Buffer::unwritten(device, blocks * Self::block_bytes(k) / size_of::<u64>())?;
        let heap =
            Heap { spill: spill.global(), capacity: Self::capacity(k, threads) as u32, k: k.max(1) as u32 };
        Ok(Self { heap, _spill: spill })
    }
}

/// The threads of a block that keeps the best `kept` of one query's `candidates`.
pub fn ranking_threads(device: &Device, queries: usize, candidates: usize, kept: usize) -> u32 {
    match queries {
        // With a multiprocessor to itself, a block gives each candidate a team if it can.
        few if few <= super::multiprocessors(device) => {
            (8 * candidates).clamp(128, 512).next_power_of_two() as u32
        }
        2048.. if kept <= 32 && candidates <= 256 => 64,
        _ => 128,
    }
}
