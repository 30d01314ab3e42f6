//! A rotation by a square matrix.

use warpnear_core::internal::{Buffer, try_collect, try_vec};
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::codecs::rotate::TILE_COLUMNS;
use warpnear_tensor::{Matrix, Vectors};

use super::{cpu, gpu, polar};
use crate::Codec;
use crate::coder::check_numbers;

/// An orthogonal matrix `A`, which turns a vector `x` into `Ax`. Each value is summed in the order of the columns.
pub(super) struct Dense {
    pub matrix: Vec<f32>,
    /// What rows are multiplied by from the right: the transpose of `A`, and `A` for the way back.
    /// Their rows are padded with zeros, so that whole tiles can be read.
    forward: Buffer<f32>,
    backward: Buffer<f32>,
}

impl Dense {
    pub fn new(device: &Device, dim: usize, matrix: &[f32]) -> Result<Self> {
        Codec::Flat.check_shape(dim)?;
        check_numbers(&format!("a rotation in {dim} dimensions"), matrix, dim * dim)?;
        polar::check_orthogonal(matrix, dim)?;
        let stride = dim.next_multiple_of(TILE_COLUMNS as usize);
        let (mut forward, mut backward) = (try_vec(dim * stride)?, try_vec(dim * stride)?);
        for (row, values) in matrix.chunks(dim).enumerate() {
            backward[row * stride..][..dim].copy_from_slice(values);
            forward.chunks_mut(stride).zip(values).for_each(|(to, &value)| to[row] = value);
        }
        let (forward, backward) = (Buffer::from_vec(device, forward)?, Buffer::from_vec(device, backward)?);
        Ok(Self { matrix: try_collect(matrix.iter().copied())?, forward, backward })
    }

    pub fn turn(&self, rows: Vectors, inverts: bool, product: &mut Matrix<f32>) -> Result<()> {
        let factor = if inverts { &self.backward } else { &self.forward };
        if factor.device().is_cpu() {
            cpu::multiply(rows, factor.host(), product.buffer_mut().host_mut());
            return Ok(());
        }
        gpu::multiply(rows, factor, product)
    }
}
