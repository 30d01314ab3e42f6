//! k-means clustering.
//!
//! ```
//! use warpnear_quant::kmeans::{KMeans, KMeansParams};
//! use warpnear_quant::{Device, MatrixView};
//!
//! let rows = MatrixView::from_slice(&[0.0f32, 1.0, 10.0, 11.0], [4, 1])?;
//! let model = KMeans::train(&Device::auto(), rows, &KMeansParams::new(2))?;
//! let clusters = model.assign(rows)?.to_vec()?;
//! assert!(clusters[0] == clusters[1] && clusters[1] != clusters[2]);
//! assert_eq!(model.objective(rows)?, 1.0);
//! # Ok::<(), warpnear_quant::Error>(())
//! ```

mod cpu;
mod gpu;
mod relocate;
pub(crate) mod train;

use std::fmt;

use warpnear_core::internal::check_interrupt;
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::internal::{Staging, batches, finished};
use warpnear_tensor::{Device, Error, Matrix, Result, Vectors};

use self::train::Course;
use crate::batch::Batch;
use crate::centroids::{Centroids, cluster_metric};

/// What a row takes in scratch memory while it is assigned, besides a copy of it.
const ASSIGNMENT_BYTES: usize = 16;

warpnear_core::params! {
    /// How to cluster.
    pub struct KMeansParams(clusters: usize) {
        /// How many times the centroids move. The default is 20.
        iterations: usize = 20,
        /// Decides the sample and the first centroids. The default is 0.
        seed: u64 = 0,
        /// Whether to cluster by angle, with centroids of unit length, and not by L2. The default is false.
        spherical: bool = false,
        /// Trains on a sample of at most this many rows for each cluster. By default every row is used.
        ///
        /// Rows in host memory go to a card once if they fit its scratch budget, and else in batches for each iteration.
        training_rows_per_cluster: usize = usize::MAX,
    }
    internal { cuts_cells: bool }
}

impl KMeansParams {
    /// Starts from random rows alone. That is enough to cut rows into cells, which need not match their clusters.
    #[doc(hidden)]
    #[must_use]
    pub fn cells(self) -> Self {
        Self { cuts_cells: true, ..self }
    }
}

/// Trained centroids on a device.
pub struct KMeans {
    centroids: Centroids,
}

impl KMeans {
    /// Clusters `rows` by Lloyd's algorithm. Rows that are not finite are ignored.
    ///
    /// Its start moves centroids from clusters that have several to clusters that share one.
    /// No cluster is left empty, unless there are fewer distinct rows than clusters.
    pub fn train<'a>(device: &Device, rows: impl Into<Vectors<'a>>, params: &KMeansParams) -> Result<Self> {
        Self::train_traced(device, rows.into(), None, params, None)
    }

    /// Like [`train`](Self::train), from a starting centroid for each cluster, which keeps its number.
    pub fn train_from<'a, 'b>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        start: impl Into<Vectors<'b>>,
        params: &KMeansParams,
    ) -> Result<Self> {
        Self::train_traced(device, rows.into(), Some(start.into()), params, None)
    }

    /// Either of those. `objectives` gets one for each iteration, from before its move or after it.
    #[doc(hidden)]
    pub fn train_traced(
        device: &Device,
        rows: Vectors<'_>,
        start: Option<Vectors<'_>>,
        params: &KMeansParams,
        objectives: Option<&mut Vec<f64>>,
    ) -> Result<Self> {
        let start = start.map(|start| checked_start(start, rows.dim(), params)).transpose()?;
        let centroids =
            train::train_along(device, rows, params, "clusters", &mut Course { start, objectives })
                .and_then(|matrix| Centroids::new(matrix, cluster_metric(params.spherical)));
        Ok(Self { centroids: finished(device, centroids)? })
    }

    /// A row for each cluster.
    pub fn centroids(&self) -> &Matrix<f32> {
        self.centroids.matrix()
    }

    /// A column with each row's cluster, or `u32::MAX` for a row that is not finite.
    pub fn assign<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<Matrix<u32>> {
        let (rows, device) = (rows.into(), self.centroids().device());
        rows.check_dim("rows", self.centroids().columns())?;
        let (mut clusters, mut staging) = (Matrix::unwritten(device, [rows.rows(), 1])?, Staging::default());
        let outcome = self.batches(rows).try_for_each(|batch| {
            check_interrupt()?;
            let assigned =
                self.centroids.assign(rows.slice_rows(batch.clone())?.on(device, &mut staging)?)?;
            clusters.buffer_mut().copy_from(batch.start, &assigned, 0..batch.len())
        });
        finished(device, outcome).map(|()| clusters)
    }

    /// The sum, over the finite rows, of the distance to the nearest centroid: `l2`, or `cosine` if spherical.
    pub fn objective<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<f64> {
        let (rows, centroids) = (rows.into(), self.centroids());
        rows.check_dim("rows", centroids.columns())?;
        let params = exact::SearchParams::new().metric(self.centroids.metric());
        self.batches(rows).try_fold(0.0, |sum, batch| {
            let found = exact::search(centroids.device(), centroids, rows.slice_rows(batch)?, 1, &params)?;
            let found = found.ids.to_vec()?.into_iter().zip(found.distances.to_vec()?);
            Ok(found.filter(|&(id, _)| id >= 0).fold(sum, |sum, (_, distance)| sum + f64::from(distance)))
        })
    }

    fn batches(&self, rows: Vectors<'_>) -> impl Iterator<Item = std::ops::Range<usize>> {
        let device = self.centroids().device();
        batches(rows.rows(), device.scratch_budget() / (rows.staged_row_bytes(device) + ASSIGNMENT_BYTES))
    }
}

fn checked_start(start: Vectors<'_>, dim: usize, params: &KMeansParams) -> Result<Vec<f32>> {
    start.check_dim("starting centroids", dim)?;
    start.check_limits()?;
    if start.rows() != params.clusters {
        return Err(Error::InvalidInput(format!(
            "there are {} starting centroids for {} clusters; supply one for each",
            start.rows(),
            params.clusters
        )));
    }
    let values = Batch::new(start).normalized(params.spherical).to_host()?;
    match values.chunks(dim).position(|centroid| !simd::is_finite(centroid)) {
        None => Ok(values),
        Some(cluster) => Err(Error::InvalidInput(format!(
            "starting centroid {cluster} has a NaN or an infinity; supply finite centroids"
        ))),
    }
}

impl fmt::Debug for KMeans {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KMeans").field("centroids", self.centroids()).finish_non_exhaustive()
    }
}
