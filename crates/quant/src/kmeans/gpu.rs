//! Lloyd's algorithm on a card.

use warpnear_tensor::{Device, Error, Matrix, Result, Vectors};

use super::train::Lloyd;

pub(super) struct State;

fn no_kernel<T>() -> Result<T> {
    Err(Error::Device { action: "cluster".into(), reason: "there is no kernel for it".into() })
}

impl State {
    /// `rows` are on `device`, and at least as many as `clusters`.
    pub fn new(_device: &Device, _rows: Vectors<'_>, _clusters: usize, _spherical: bool) -> Result<Self> {
        no_kernel()
    }
}

impl Lloyd for State {
    fn non_finite_rows(&mut self) -> Result<Vec<u32>> {
        no_kernel()
    }

    fn set_centroids(&mut self, _picks: &[(u32, u32)]) -> Result<()> {
        no_kernel()
    }

    fn assign(&mut self) -> Result<Vec<u32>> {
        no_kernel()
    }

    fn step(&mut self) -> Result<Vec<u32>> {
        no_kernel()
    }

    fn distances(&mut self) -> Result<Vec<f32>> {
        no_kernel()
    }

    fn into_centroids(self) -> Result<Matrix<f32>> {
        no_kernel()
    }
}
