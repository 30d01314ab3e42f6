//! A benchmark set on the device.

use std::cell::OnceCell;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Metric, Result};
use warpnear_search::{Neighbors, exact};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Matrix, MatrixView, Vectors};

use super::Options;
use crate::recall::recall;
use crate::{Session, input};

/// What every job is given.
pub struct Bench<'a> {
    pub device: &'a Device,
    pub seed: u64,
    pub base: Vectors<'a>,
    pub queries: Vectors<'a>,
    pub k: usize,
    pub metric: Metric,
    pub options: &'a Options,
    truth: OnceCell<Matrix<i64>>,
}

impl Bench<'_> {
    /// Uploads the rows and queries, once, and lends them to `work`.
    pub fn with(
        Session { device, seed }: &Session,
        options: &Options,
        work: impl FnOnce(&Bench<'_>),
    ) -> Result<()> {
        let folder = &options.set_dir;
        let (base, queries) = input::open_pair(
            &folder.join("base.npy"),
            &folder.join("queries.npy"),
            &input::Tables::default(),
        )?;
        let query_count = queries.vectors().rows().min(options.queries.unwrap_or(usize::MAX));
        Error::check_range("the number of queries", query_count, 1..=usize::MAX)?;
        let [mut base_copy, mut query_copy] = [Staging::default(), Staging::default()];
        let home = if options.host { &Device::cpu() } else { device };
        let base = base.vectors().on(home, &mut base_copy)?;
        let queries = queries.vectors().slice_rows(0..query_count)?.on(home, &mut query_copy)?;
        if !device.is_cpu() {
            // Grows the pool beforehand, as measure.py does for cuVS. A small card goes without.
            // This budget has the card keep all of it between jobs.
            let keeper = device.clone().with_scratch_budget(usize::MAX);
            let _ = Buffer::<f32>::unwritten(&keeper, 3 * base.rows() * base.dim() + device.scratch_budget());
        }
        device.synchronize()?;
        let (k, metric, truth) = (options.k, options.measure.metric, OnceCell::new());
        work(&Bench { device, seed: *seed, base, queries, k, metric, options, truth });
        Ok(())
    }

    /// One of the set's files of ids, such as `candidates`, in host memory.
    pub fn id_file(&self, name: &str) -> Result<Matrix<i64>> {
        warpnear_io::read_id_rows(self.options.set_dir.join(format!("{name}.npy")))
    }

    /// The recall of results for every query.
    pub fn recall(&self, found: &Neighbors) -> Result<f64> {
        recall(found.ids.view(), self.truth()?)
    }

    fn truth(&self) -> Result<MatrixView<'_, i64>> {
        let truth = match self.truth.get() {
            Some(truth) => truth,
            None => self.find_truth().map(|truth| self.truth.get_or_init(|| truth))?,
        };
        truth.view().slice_rows(0..self.queries.rows())?.slice_columns(0..self.k)
    }

    fn find_truth(&self) -> Result<Matrix<i64>> {
        if self.metric.ranking() == Metric::Euclidean && self.options.set_dir.join("truth.npy").exists() {
            let truth = self.id_file("truth")?;
            if truth.columns() >= self.k {
                return Ok(truth);
            }
        }
        eprintln!(
            "note: the set has no answers for this metric and k, so recall is against our exact search"
        );
        let params = exact::SearchParams::new().metric(self.metric);
        exact::search(self.device, self.base, self.queries, self.k, &params)?.ids.to_device(&Device::cpu())
    }
}
