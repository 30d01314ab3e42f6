//! The rotation that may come before a codec.

mod cpu;
mod dense;
mod gpu;
pub(crate) mod hadamard;
mod learn;
mod polar;

use std::fmt;

use warpnear_core::{Device, Result};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Matrix, Vectors};

use self::dense::Dense;
use self::hadamard::Hadamard;
use crate::batch::Batch;
use crate::coder::Coder;
use crate::{Codec, Rotation, pq};

enum Kind {
    Dense(Dense),
    Hadamard(Hadamard),
}

/// A rotation on a device.
///
/// Its values depend neither on the device nor on the batch. A row with a NaN or an infinity still has one
/// afterwards. Calls on a card only queue work.
pub struct Rotator {
    device: Device,
    dim: usize,
    kind: Kind,
}

impl Rotator {
    /// The matrix that `codec` asks for, if any. A learned one is trained on the usable rows of `batch`,
    /// which may be on another device.
    pub fn train(device: &Device, codec: Codec, batch: Batch, seed: u64) -> Result<Option<Self>> {
        let dim = batch.dim();
        codec.check_shape(dim)?;
        let matrix = match (codec.rotation(), pq::Shape::of(codec, dim)) {
            (Rotation::Random, Some(_)) => polar::random_rotation(dim, seed)?,
            (Rotation::Learned, Some(shape)) => {
                learn::learn(codec, shape, pq::sample(device, shape, &batch, seed)?, seed)?
            }
            _ => return Ok(None),
        };
        Self::from_matrix(device, dim, &matrix).map(Some)
    }

    /// The rotation before `coder`, if any: this `matrix`, or the one that the coder's own parameters describe.
    pub fn before(coder: &Coder, matrix: Option<&[f32]>) -> Result<Option<Self>> {
        match matrix {
            Some(matrix) => Self::from_matrix(coder.device(), coder.dim(), matrix).map(Some),
            None if coder.codec().rotation() == Rotation::None => Ok(None),
            None => Self::from_signs(coder.device(), coder.dim(), coder.parameters()).map(Some),
        }
    }

    /// Takes an orthogonal matrix `A`, row after row, as Faiss stores it. A vector `x` becomes `Ax`.
    pub fn from_matrix(device: &Device, dim: usize, matrix: &[f32]) -> Result<Self> {
        Self::new(device, dim, Kind::Dense(Dense::new(device, dim, matrix)?))
    }

    fn from_signs(device: &Device, dim: usize, signs: &[f32]) -> Result<Self> {
        assert_eq!(signs.len(), hadamard::sign_count(dim));
        Self::new(device, dim, Kind::Hadamard(Hadamard::new(device, signs)?))
    }

    fn new(device: &Device, dim: usize, kind: Kind) -> Result<Self> {
        device.synchronize()?;
        Ok(Self { device: device.clone(), dim, kind })
    }

    /// `A`, row after row, if it was made of that.
    pub fn matrix(&self) -> Option<&[f32]> {
        match &self.kind {
            Kind::Dense(dense) => Some(&dense.matrix),
            Kind::Hadamard(_) => None,
        }
    }

    /// A copy on another device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        match &self.kind {
            Kind::Dense(dense) => Self::from_matrix(device, self.dim, &dense.matrix),
            Kind::Hadamard(hadamard) => Self::from_signs(device, self.dim, &hadamard.signs),
        }
    }

    /// Rotates rows, which are first copied whole to this rotator's device if they are elsewhere.
    pub fn apply<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<Matrix<f32>> {
        self.turn(rows.into(), false)
    }

    /// Undoes [`apply`](Self::apply).
    pub fn invert<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<Matrix<f32>> {
        self.turn(rows.into(), true)
    }

    fn turn(&self, rows: Vectors, inverts: bool) -> Result<Matrix<f32>> {
        rows.check_limits()?;
        rows.check_dim("vectors", self.dim)?;
        let mut staging = Staging::default();
        let rows = rows.on(&self.device, &mut staging)?;
        let mut product = Matrix::unwritten(&self.device, [rows.rows(), self.dim])?;
        match &self.kind {
            Kind::Dense(dense) => dense.turn(rows, inverts, &mut product)?,
            Kind::Hadamard(hadamard) => hadamard.turn(rows, inverts, &mut product)?,
        }
        Ok(product)
    }
}

impl fmt::Debug for Rotator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a rotation in {} dimensions on {}", self.dim, self.device)
    }
}
