//! The update step of Lloyd's iterations, for all codebooks at once. Sums are in fixed point, so their order
//! does not matter.

use super::Codebooks;
use crate::simt::{Atomic, Global, Shared, thread, warp};

/// The part of the sample that a block of [`sum`] takes.
pub const SUM_COLUMNS: u32 = 8;
pub const SUM_ROWS: u32 = 4096;

/// The low word, the high word and the count of each sum.
pub const fn sum_shared_bytes(codewords: u32) -> u32 {
    3 * 4 * SUM_COLUMNS * codewords
}

/// [`update`] has a block for each codebook, and at least a thread for each codeword.
pub const UPDATE_THREADS: u32 = 256;
pub const UPDATE_SHARED_BYTES: u32 = (8 + 8 + 4) * UPDATE_THREADS + 4 * UPDATE_THREADS / warp::LANES;

/// What the last update did to a codebook: it had no empty codeword, it refilled some, or every sub-vector of
/// the sample is one of its codewords.
pub const SETTLED: u32 = 0;
pub const REFILLED: u32 = 1;
pub const PERFECT: u32 = 2;

#[repr(C)]
pub struct Training {
    pub sample: Global<f32>,
    pub rows: u32,
    pub dim: u32,
    /// A byte for each part of each row.
    pub nearest: Global<u8>,
    pub nearest_stride: u32,
    pub codebooks: Codebooks,
    /// For each column, the power of two that makes its values fixed-point numbers.
    pub scales: Global<f32>,
    /// Laid out as the codebooks are. [`update`] returns these and the counts to zero.
    pub sums: Global<u64>,
    /// For each part, the members of each codeword.
    pub counts: Global<u32>,
    pub states: Global<u32>,
    pub to_means: bool,
}

impl Training {
    fn sample_row(&self, row: u32) -> Global<f32> {
        self.sample.offset(u64::from(row) * u64::from(self.dim))
    }
}

/// Adds each value to the sum of its nearest codeword.
pub fn sum(job: &Training) {
    let Codebooks { codewords, split, .. } = job.codebooks;
    let slots = SUM_COLUMNS * codewords;
    let [lows, highs, counts] = [0, 1, 2].map(|array| Shared::<u32>::base().offset(array * slots));
    for index in thread::block_share(3 * slots) {
        lows.store(index, 0);
    }
    thread::sync_threads();

    let strips = job.dim.div_ceil(SUM_COLUMNS);
    let (offset, first_row) =
        (thread::thread_idx_x() % SUM_COLUMNS, thread::block_idx_x() / strips * SUM_ROWS);
    let own_column = thread::block_idx_x() % strips * SUM_COLUMNS + offset;
    let column = own_column.min(job.dim - 1);
    let (part, scale) = (split.part_of(column), job.scales.read(column));
    let counting = column == split.start(part);
    let end = if column == own_column { job.rows.min(first_row + SUM_ROWS) } else { 0 };
    let step = thread::block_dim_x() / SUM_COLUMNS;
    for first in thread::stepping(first_row + thread::thread_idx_x() / SUM_COLUMNS, end, 8 * step) {
        let members = [0, 1, 2, 3, 4, 5, 6, 7].map(|index| {
            let row = (first + index * step).min(end - 1);
            let number = job.nearest.read(u64::from(row) * u64::from(job.nearest_stride) + u64::from(part));
            (number, job.sample_row(row).read(column))
        });
        for index in 0..8 {
            if first + index * step < end {
                let (number, value) = members[index as usize];
                let (slot, fixed) = (u32::from(number) * SUM_COLUMNS + offset, (value * scale) as i64);
                // Shared memory adds 32 bits at a time.
                let (_, carry) = lows.atomic(slot, Atomic::Add, fixed as u32).overflowing_add(fixed as u32);
                highs.atomic(slot, Atomic::Add, ((fixed >> 32) as u32).wrapping_add(carry.into()));
                if counting {
                    counts.atomic(slot, Atomic::Add, 1);
                }
            }
        }
    }
    thread::sync_threads();

    // A thread's slots are all in its own column.
    for slot in thread::block_share(if column == own_column { slots } else { 0 }) {
        let total = u64::from(highs.load(slot)) << 32 | u64::from(lows.load(slot));
        job.sums.atomic(column * codewords + slot / SUM_COLUMNS, Atomic::Add, total);
        if counting {
            job.counts.atomic(part * codewords + slot / SUM_COLUMNS, Atomic::Add, counts.load(slot));
        }
    }
}

/// Moves codewords to their means, and empty ones to the first sub-vectors that equal no other codeword.
pub fn update(job: &Training) {
    let (part, me) = (thread::block_idx_x(), thread::thread_idx_x());
    let Codebooks { codewords, split, .. } = job.codebooks;
    if job.states.load(part) == PERFECT {
        return;
    }
    let columns = || thread::stepping(split.start(part), split.start(part + 1), 1);
    let mut hash = Hash::EMPTY;
    if me < codewords {
        let count = job.counts.load(part * codewords + me);
        job.counts.store(part * codewords + me, 0);
        for column in columns().take_while(|_| count > 0) {
            let (sum, values) = (job.sums.offset(column * codewords + me), job.codebooks.column(column));
            let mean = sum.load(0u32) as i64 as f64 / (f64::from(count) * f64::from(job.scales.read(column)));
            let value = if job.to_means { mean as f32 } else { values.load(me) };
            values.store(me, value);
            sum.store(0u32, 0);
            hash = hash.with(value);
        }
    }
    let [taken, offered] = [0, 1].map(|array| Shared::<u64>::base().offset(array * UPDATE_THREADS));
    let empties = offered.offset(UPDATE_THREADS).cast::<u32>();
    let warp_totals = empties.offset(UPDATE_THREADS);
    taken.store(me, hash.0);
    let is_empty = me < codewords && hash == Hash::EMPTY;
    let (rank, wanted) = rank_in_block(is_empty, warp_totals);
    if is_empty {
        empties.store(rank, me);
    }

    let (mut filled, mut first_row) = (0, 0);
    while filled < wanted && first_row < job.rows {
        // Past the end, the last row is offered again, and refused as a repeat.
        let candidate = job.sample_row((first_row + me).min(job.rows - 1));
        let hash = columns().fold(Hash::EMPTY, |hash, column| hash.with(candidate.read(column)));
        offered.store(me, hash.0);
        thread::sync_threads();
        let is_new = !hash.is_among(taken, codewords) && !hash.is_among(offered, me);
        let (rank, found) = rank_in_block(is_new, warp_totals);
        if is_new && filled + rank < wanted {
            let number = empties.load(filled + rank);
            taken.store(number, hash.0);
            columns().for_each(|column| job.codebooks.column(column).store(number, candidate.read(column)));
        }
        (filled, first_row) = (filled + found, first_row + UPDATE_THREADS);
    }
    if me == 0 {
        job.states.store(
            part,
            if filled < wanted {
                PERFECT
            } else if wanted > 0 {
                REFILLED
            } else {
                SETTLED
            },
        );
    }
}

/// Stands for a sub-vector, whatever its width. That of one or more values is odd.
#[derive(Clone, Copy, PartialEq)]
struct Hash(u64);

impl Hash {
    const EMPTY: Self = Self(0);

    fn with(self, value: f32) -> Self {
        let mixed = (self.0 ^ u64::from((value + 0.0).to_bits()) << 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9).rotate_left(32) | 1)
    }

    fn is_among(self, others: Shared<u64>, count: u32) -> bool {
        thread::stepping(0, count, 1).fold(false, |found, index| found | (others.load(index) == self.0))
    }
}

/// How many lower threads vote yes, and how many in the whole block. Shared memory that the block used
/// before the call may be used afresh after it.
fn rank_in_block(vote: bool, warp_totals: Shared<u32>) -> (u32, u32) {
    let votes = warp::ballot(vote);
    if warp::lane_id() == 0 {
        warp_totals.store(warp::warp_id(), votes.count_ones());
    }
    thread::sync_threads();
    let (mut rank, mut total) = (warp::count_below(votes), 0);
    for warp in 0..UPDATE_THREADS / warp::LANES {
        let count = warp_totals.load(warp);
        rank += if warp < warp::warp_id() { count } else { 0 };
        total += count;
    }
    thread::sync_threads();
    (rank, total)
}
