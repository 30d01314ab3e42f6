//! A sample of the rows with their true neighbours' distances, from which a graph's recall is estimated.

use warpnear_core::internal::{Buffer, try_collect, try_extend};
use warpnear_quant::internal::Sample;
use warpnear_refine::{RefineParams, refine};
use warpnear_search::exact;
use warpnear_search::internal::Picked;
use warpnear_search::internal::cpu::{floats, simd};
use warpnear_tensor::{Device, Error, Matrix, Metric, Result, Vectors};

/// Some finite rows, on the host.
pub(crate) struct HostSample {
    pub numbers: Vec<u32>,
    pub values: Vec<f32>,
    pub dim: usize,
}

impl HostSample {
    /// Up to `count` rows; more are looked at if fewer than half of those are finite.
    pub fn new(rows: Vectors<'_>, count: usize, seed: u64) -> Result<Self> {
        Sample { count, seed }.train(&Device::cpu(), rows, |sample| {
            let (drawn, mut buffer) = (Sample { count: sample.rows(), seed }, Vec::new());
            let mut picked = Self { numbers: Vec::new(), values: Vec::new(), dim: rows.dim() };
            for pick in 0..drawn.count {
                let values = floats(sample, pick..pick + 1, &mut buffer);
                if simd::is_finite(values) {
                    try_extend(&mut picked.numbers, [drawn.row(pick, rows.rows()) as u32])?;
                    try_extend(&mut picked.values, values.iter().copied())?;
                }
            }
            match picked.numbers.len() {
                finite if 2 * finite >= count || drawn.count == rows.rows() => Ok(picked),
                finite => Err(Error::too_few_vectors(finite, count, "rows")),
            }
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.dim)
    }
}

/// What a sample says of a graph's recall.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub recall: f64,
    /// The recall is almost surely above this.
    pub at_least: f64,
}

pub(crate) struct Estimator<'a> {
    rows: Vectors<'a>,
    metric: Metric,
    k: usize,
    queries: Picked,
    /// The row that each query is.
    pub picks: Buffer<u32>,
    /// For each query, how many neighbours it truly has, and the distance of the last under [`Metric::ranking`].
    pub truth: Vec<(usize, f32)>,
}

impl<'a> Estimator<'a> {
    /// Searches `rows`, which may be on any device, for the `k` nearest others of those that were picked.
    pub fn new(
        device: &Device,
        rows: Vectors<'a>,
        picked: &HostSample,
        k: usize,
        metric: Metric,
    ) -> Result<Self> {
        let queries = Picked::new(rows, &picked.numbers)?;
        let metric = metric.ranking();
        let mut found = exact::search(
            device,
            rows,
            queries.vectors(),
            k + 1,
            &exact::SearchParams::new().metric(metric),
        )?;
        if rows.device() != device {
            // Candidates are measured where the rows are, and devices round differently.
            found = refine(
                device,
                rows,
                queries.vectors(),
                &found.ids,
                k + 1,
                &RefineParams::new().metric(metric),
            )?;
        }
        let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
        let lists = ids.chunks_exact(k + 1).zip(distances.chunks_exact(k + 1)).zip(&picked.numbers);
        let truth = lists.map(|((ids, distances), &row)| {
            let others =
                ids.iter().zip(distances).filter(|&(&id, _)| id != -1 && id != i64::from(row)).take(k);
            others.fold((0, 0.0), |(count, _), (_, &distance)| (count + 1, distance))
        });
        let picks = Buffer::from_slice(device, &picked.numbers)?;
        Ok(Self { rows, metric, k, queries, picks, truth: try_collect(truth)? })
    }

    /// Judges the picked rows' candidates. One that is as near as the last true neighbour counts, so ties do.
    pub fn estimate(&self, candidates: &Matrix<u32>) -> Result<Estimate> {
        let params = RefineParams::new().metric(self.metric);
        let found =
            refine(candidates.device(), self.rows, self.queries.vectors(), candidates, self.k, &params)?;
        let (distances, sign) = (found.distances.to_vec()?, self.metric.sign());
        let shares = distances.chunks_exact(self.k).zip(&self.truth).map(|(distances, &(wanted, last))| {
            let hits = distances.iter().filter(|&&distance| sign * distance <= sign * last).count();
            if hits >= wanted { 1.0 } else { hits as f64 / wanted as f64 }
        });
        let (shares, count) = (try_collect(shares)?, self.truth.len() as f64);
        let mean = shares.iter().sum::<f64>() / count;
        let variance = shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / count;
        Ok(Estimate { recall: mean, at_least: mean - 3.0 * (variance / count).sqrt() })
    }
}
