//! The rotation that may come before product quantization.

mod cpu;
mod gpu;
mod learn;
mod polar;

use std::fmt;

use warpnear_core::internal::{Buffer, try_collect, try_vec};
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::codecs::rotate::TILE_COLUMNS;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Matrix, Vectors};

use crate::batch::Batch;
use crate::coder::check_numbers;
use crate::{Codec, Rotation, pq};

/// An orthogonal matrix `A` on a device, which turns a vector `x` into `Ax`.
///
/// Each value is summed in the order of the columns, so it depends neither on the device nor on the batch. A
/// row with a NaN or an infinity still has one afterwards. Calls on a card only queue work.
pub struct Rotator {
    dim: usize,
    matrix: Vec<f32>,
    /// What rows are multiplied by from the right: the transpose of `A`, and `A` for the way back.
    /// Their rows are padded with zeros, so that whole tiles can be read.
    forward: Buffer<f32>,
    backward: Buffer<f32>,
}

impl Rotator {
    /// The rotation that `codec` asks for, if any. A learned one is trained on the usable rows of `batch`,
    /// which may be on another device.
    pub fn train(device: &Device, codec: Codec, batch: Batch, seed: u64) -> Result<Option<Self>> {
        let dim = batch.dim();
        codec.check_shape(dim)?;
        let matrix = match (codec.rotation(), pq::Shape::of(codec, dim)) {
            (Rotation::Random, _) => polar::random_rotation(dim, seed)?,
            (Rotation::Learned, Some(shape)) => {
                learn::learn(codec, shape, pq::sample(device, shape, &batch, seed)?, seed)?
            }
            _ => return Ok(None),
        };
        Self::from_matrix(device, dim, &matrix).map(Some)
    }

    /// Takes `A`, row after row, as Faiss stores it.
    pub fn from_matrix(device: &Device, dim: usize, matrix: &[f32]) -> Result<Self> {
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
        device.synchronize()?;
        Ok(Self { dim, matrix: try_collect(matrix.iter().copied())?, forward, backward })
    }

    /// `A`, row after row.
    pub fn matrix(&self) -> &[f32] {
        &self.matrix
    }

    /// A copy on another device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Self::from_matrix(device, self.dim, &self.matrix)
    }

    /// Rotates rows, which are first copied whole to this rotator's device if they are elsewhere.
    pub fn apply<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<Matrix<f32>> {
        self.multiply(rows.into(), &self.forward)
    }

    /// Undoes [`apply`](Self::apply).
    pub fn invert<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<Matrix<f32>> {
        self.multiply(rows.into(), &self.backward)
    }

    fn multiply(&self, rows: Vectors, factor: &Buffer<f32>) -> Result<Matrix<f32>> {
        rows.check_limits()?;
        rows.check_dim("vectors", self.dim)?;
        let (device, mut staging) = (factor.device(), Staging::default());
        let rows = rows.on(device, &mut staging)?;
        let mut product = Matrix::unwritten(device, [rows.rows(), self.dim])?;
        if device.is_cpu() {
            cpu::multiply(rows, factor.host(), product.buffer_mut().host_mut());
        } else {
            gpu::multiply(rows, factor, &mut product)?;
        }
        Ok(product)
    }
}

impl fmt::Debug for Rotator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a rotation in {} dimensions on {}", self.dim, self.forward.device())
    }
}
