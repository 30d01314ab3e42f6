//! Centroids that are ready to have rows assigned to them.

mod cpu;
mod districts;
mod gpu;

use std::sync::OnceLock;

use warpnear_core::internal::{Buffer, cached};
use warpnear_search::internal::{Scan, Scratch};
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Matrix, MatrixView, Metric, Result, Vectors};

pub(crate) use self::districts::Districts;
use self::districts::Transform;

/// The cluster of a row that is not finite.
pub const NO_CLUSTER: u32 = warpnear_search::internal::cpu::NO_TARGET;

enum Prepared {
    Cpu(cpu::Prepared),
    Gpu(gpu::Prepared),
}

impl Prepared {
    fn new(centroids: MatrixView<'_, f32>, by_angle: bool) -> Result<Self> {
        Ok(match centroids.device().is_cpu() {
            true => Self::Cpu(cpu::Prepared::new(centroids, by_angle)?),
            false => Self::Gpu(gpu::Prepared::new(centroids, by_angle)?),
        })
    }

    fn assign(
        &self,
        scratch: Scratch<'_>,
        centroids: MatrixView<'_, f32>,
        rows: Vectors<'_>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Buffer<u32>> {
        match self {
            Self::Cpu(prepared) => prepared.assign(centroids, rows),
            Self::Gpu(prepared) => prepared.assign(scratch, centroids, rows, meanwhile),
        }
    }
}

/// At least one finite centroid on a device, with the metric of the index that they serve.
pub struct Centroids {
    matrix: Matrix<f32>,
    metric: Metric,
    probe_metric: Metric,
    prepared: Prepared,
    districts: OnceLock<Districts>,
}

impl Centroids {
    /// Prepares the centroids on the device that holds them. On a card it may only queue work.
    pub fn new(matrix: Matrix<f32>, metric: Metric) -> Result<Self> {
        let by_angle = metric.normalizes();
        let prepared = Prepared::new(matrix.view(), by_angle)?;
        let probe_metric = if by_angle || metric.is_similarity() { metric } else { Metric::L2 };
        Ok(Self { matrix, metric, probe_metric, prepared, districts: OnceLock::new() })
    }

    /// A row for each centroid.
    pub fn matrix(&self) -> &Matrix<f32> {
        &self.matrix
    }

    /// The metric of the index.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// The metric that ranks the centroids for a query.
    pub fn probe_metric(&self) -> Metric {
        self.probe_metric
    }

    /// Ranks the centroids by another metric, as an index from Faiss may.
    pub fn set_probe_metric(&mut self, metric: Metric) {
        self.probe_metric = metric;
        if let Prepared::Cpu(prepared) = &mut self.prepared {
            prepared.packed.forget();
        }
    }

    /// The scan that ranks the centroids for a query.
    pub fn probing(&self) -> Scan<'_> {
        let packed = match &self.prepared {
            Prepared::Cpu(prepared) => Some(&*prepared.packed),
            Prepared::Gpu(_) => None,
        };
        Scan { packed, ..Scan::new((&self.matrix).into(), self.probe_metric.ranking()) }
    }

    /// The nearest centroid of each of `rows`, which are on this device: by angle under `cosine`, else by L2.
    ///
    /// Ties go to the lower centroid, and a row that is not finite gets [`NO_CLUSTER`]. A card may only
    /// queue the work.
    pub fn assign(&self, rows: Vectors<'_>) -> Result<Buffer<u32>> {
        self.prepared.assign(Scratch::of(self.matrix.device()), self.matrix.view(), rows, || Ok(()))
    }

    /// The same, but where very many rows meet very many centroids, a few get one that is only nearly the nearest.
    pub fn route(&self, rows: Vectors<'_>) -> Result<Buffer<u32>> {
        self.route_beside(rows, || Ok(()))
    }

    /// The same. `meanwhile` is called only if the host would else be idle.
    pub fn route_beside(
        &self,
        rows: Vectors<'_>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Buffer<u32>> {
        match self.districts_for(rows)? {
            Some(districts) => districts.assign(&self.matrix, rows, None),
            None => {
                self.prepared.assign(Scratch::of(self.matrix.device()), self.matrix.view(), rows, meanwhile)
            }
        }
    }

    /// How many rows are best routed in one call.
    pub fn routed_at_once(&self) -> usize {
        Districts::batch_rows(self.matrix.device())
    }

    /// Routes rows that are too many to be held once transformed, unless they do as well a few at a time.
    pub fn route_together(&self, rows: Vectors<'_>, transform: Transform<'_>) -> Result<Option<Buffer<u32>>> {
        self.districts_for(rows)?.map(|own| own.assign(&self.matrix, rows, Some(transform))).transpose()
    }

    fn districts_for(&self, rows: Vectors<'_>) -> Result<Option<&Districts>> {
        // Other threads' streams may read them.
        let new = || finished(self.matrix.device(), Districts::new(&self.matrix, self.metric.normalizes()));
        let make = || cached(&self.districts, new);
        Districts::pay(&self.matrix, rows.rows()).then(make).transpose()
    }
}

/// The metric that rows are clustered by.
pub(crate) fn cluster_metric(by_angle: bool) -> Metric {
    if by_angle { Metric::Cosine } else { Metric::L2 }
}
