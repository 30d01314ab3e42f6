//! A random rotation in O(D log D), without padding.
//!
//! Each of four rounds flips signs at random, and applies a Walsh-Hadamard transform to a *window*: the first or, in
//! turn, the last P values, where P is the largest power of two in D. If that leaves some out, it then mixes the
//! row's two halves. Every step is its own inverse.

use core::f32::consts::FRAC_1_SQRT_2;

use crate::search::rows::Rows;
use crate::simt::thread::{block_dim_x, block_idx_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Global, Shared};

pub const ROUNDS: u32 = 4;

/// A thread takes this many values through three stages of a transform at once.
pub const RADIX: u32 = 8;

/// Longer rows are worked on where they are written.
const MOST_SHARED_DIM: u32 = 8192;

pub fn window(dim: u32) -> u32 {
    1 << dim.max(1).ilog2()
}

pub fn window_start(dim: u32, round: u32) -> u32 {
    round % 2 * (dim - window(dim))
}

/// What two values from the halves become.
#[inline(always)]
pub fn mixed(a: f32, b: f32) -> [f32; 2] {
    let (a, b) = (a * FRAC_1_SQRT_2, b * FRAC_1_SQRT_2);
    [a + b, a - b]
}

/// The shared memory that a row takes. A gap after every eight values spreads a pass over the banks.
pub fn shared_words(dim: u32) -> u32 {
    if dim <= MOST_SHARED_DIM { dim + dim / RADIX } else { 0 }
}

#[repr(C)]
pub struct Rotate {
    pub rows: Rows,
    pub count: u32,
    /// The threads that share a row: a power of two, up to the block.
    pub lanes: u32,
    /// For each column, bit `r` says whether round `r` flips it.
    pub flips: Global<u8>,
    /// One over the root of the window.
    pub scale: f32,
    pub inverts: bool,
    pub product: Global<f32>,
}

/// A thread's part in one row.
#[derive(Clone, Copy)]
struct Work<const SPILLS: bool> {
    /// Zero where there is no row, and the thread only meets the barriers.
    dim: u32,
    lane: u32,
    lanes: u32,
    shared: Shared<f32>,
    /// Where the row is if it `SPILLS`.
    spill: Global<f32>,
}

impl<const SPILLS: bool> Work<SPILLS> {
    fn load(self, column: u32) -> f32 {
        if !SPILLS { self.shared.load(column + column / RADIX) } else { self.spill.load(column) }
    }

    fn store(self, column: u32, value: f32) {
        match SPILLS {
            false => self.shared.store(column + column / RADIX, value),
            true => self.spill.store(column, value),
        }
    }

    /// All between two transforms: the flips whose bits are in `before`, perhaps a mix, and the flips in `after`.
    fn flip_and_mix(self, flips: Global<u8>, [before, after]: [u32; 2], mixes: bool) {
        let second_half = self.dim.div_ceil(2);
        for column in stepping(self.lane, second_half, self.lanes) {
            // The middle of an odd row has no partner.
            let has_partner = column + second_half < self.dim;
            let columns = [column, if has_partner { column + second_half } else { column }];
            let bits = columns.map(|column| u32::from(flips.read(column)));
            let flipped = |values: [f32; 2], mask: u32| {
                [0, 1].map(|side| if bits[side] & mask == 0 { values[side] } else { -values[side] })
            };
            let [a, b] = flipped(columns.map(|column| self.load(column)), before);
            let [a, b] = flipped(if mixes && has_partner { mixed(a, b) } else { [a, b] }, after);
            self.store(columns[0], a);
            self.store(columns[1], b);
        }
    }

    /// Up to three stages of the transform of `size` values from `start`. The first joins values `stride` apart.
    fn pass(self, window @ [_, size]: [u32; 2], stride: u32, scale: f32) {
        match size >> stride.trailing_zeros() {
            RADIX.. if !SPILLS => self.butterflies(RADIX, window, stride, scale),
            4 if !SPILLS => self.butterflies(4, window, stride, scale),
            radix => self.butterflies(radix.min(RADIX), window, stride, scale),
        }
    }

    /// Inlined, so that the usual radixes are constants.
    #[inline(always)]
    fn butterflies(self, radix: u32, [start, size]: [u32; 2], stride: u32, scale: f32) {
        for item in stepping(self.lane, size.min(self.dim) >> radix.trailing_zeros(), self.lanes) {
            let first = start + (item & !(stride - 1)) * radix + (item & (stride - 1));
            let mut values = [0.0; RADIX as usize];
            for index in 0..RADIX {
                if index < radix {
                    values[index as usize] = self.load(first + index * stride) * scale;
                }
            }
            for stage in 0..3 {
                let gap = 1 << stage;
                for low in 0..RADIX as usize {
                    if low & gap == 0 && (gap as u32) < radix {
                        let (a, b) = (values[low], values[low | gap]);
                        (values[low], values[low | gap]) = (a + b, a - b);
                    }
                }
            }
            for index in 0..RADIX {
                if index < radix {
                    self.store(first + index * stride, values[index as usize]);
                }
            }
        }
    }
}

/// Needs [`shared_words`] for each of a block's rows.
pub fn rotate(job: &Rotate) {
    if shared_words(job.rows.format.dim) == 0 { turn::<true>(job) } else { turn::<false>(job) }
}

fn turn<const SPILLS: bool>(job: &Rotate) {
    let (dim, shift) = (job.rows.format.dim, job.lanes.trailing_zeros());
    let (size, slot) = (window(dim), thread_idx_x() >> shift);
    let row = u64::from(block_idx_x()) * u64::from(block_dim_x() >> shift) + u64::from(slot);
    let (from, to) = (job.rows.row(row as u32), job.product.offset(row * u64::from(dim)));
    let work = Work::<SPILLS> {
        dim: if row < job.count.into() { dim } else { 0 },
        lane: thread_idx_x() & (job.lanes - 1),
        lanes: job.lanes,
        shared: Shared::base().offset(slot * shared_words(dim)),
        spill: to,
    };
    let own_columns = || stepping(work.lane, work.dim, work.lanes);
    own_columns().for_each(|column| work.store(column, job.rows.format.value(from, column)));
    sync_threads();
    for step in stepping(0, ROUNDS + 1, 1) {
        // The flips have no bit for a fifth round.
        let (masks, mixes) =
            if job.inverts { ([1 << (ROUNDS - step), 0], step < ROUNDS) } else { ([0, 1 << step], step > 0) };
        work.flip_and_mix(job.flips, masks, mixes && size < dim);
        sync_threads();
        let (start, mut stride) = (window_start(dim, step + u32::from(job.inverts)), 1);
        while step < ROUNDS && stride < size {
            work.pass([start, size], stride, if stride == 1 { job.scale } else { 1.0 });
            sync_threads();
            stride *= RADIX;
        }
    }
    own_columns().for_each(|column| to.store(column, work.load(column)));
}
