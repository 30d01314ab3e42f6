//! A compact copy of the rows in bytes, and its sums by AVX2.

use bytemuck::cast_slice_mut;
use rayon::prelude::*;
use warpnear_core::internal::Buffer;
use warpnear_kernels::nndescent::pack::ROUNDER;
use warpnear_tensor::internal::cpu::simd;
use warpnear_tensor::{Device, Metric, Result};

use super::products::BLOCK;

/// What a vector register holds.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(32))]
struct Piece([u8; 32]);

/// The rows by slot, rounded as a card rounds them.
pub(super) struct Compact {
    values: Buffer<i8>,
    dim: usize,
    is_l1: bool,
}

impl Compact {
    /// Whether the processor can compare bytes.
    pub fn is_possible() -> bool {
        cfg_select! {
            target_arch = "x86_64" => is_x86_feature_detected!("avx2"),
            _ => false,
        }
    }

    /// `read` gives a slot's values in the joins' space. Also returns each rounded row's squared length.
    pub fn new(
        device: &Device,
        [count, dim]: [usize; 2],
        metric: Metric,
        read: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<(Self, Vec<f32>)> {
        assert!(Self::is_possible());
        let mut values = Buffer::unwritten(device, count * dim)?;
        let round = |row: &mut Vec<f32>, (slot, bytes): (usize, &mut [i8])| {
            read(slot, row);
            simd::vectorized(
                #[inline(always)]
                || {
                    for (byte, value) in bytes.iter_mut().zip(row.iter_mut()) {
                        let shifted = value.clamp(-128.0, 127.0) + ROUNDER;
                        (*byte, *value) = (shifted.to_bits() as i8, shifted - ROUNDER);
                    }
                },
            );
            simd::dot(row, row)
        };
        let rows = values.host_mut().par_chunks_mut(dim).enumerate();
        let squares = rows.map_init(|| vec![0.0; dim], round).collect();
        Ok((Self { values, dim, is_l1: metric == Metric::L1 }, squares))
    }

    pub fn row(&self, slot: u32) -> &[u8] {
        bytemuck::cast_slice(&self.values.host()[slot as usize * self.dim..][..self.dim])
    }

    pub fn lines(&self, count: usize) -> ByteLines {
        let stride = (self.dim * if self.is_l1 { 1 } else { 2 }).div_ceil(size_of::<Piece>());
        ByteLines { pieces: vec![Piece::default(); count * stride], stride, is_l1: self.is_l1 }
    }
}

/// Rows that are padded with zeros: of unsigned bytes under `l1`, and else of 16-bit numbers.
pub(super) struct ByteLines {
    pieces: Vec<Piece>,
    stride: usize,
    is_l1: bool,
}

impl ByteLines {
    /// Puts a [row](Compact::row) on a line.
    pub fn set(&mut self, line: usize, row: &[u8]) {
        let (line, is_l1) = (&mut self.pieces[line * self.stride..][..self.stride], self.is_l1);
        simd::vectorized(
            #[inline(always)]
            || match is_l1 {
                true => cast_slice_mut(line)
                    .iter_mut()
                    .zip(row)
                    .for_each(|(to, byte): (&mut u8, _)| *to = byte ^ 0x80),
                false => cast_slice_mut(line)
                    .iter_mut()
                    .zip(row)
                    .for_each(|(to, &byte): (&mut i16, _)| *to = (byte as i8).into()),
            },
        );
    }

    /// The sums of the [`BLOCK`] lines from `active` with those from `others`: distances under `l1`, else products.
    pub fn compare(&self, active: usize, others: usize) -> [[f32; BLOCK]; BLOCK] {
        let lines = |first: usize| &self.pieces[first * self.stride..][..BLOCK * self.stride];
        cfg_select! {
            // SAFETY: there is a compact copy only where the processor has the instructions.
            target_arch = "x86_64" => unsafe {
                let compare = if self.is_l1 { avx2::compare::<true> } else { avx2::compare::<false> };
                compare(lines(active), lines(others), self.stride)
            },
            _ => unreachable!("no instructions for {} pieces", lines(active).len() + lines(others).len()),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{BLOCK, Piece};

    #[target_feature(enable = "avx2")]
    pub fn compare<const L1: bool>(
        active: &[Piece],
        others: &[Piece],
        stride: usize,
    ) -> [[f32; BLOCK]; BLOCK] {
        let others: [&[Piece]; BLOCK] = std::array::from_fn(|line| &others[line * stride..][..stride]);
        let mut totals = [[0.0; BLOCK]; BLOCK];
        // Two rows at a time leave the sums in registers.
        for (pair, totals) in totals.chunks_exact_mut(2).enumerate() {
            let active =
                [&active[2 * pair * stride..][..stride], &active[(2 * pair + 1) * stride..][..stride]];
            let mut sums = [[_mm256_setzero_si256(); BLOCK]; 2];
            for at in 0..stride {
                for other in 0..BLOCK {
                    for row in 0..2 {
                        let (a, b) = (cast(active[row][at]), cast(others[other][at]));
                        let terms = if L1 { _mm256_sad_epu8(a, b) } else { _mm256_madd_epi16(a, b) };
                        sums[row][other] = _mm256_add_epi32(sums[row][other], terms);
                    }
                }
            }
            for (totals, [a, b, c, d]) in totals.iter_mut().zip(sums) {
                let [low, high] = cast(_mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d)));
                *totals = cast(_mm_cvtepi32_ps(_mm_add_epi32(low, high)));
            }
        }
        totals
    }
}
