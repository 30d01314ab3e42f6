//! The k-means cells that a descent starts from.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::{Centroids, train_centroids};
use warpnear_quant::kmeans::KMeansParams;
use warpnear_tensor::internal::batches;
use warpnear_tensor::internal::gpu::{ranking, tune};
use warpnear_tensor::{Device, Error, Matrix, Metric, Result, Vectors, exact};

pub(crate) struct Cells {
    centroids: Centroids,
}

impl Cells {
    /// A single cell. It still tells the finite rows from the others.
    pub fn whole(device: &Device, dim: usize) -> Result<Self> {
        Ok(Self { centroids: Centroids::new(Matrix::zeros(device, [1, dim])?, Metric::L2)? })
    }

    pub fn train(device: &Device, rows: Vectors<'_>, metric: Metric, seed: u64) -> Result<Self> {
        let mut finite = rows.rows();
        loop {
            // Cells grow with the rows, or else choosing among them would cost more than visiting them.
            let count = (finite / tune("CELL_ROWS", 256)).min(tune("CELL_ROOTS", 4) * finite.isqrt());
            if count < 2 {
                return Self::whole(device, rows.dim());
            }
            let params = KMeansParams::new(count).seed(seed).spherical(metric == Metric::Cosine);
            let params =
                params.iterations(tune("CELL_ITERATIONS", 4)).rows_per_cluster(tune("CELL_SAMPLE", 32));
            match train_centroids(device, rows, &params, "cells") {
                Err(Error::TooFewTrainingVectors { rows, .. }) => finite = rows,
                centroids => return Ok(Self { centroids: Centroids::new(centroids?, metric)? }),
            }
        }
    }

    pub fn count(&self) -> usize {
        self.centroids.matrix().rows()
    }

    /// Each row's cell, or `u32::MAX` for one that is not finite.
    pub fn homes(&self, rows: Vectors<'_>) -> Result<Buffer<u32>> {
        self.centroids.assign(rows)
    }

    /// The first rank of the cells that a row has not seen at home. The largest product need not be there.
    pub fn first_away(&self) -> usize {
        usize::from(self.centroids.metric() != Metric::InnerProduct)
    }

    /// The batches of `rows` rows whose `probes` nearest cells, and the visits to those, fit the scratch budget.
    pub fn batches(&self, rows: usize, probes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let budget = self.centroids.matrix().device().scratch_budget().min(16 << 30);
        batches(rows, (budget / (16 * probes)).max(1024))
    }

    /// The `probes` nearest cells of each of `rows`, nearest first.
    pub fn nearest(&self, rows: Vectors<'_>, probes: usize) -> Result<Matrix<i64>> {
        let (centroids, metric) = (self.centroids.matrix(), ranking(self.centroids.probe_metric()));
        Ok(exact::search(
            centroids.device(),
            centroids,
            rows,
            probes,
            &exact::SearchParams::new().metric(metric),
        )?
        .ids)
    }
}
