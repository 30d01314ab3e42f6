//! Lloyd's algorithm on the CPU.

use rayon::prelude::*;
use warpnear_core::internal::try_vec;
use warpnear_tensor::internal::cpu::{Groups, Targets, floats, simd, widen};
use warpnear_tensor::{Device, Matrix, Result, Vectors};

use super::train::Lloyd;
use crate::centroids::cluster_metric;

pub(super) struct State<'a> {
    rows: Vectors<'a>,
    spherical: bool,
    centroids: Matrix<f32>,
    /// Each row's cluster, and its distance from that centroid.
    clusters: Vec<u32>,
    keys: Vec<f64>,
}

impl<'a> State<'a> {
    pub fn new(device: &Device, rows: Vectors<'a>, clusters: usize, spherical: bool) -> Result<Self> {
        let centroids = Matrix::zeros(device, [clusters, rows.dim()])?;
        Ok(Self { rows, spherical, centroids, clusters: try_vec(rows.rows())?, keys: try_vec(rows.rows())? })
    }

    fn regroup(&mut self) -> Result<Groups> {
        let centroids = self.centroids.view();
        let targets = Targets::new(centroids, cluster_metric(self.spherical));
        targets.assign(centroids, self.rows, &mut self.clusters, &mut self.keys);
        Groups::new(&self.clusters, centroids.rows())
    }

    /// The rows that pass a test, ascending.
    fn rows_where(&self, test: impl Fn(&[f32]) -> bool + Sync) -> Vec<u32> {
        let passes =
            |buffer: &mut Vec<f32>, row| test(floats(self.rows, row..row + 1, buffer)).then_some(row as u32);
        (0..self.rows.rows()).into_par_iter().map_init(Vec::new, passes).flatten_iter().collect()
    }
}

impl Lloyd for State<'_> {
    fn non_finite_rows(&mut self) -> Result<Vec<u32>> {
        Ok(self.rows_where(|row| !simd::is_finite(row)))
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

    fn distances(&mut self) -> Result<Vec<f32>> {
        let mut keys = self.keys.clone();
        if self.spherical {
            let zero_rows = self.rows_where(|row| row.iter().all(|&value| value == 0.0));
            zero_rows.into_iter().for_each(|row| keys[row as usize] = 0.0);
        }
        // `max` passes over the NaN of a row that is not finite.
        let largest = keys.iter().fold(f64::MIN_POSITIVE, |largest, &key| largest.max(key));
        Ok(keys.into_iter().map(|key| (key.max(0.0) / largest) as f32).collect())
    }

    fn into_centroids(self) -> Result<Matrix<f32>> {
        Ok(self.centroids)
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
