//! The k-means cells that a descent starts from.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::{Centroids, Sample, train_centroids};
use warpnear_quant::kmeans::KMeansParams;
use warpnear_search::exact;
use warpnear_search::internal::{Scan, Scratch};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, Error, Matrix, Metric, Result, Vectors};

use crate::bit_means;
use crate::lists::Layout;

/// The least average size of a cell.
const CELL_ROWS: usize = 256;

/// Rough cells do as well as settled ones.
const ITERATIONS: usize = 4;
const TRAINING_ROWS_PER_CELL: usize = 32;

/// An exact search for cells may take this many bytes of scratch memory for each row, which sets take later.
const SCRATCH_PER_ROW: usize = 192;
const LEAST_SCRATCH: usize = 32 << 20;

/// Under `ip`, rows are grouped by direction.
pub(crate) enum Cells {
    Means(Box<Centroids>),
    Bits(Matrix<u8>),
}

/// How many [favorites](Cells::favorites) a cell has in a search for `k` neighbours.
pub(crate) fn favorite_count(k: usize) -> usize {
    (4 * k).clamp(256, 1024).next_multiple_of(128)
}

impl Cells {
    /// A single cell. It still tells the finite rows from the others.
    pub fn whole(device: &Device, dim: usize, metric: Metric) -> Result<Self> {
        Ok(match metric.reads_bits() {
            true => Self::Bits(Matrix::zeros(device, [1, dim])?),
            false => Self::Means(Centroids::new(Matrix::zeros(device, [1, dim])?, Metric::L2)?.into()),
        })
    }

    pub fn train(device: &Device, rows: Vectors<'_>, metric: Metric, seed: u64) -> Result<Self> {
        // Cells grow with the rows, or else choosing among them would cost more than visiting them.
        Self::train_some(device, rows, metric, seed, |finite| (finite / CELL_ROWS).min(4 * finite.isqrt()))
    }

    /// As many as `count_for` gives for the number of finite rows, which may be on any device.
    pub fn train_some(
        device: &Device,
        rows: Vectors<'_>,
        metric: Metric,
        seed: u64,
        count_for: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let (mut finite, by_angle) = (rows.rows(), !metric.ignores_origin());
        let clustered_by = if by_angle { Metric::Cosine } else { Metric::L2 };
        loop {
            let count = count_for(finite);
            if count < 2 {
                return Self::whole(device, rows.dim(), metric);
            }
            if metric.reads_bits() {
                let sample = Sample { count: count * TRAINING_ROWS_PER_CELL, seed };
                let train = |sample: Vectors<'_>| bit_means::train(sample, count, ITERATIONS, seed);
                return sample.train(device, rows, train).map(Self::Bits);
            }
            let params = KMeansParams::new(count).cells().seed(seed).spherical(by_angle);
            let params = params.iterations(ITERATIONS).training_rows_per_cluster(TRAINING_ROWS_PER_CELL);
            match train_centroids(device, rows, &params, "cells") {
                Err(Error::TooFewTrainingVectors { rows, .. }) => finite = rows,
                centroids => return Ok(Self::Means(Centroids::new(centroids?, clustered_by)?.into())),
            }
        }
    }

    pub fn centroids(&self) -> Vectors<'_> {
        match self {
            Self::Means(centroids) => centroids.matrix().into(),
            Self::Bits(centres) => centres.into(),
        }
    }

    pub fn count(&self) -> usize {
        self.centroids().rows()
    }

    /// Each row's cell, or `u32::MAX` for one that is not finite.
    pub fn homes(&self, rows: Vectors<'_>) -> Result<Buffer<u32>> {
        match self {
            Self::Means(centroids) => centroids.route(rows),
            Self::Bits(centres) => bit_means::assign(centres, rows),
        }
    }

    /// The scratch memory that suits a graph of this many rows.
    fn frugal(&self, rows: usize) -> Scratch<'_> {
        let all = Scratch::of(self.centroids().device());
        Scratch { bytes: all.bytes.min(LEAST_SCRATCH.max(SCRATCH_PER_ROW * rows)), ..all }
    }

    /// The batches of `rows` rows whose `probes` nearest cells, and the visits to those, fit the scratch budget.
    pub fn batches(&self, rows: usize, probes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        batches(rows, (self.frugal(rows).bytes / (12 * probes)).max(1024))
    }

    /// What ranks the cells for a row.
    pub fn scan(&self) -> Scan<'_> {
        let metric = match self {
            Self::Means(centroids) => centroids.metric().ranking(),
            Self::Bits(_) => Metric::Hamming,
        };
        Scan::new(self.centroids(), metric)
    }

    /// The `probes` nearest cells of each row in `batch`, nearest first.
    pub fn nearest(&self, rows: Vectors<'_>, batch: Range<usize>, probes: usize) -> Result<Matrix<i64>> {
        Ok(self.scan().nearest(self.frugal(rows.rows()), rows.slice_rows(batch)?, probes)?.ids)
    }

    /// The slots of the `count` rows that have the largest products with each centroid, padded with −1.
    ///
    /// Under `ip` the neighbours of a cell's rows are long rows, which may live far from it.
    pub fn favorites(&self, rows: Vectors<'_>, layout: &Layout, count: usize) -> Result<Matrix<i64>> {
        let (device, slots) = (self.centroids().device(), layout.slots.to_vec()?);
        let params = exact::SearchParams::new().metric(Metric::InnerProduct);
        let mut ids = exact::search(device, rows, self.centroids(), count, &params)?.ids.to_vec()?;
        ids.iter_mut().filter(|id| **id != -1).for_each(|id| *id = slots[*id as usize].into());
        Matrix::from_vec(device, ids, [self.count(), count])
    }
}
