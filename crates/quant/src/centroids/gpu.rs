//! Assignment on a card.

use warpnear_core::internal::Buffer;
use warpnear_search::internal::Scratch;
use warpnear_search::internal::gpu::{Frame, Landmarks, PackedRows};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::cluster_metric;

pub(super) struct Prepared {
    frame: Frame,
    packed: PackedRows,
}

impl Prepared {
    pub fn new(centroids: MatrixView<'_, f32>, by_angle: bool) -> Result<Self> {
        let frame = Frame::new(centroids.device(), centroids.into(), cluster_metric(by_angle))?;
        Ok(Self { packed: frame.pack(centroids.into())?, frame })
    }

    pub fn assign(
        &self,
        scratch: Scratch<'_>,
        centroids: MatrixView<'_, f32>,
        rows: Vectors<'_>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Buffer<u32>> {
        Landmarks { scratch, rows: centroids.into(), packed: &self.packed, frame: &self.frame }
            .nearest(rows, None, meanwhile)
    }
}
