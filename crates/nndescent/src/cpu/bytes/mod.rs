//! A compact copy of the rows in bytes.

mod lines;
#[cfg(target_arch = "x86_64")]
mod x86;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_vec};
use warpnear_kernels::simt::math::ROUNDER;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::{Device, Metric, Result};

pub(super) use self::lines::ByteLines;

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
        let mut squares = try_vec(count)?;
        rows.zip(&mut squares)
            .for_each_init(|| vec![0.0; dim], |values, (row, square)| *square = round(values, row));
        Ok((Self { values, dim, is_l1: !metric.has_product_bound() }, squares))
    }

    pub fn row(&self, slot: u32) -> &[u8] {
        bytemuck::cast_slice(&self.values.host()[slot as usize * self.dim..][..self.dim])
    }

    pub fn lines(&self, count: usize) -> ByteLines {
        let is_wide = cfg_select! {
            target_arch = "x86_64" => x86::has_wide(),
            _ => false,
        };
        ByteLines::new([count, self.dim], self.is_l1, is_wide)
    }
}
