//! Assignment on the CPU.

use warpnear_core::internal::{Buffer, try_vec};
use warpnear_search::internal::PackedCopy;
use warpnear_search::internal::cpu::Targets;
use warpnear_tensor::{Matrix, Result, Vectors};

use super::cluster_metric;

pub(super) struct Prepared(Targets, pub PackedCopy);

impl Prepared {
    pub fn new(centroids: &Matrix<f32>, by_angle: bool) -> Result<Self> {
        Ok(Self(
            Targets::new(centroids.view(), cluster_metric(by_angle))?,
            PackedCopy::of(centroids.view().into())?,
        ))
    }

    pub fn assign(&self, centroids: &Matrix<f32>, rows: Vectors<'_>) -> Result<Buffer<u32>> {
        let mut clusters = Buffer::unwritten(centroids.device(), rows.rows())?;
        self.0.assign(centroids.view(), rows, clusters.host_mut(), &mut try_vec(rows.rows())?)?;
        Ok(clusters)
    }
}
