//! Lloyd's algorithm on rows in host memory. A card may find their nearest centroids, batch by batch.

use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_vec};
use warpnear_search::Neighbors;
use warpnear_search::internal::cpu::{Groups, Query, Targets, floats, simd, widen};
use warpnear_search::internal::{Scan, Scratch};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Device, Matrix, Result, Vectors};

use super::KMeansParams;
use super::train::{Distances, Lloyd};
use crate::centroids::{Districts, cluster_metric};

pub(super) struct State<'a> {
    device: &'a Device,
    rows: Vectors<'a>,
    spherical: bool,
    cuts_cells: bool,
    centroids: Matrix<f32>,
    /// Each row's cluster, and its distance from that centroid.
    clusters: Vec<u32>,
    keys: Vec<f64>,
}

impl<'a> State<'a> {
    pub fn new(device: &'a Device, rows: Vectors<'a>, params: &KMeansParams) -> Result<Self> {
        let &KMeansParams { clusters, spherical, cuts_cells, .. } = params;
        let centroids =
            Matrix::zeros(if device.is_cpu() { device } else { rows.device() }, [clusters, rows.dim()])?;
        Ok(Self {
            device,
            rows,
            spherical,
            cuts_cells,
            centroids,
            clusters: try_vec(rows.rows())?,
            keys: try_vec(rows.rows())?,
        })
    }

    fn regroup(&mut self) -> Result<Groups> {
        if self.cuts_cells && Districts::pay(&self.centroids, self.rows.rows()) {
            self.assign_by_districts()?;
        } else if self.device.is_cpu() {
            let targets = Targets::new(self.centroids.view(), cluster_metric(self.spherical))?;
            targets.assign(self.centroids.view(), self.rows, &mut self.clusters, &mut self.keys)?;
        } else {
            self.assign_on_card()?;
        }
        Groups::new(&self.clusters, self.centroids.rows())
    }

    fn assign_by_districts(&mut self) -> Result<()> {
        let (device, rows, metric) = (self.device, self.rows, cluster_metric(self.spherical));
        let (centroids, mut staging) = (self.centroids.to_device(device)?, Staging::default());
        let districts = Districts::new(&centroids, self.spherical)?;
        for batch in batches(
            rows.rows(),
            device.scratch_budget() / 2 / (rows.staged_row_bytes(device) + size_of::<u32>()),
        ) {
            let staged = rows.slice_rows(batch.clone())?.on(device, &mut staging)?;
            self.clusters[batch].copy_from_slice(&districts.assign(&centroids, staged, None)?.to_vec()?);
        }
        let (centroids, each) =
            (self.centroids.view(), self.keys.par_iter_mut().zip(&self.clusters).enumerate());
        each.for_each_init(Vec::new, |buffer, (row, (key, &cluster))| {
            let query = Query::new(metric, floats(rows, row..row + 1, buffer));
            *key = query.map_or(f64::NAN, |query| query.key(centroids.host_row(cluster as usize)));
        });
        Ok(())
    }

    fn assign_on_card(&mut self) -> Result<()> {
        let (budget, centroids) = (self.device.scratch_budget(), self.centroids.to_device(self.device)?);
        let scratch = Scratch::of(self.device).less(budget / 8);
        let scan = Scan::new((&centroids).into(), cluster_metric(self.spherical).ranking());
        for batch in batches(self.rows.rows(), budget / 8 / Neighbors::RESULT_BYTES) {
            let found = scan.nearest(scratch, self.rows.slice_rows(batch.clone())?, 1)?;
            for ((row, id), distance) in batch.zip(found.ids.to_vec()?).zip(found.distances.to_vec()?) {
                let key = f64::from(distance).powi(if self.spherical { 1 } else { 2 });
                // The −1 of a row that is not finite becomes a cluster that does not exist.
                (self.clusters[row], self.keys[row]) = (id as u32, if id == -1 { f64::NAN } else { key });
            }
        }
        Ok(())
    }

    /// The rows that pass a test, ascending.
    fn rows_where(&self, test: impl Fn(&[f32]) -> bool + Sync) -> Result<Vec<u32>> {
        let mut passes = try_vec::<u8>(self.rows.rows())?;
        passes.par_iter_mut().enumerate().for_each_init(Vec::new, |buffer, (row, passes)| {
            *passes = test(floats(self.rows, row..row + 1, buffer)).into();
        });
        try_collect((0..).zip(passes).filter_map(|(row, passes)| (passes == 1).then_some(row)))
    }
}

impl Lloyd for State<'_> {
    fn non_finite_rows(&mut self) -> Result<Vec<u32>> {
        self.rows_where(|row| !simd::is_finite(row))
    }

    fn set_centroids(&mut self, picks: &[(u32, u32)]) -> Result<()> {
        let (rows, dim) = (self.rows, self.rows.dim());
        for &(cluster, row) in picks {
            let centroid = &mut self.centroids.buffer_mut().host_mut()[cluster as usize * dim..][..dim];
            widen(rows.element_type(), rows.bytes().host_row(row as usize), centroid);
            if self.spherical {
                simd::normalize(centroid);
            }
        }
        Ok(())
    }

    fn assign(&mut self) -> Result<Vec<u32>> {
        Ok(self.regroup()?.sizes().collect())
    }

    fn step(&mut self) -> Result<Vec<u32>> {
        let (groups, rows, spherical) = (self.regroup()?, self.rows, self.spherical);
        let centroids = self.centroids.buffer_mut().host_mut().par_chunks_mut(rows.dim());
        centroids.enumerate().for_each(|(cluster, centroid)| {
            move_to_mean(centroid, rows, groups.members(cluster), spherical);
        });
        Ok(groups.sizes().collect())
    }

    fn distances(&mut self) -> Result<Distances> {
        if self.spherical {
            let zero_rows = self.rows_where(|row| row.iter().all(|&value| value == 0.0))?;
            zero_rows.into_iter().for_each(|row| self.keys[row as usize] = 0.0);
        }
        // `max` passes over the NaN of a row that is not finite.
        let unit = self.keys.iter().fold(f64::MIN_POSITIVE, |largest, &key| largest.max(key));
        Ok(Distances { each: try_collect(self.keys.iter().map(|key| (key.max(0.0) / unit) as f32))?, unit })
    }

    fn centroids(&self) -> &Matrix<f32> {
        &self.centroids
    }

    fn replace_centroids(&mut self, values: Vec<f32>) -> Result<()> {
        let shape = [values.len() / self.rows.dim(), self.rows.dim()];
        self.centroids = Matrix::from_vec(self.centroids.device(), values, shape)?;
        Ok(())
    }

    fn into_centroids(self) -> Result<Matrix<f32>> {
        if self.device.is_cpu() { Ok(self.centroids) } else { self.centroids.to_device(self.device) }
    }
}

/// Sums in `f64` and in row order. A centroid stays where it is if its members give it no place.
fn move_to_mean(centroid: &mut [f32], rows: Vectors<'_>, members: &[u32], spherical: bool) {
    let (mut sums, mut buffer) = (vec![0.0f64; centroid.len()], Vec::new());
    for (place, &row) in members.iter().enumerate() {
        if let Some(&next) = members.get(place + 2) {
            simd::prefetch(rows.bytes().host_row(next as usize));
        }
        let row = floats(rows, row as usize..row as usize + 1, &mut buffer);
        let weight = if spherical { simd::squared_norm(row).sqrt().recip() } else { 1.0 };
        if weight.is_finite() {
            simd::vectorized(
                #[inline(always)]
                || sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * f64::from(value)),
            );
        }
    }
    let divisor =
        if spherical { sums.iter().map(|sum| sum * sum).sum::<f64>().sqrt() } else { members.len() as f64 };
    if divisor > 0.0 {
        centroid.iter_mut().zip(sums).for_each(|(value, sum)| *value = (sum / divisor) as f32);
    }
}
