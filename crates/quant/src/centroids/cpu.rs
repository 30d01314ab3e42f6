//! Assignment on the CPU.

use warpnear_core::internal::{Buffer, try_vec};
use warpnear_search::internal::cpu::Targets;
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::cluster_metric;

pub(super) struct Prepared(Targets);

impl Prepared {
    pub fn new(centroids: MatrixView<'_, f32>, by_angle: bool) -> Result<Self> {
        Targets::new(centroids, cluster_metric(by_angle)).map(Self)
    }

    pub fn assign(&self, centroids: MatrixView<'_, f32>, rows: Vectors<'_>) -> Result<Buffer<u32>> {
        let mut clusters = Buffer::unwritten(centroids.device(), rows.rows())?;
        self.0.assign(centroids, rows, clusters.host_mut(), &mut try_vec(rows.rows())?)?;
        Ok(clusters)
    }
}
