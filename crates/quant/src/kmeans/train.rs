//! The training loop, over either back end.

use rand::seq::index;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use warpnear_core::internal::{check_interrupt, try_collect};
use warpnear_search::internal::Scratch;
use warpnear_tensor::{Device, Error, Matrix, Result, Vectors};

use super::relocate::relocate;
use super::{KMeansParams, cpu, gpu};
use crate::sample::Sample;

/// Refilling empty clusters is given up after this many rounds in a row without fewer of them.
const PATIENCE: usize = 8;

/// Each row's squared distance to its centroid, in a unit that keeps them within `f32`.
pub(super) struct Distances {
    /// Zero for a row that cannot start a cluster: one that is not finite, or zero when spherical.
    pub each: Vec<f32>,
    pub unit: f64,
}

impl Distances {
    pub fn sum(&self) -> f64 {
        self.each.iter().map(|&distance| f64::from(distance)).sum()
    }

    /// Up to `count` different rows, drawn by their distance.
    pub fn draw(&self, count: usize, random: &mut impl Rng) -> Vec<u32> {
        // Evenly spaced marks along the running sum draw all the rows in one pass, and none twice.
        let spacing = self.sum() / count as f64;
        let (mut sum, mut mark) = (0.0, spacing * random.random::<f64>());
        let drawn = (0..).zip(&self.each).filter(|&(_, &distance)| {
            sum += f64::from(distance);
            let reached = distance > 0.0 && sum >= mark;
            mark += if reached { spacing } else { 0.0 };
            reached
        });
        drawn.map(|(row, _)| row).take(count).collect()
    }
}

/// A back end's rows and centroids, for the whole of a training.
///
/// When spherical, rows count as their unit vectors and centroids have unit length; a zero row stays zero.
pub(super) trait Lloyd {
    /// The rows with a NaN or an infinity, ascending. They belong to no cluster.
    fn non_finite_rows(&mut self) -> Result<Vec<u32>>;
    /// For each `(cluster, row)`, puts the cluster's centroid on the row.
    fn set_centroids(&mut self, picks: &[(u32, u32)]) -> Result<()>;
    /// Assigns each row to its nearest centroid, the lower on a tie, and returns the clusters' sizes.
    fn assign(&mut self) -> Result<Vec<u32>>;
    /// Like `assign`; then moves the centroid of each cluster that has rows to their mean.
    fn step(&mut self) -> Result<Vec<u32>>;
    /// Each row's distance to its centroid when it was last assigned.
    fn distances(&mut self) -> Result<Distances>;
    /// The centroids so far.
    fn centroids(&self) -> &Matrix<f32>;
    /// Goes on with these centroids, however many they are.
    fn replace_centroids(&mut self, values: Vec<f32>) -> Result<()>;
    /// The centroids. On a card, work on them may still be queued.
    fn into_centroids(self) -> Result<Matrix<f32>>;
}

/// What a training starts from, and what it records.
#[derive(Default)]
pub(super) struct Course<'a> {
    /// Finite centroids, of unit length when spherical, in place of random rows.
    pub start: Option<Vec<f32>>,
    /// Gets the sample's objective in each iteration.
    pub objectives: Option<&'a mut Vec<f64>>,
}

/// Trains centroids on `device` from rows anywhere. Errors call the clusters `what`.
///
/// A sample in host memory that is too large for a card's scratch budget stays there, and is streamed.
pub fn train_centroids(
    device: &Device,
    rows: Vectors<'_>,
    params: &KMeansParams,
    what: &'static str,
) -> Result<Matrix<f32>> {
    train_along(device, rows, params, what, &mut Course::default())
}

pub(super) fn train_along(
    device: &Device,
    rows: Vectors<'_>,
    params: &KMeansParams,
    what: &'static str,
    course: &mut Course<'_>,
) -> Result<Matrix<f32>> {
    let KMeansParams { clusters, seed, training_rows_per_cluster, .. } = *params;
    rows.check_limits()?;
    if clusters == 0 || training_rows_per_cluster == 0 {
        let each = if clusters == 0 { "" } else { " from 0 rows each" };
        return Err(Error::InvalidInput(format!("cannot train {clusters} {what}{each}; ask for at least 1")));
    }
    if rows.rows() < clusters {
        return Err(Error::too_few_vectors(rows.rows(), clusters, what));
    }
    let sample = Sample { count: clusters.saturating_mul(training_rows_per_cluster), seed };
    let (copied, budget) =
        (sample.count.min(rows.rows()) * rows.staged_row_bytes(device), device.scratch_budget());
    if device.is_cpu() || (rows.device().is_cpu() && copied > budget - budget / 8) {
        return sample.train(if device.is_cpu() { device } else { rows.device() }, rows, |sample| {
            let state = cpu::State::new(device, sample, params)?;
            run(state, device, sample.rows(), params, what, course)
        });
    }
    let scratch = Scratch::of(device).less(copied.min(budget - budget / 8));
    sample.train(device, rows, |sample| {
        let state = gpu::State::new(scratch, sample, params)?;
        run(state, device, sample.rows(), params, what, course)
    })
}

fn run(
    mut state: impl Lloyd,
    device: &Device,
    rows: usize,
    params: &KMeansParams,
    what: &'static str,
    Course { start, objectives }: &mut Course<'_>,
) -> Result<Matrix<f32>> {
    let mut random = ChaCha8Rng::seed_from_u64(params.seed);
    let unusable = state.non_finite_rows()?;
    let finite = rows - unusable.len();
    if finite < params.clusters {
        return Err(Error::too_few_vectors(finite, params.clusters, what));
    }
    if let Some(start) = start {
        state.replace_centroids(try_collect(start.iter().copied())?)?;
        if params.iterations == 0 {
            return state.into_centroids();
        }
    } else {
        state.set_centroids(&first_picks(&mut random, finite, &unusable, params.clusters)?)?;
        if !params.cuts_cells {
            relocate(&mut state, device, params.spherical, &mut random)?;
        }
    }
    for _ in 0..params.iterations {
        check_interrupt()?;
        let empty = empty_clusters(&state.step()?);
        if let Some(objectives) = objectives {
            objectives.push(state.distances().map(|distances| distances.unit * distances.sum())?);
        }
        if !empty.is_empty() {
            reseed(&mut state, &empty, &mut random)?;
        }
    }
    let (mut fewest, mut vain_rounds) = (usize::MAX, 0);
    loop {
        let empty = empty_clusters(&state.assign()?);
        (fewest, vain_rounds) =
            if empty.len() < fewest { (empty.len(), 0) } else { (fewest, vain_rounds + 1) };
        if empty.is_empty() || vain_rounds == PATIENCE || !reseed(&mut state, &empty, &mut random)? {
            return state.into_centroids();
        }
    }
}

/// A different finite row for each cluster.
fn first_picks(
    random: &mut impl Rng,
    finite: usize,
    unusable: &[u32],
    clusters: usize,
) -> Result<Vec<(u32, u32)>> {
    let finite_before = try_collect(unusable.iter().zip(0..).map(|(row, earlier)| row - earlier))?;
    let nth_finite = |n: usize| (n + finite_before.partition_point(|&before| before as usize <= n)) as u32;
    try_collect((0..).zip(index::sample(random, finite, clusters).into_iter().map(nth_finite)))
}

fn empty_clusters(sizes: &[u32]) -> Vec<u32> {
    (0..).zip(sizes).filter(|&(_, &size)| size == 0).map(|(cluster, _)| cluster).collect()
}

/// Moves empty clusters onto rows drawn by their distance. Returns false if every row is on a centroid.
fn reseed(state: &mut impl Lloyd, empty: &[u32], random: &mut impl Rng) -> Result<bool> {
    let picks = Vec::from_iter(empty.iter().copied().zip(state.distances()?.draw(empty.len(), random)));
    if !picks.is_empty() {
        state.set_centroids(&picks)?;
    }
    Ok(!picks.is_empty())
}
