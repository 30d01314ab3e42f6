//! Assignment on a card.

use warpnear_core::internal::Buffer;
use warpnear_tensor::{Error, Matrix, Result, Vectors};

pub(super) struct Prepared;

fn no_kernel() -> Error {
    Error::Device { action: "assign rows".into(), reason: "there is no kernel for it".into() }
}

impl Prepared {
    pub fn new(_centroids: &Matrix<f32>, _by_angle: bool) -> Result<Self> {
        Err(no_kernel())
    }

    pub fn assign(&self, _centroids: &Matrix<f32>, _rows: Vectors<'_>) -> Result<Buffer<u32>> {
        Err(no_kernel())
    }
}
