//! RaBitQ's rotation, which its kernel describes. The CPU rounds just as that does.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::rabitq::ROTATE;
use warpnear_kernels::quant::rabitq::hadamard::{
    RADIX, ROUNDS, Rotate, mixed, shared_words, window, window_start,
};
use warpnear_search::internal::cpu::isa::Isa;
use warpnear_search::internal::cpu::widen;
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::{Matrix, Vectors};

const THREADS: u32 = 256;

/// Rayon hands out at least this many values at a time.
const VALUES_PER_TASK: usize = 1 << 14;

pub(crate) fn sign_count(dim: usize) -> usize {
    ROUNDS as usize * dim
}

/// 1 or −1 for each column, round after round.
pub(crate) fn random_signs(dim: usize, seed: u64) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..sign_count(dim)).map(|_| if random.random() { 1.0 } else { -1.0 }).collect()
}

/// A random rotation in a few passes over a row.
pub struct Hadamard {
    pub(super) signs: Vec<f32>,
    /// The same as the kernel takes them.
    flips: Buffer<u8>,
}

impl Hadamard {
    /// One for rows of this length in host memory.
    pub fn random(dim: usize, seed: u64) -> Result<Self> {
        Self::new(&Device::cpu(), &random_signs(dim, seed))
    }

    /// Rotates a row where it lies, or back.
    pub fn turn_on_host(&self, row: &mut [f32], inverts: bool) {
        Isa::best(
            #[inline(always)]
            |isa| self.turn_row(isa, row, inverts),
        );
    }

    pub(super) fn new(device: &Device, signs: &[f32]) -> Result<Self> {
        let dim = signs.len() / ROUNDS as usize;
        let flips = (0..dim).map(|column| {
            signs.chunks(dim).rfold(0, |bits, round| bits << 1 | u8::from(round[column] < 0.0))
        });
        Ok(Self { signs: signs.to_vec(), flips: Buffer::from_vec(device, flips.collect())? })
    }

    pub(super) fn turn(&self, rows: Vectors, inverts: bool, product: &mut Matrix<f32>) -> Result<()> {
        let (device, dim) = (self.flips.device(), rows.dim());
        if device.is_cpu() {
            let product = product.buffer_mut().host_mut().par_chunks_mut(dim).enumerate();
            product.with_min_len(VALUES_PER_TASK.div_ceil(dim)).for_each(|(number, row)| {
                widen(rows.element_type(), rows.bytes().host_row(number), row);
                self.turn_on_host(row, inverts);
            });
            return Ok(());
        }
        let (size, scale) = window_and_scale(dim);
        let lanes = (size / RADIX).clamp(8, THREADS);
        let job = Rotate {
            rows: kernel_rows(rows),
            count: rows.rows() as u32,
            lanes,
            flips: self.flips.global(),
            scale,
            inverts,
            product: product.buffer().global(),
        };
        let block_rows = THREADS / lanes;
        let launch = Launch::new(rows.rows().div_ceil(block_rows as usize), THREADS);
        // SAFETY: there are flips for each column, and the product has the rows' shape.
        unsafe { device.launch(&ROTATE, launch.shared(4 * block_rows * shared_words(dim as u32)), &job) }
    }

    #[inline(always)]
    fn turn_row(&self, isa: Isa, row: &mut [f32], inverts: bool) {
        let (dim, (size, scale)) = (row.len(), window_and_scale(row.len()));
        for step in 0..ROUNDS {
            let round = if inverts { ROUNDS - 1 - step } else { step };
            let signs = &self.signs[round as usize * dim..][..dim];
            let start = window_start(dim as u32, round) as usize;
            if inverts {
                mix(row)
            } else {
                flip(row, signs)
            }
            isa.hadamard(&mut row[start..][..size as usize], scale);
            if inverts { flip(row, signs) } else { mix(row) }
        }
    }
}

/// How many values each transform takes, and what keeps their length.
#[inline(always)]
fn window_and_scale(dim: usize) -> (u32, f32) {
    let size = window(dim as u32);
    (size, f64::from(size).sqrt().recip() as f32)
}

#[inline(always)]
fn flip(row: &mut [f32], signs: &[f32]) {
    row.iter_mut().zip(signs).for_each(|(value, sign)| *value *= sign);
}

#[inline(always)]
fn mix(row: &mut [f32]) {
    if !row.len().is_power_of_two() {
        let (first, second) = row.split_at_mut(row.len().div_ceil(2));
        first.iter_mut().zip(second).for_each(|(a, b)| [*a, *b] = mixed(*a, *b));
    }
}
