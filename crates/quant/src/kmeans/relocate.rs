//! Moving centroids from clusters that have several to clusters that share one, which Lloyd's steps never do.
//!
//! Each round adds centroids where rows are far from theirs, lets all settle, and merges the pairs that are least
//! worth keeping apart. The idea is that of Fritzke's "breathing" k-means, with Ward's cost for a merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::Rng;
use warpnear_core::internal::{check_interrupt, try_collect, try_extend};
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::{Device, Matrix, Result};

use super::train::Lloyd;

const MOST_ROUNDS: usize = 8;

/// Rounds end with the first that takes less than this share off the objective.
const LEAST_GAIN: f64 = 0.005;

/// How many of its nearest centroids each one may be merged with.
const PARTNERS: usize = 8;

pub(super) fn relocate(
    state: &mut impl Lloyd,
    device: &Device,
    spherical: bool,
    random: &mut impl Rng,
) -> Result<()> {
    let (clusters, dim) = (state.centroids().rows(), state.centroids().columns());
    if clusters == 1 {
        return Ok(());
    }
    let (mut best, mut least) = (Vec::new(), f64::INFINITY);
    for round in 0..=MOST_ROUNDS {
        check_interrupt()?;
        state.step()?;
        state.assign()?;
        let distances = state.distances()?;
        let objective = distances.unit * distances.sum();
        if objective > least {
            return state.replace_centroids(best);
        }
        if objective >= least * (1.0 - LEAST_GAIN) || objective == 0.0 || round == MOST_ROUNDS {
            break;
        }
        (best, least) = (state.centroids().to_vec()?, objective);
        let picks = try_collect((clusters as u32..).zip(distances.draw(clusters / 2 + 4, random)))?;
        let room = std::iter::repeat_n(0.0, picks.len() * dim);
        state.replace_centroids(try_collect(best.iter().copied().chain(room))?)?;
        state.set_centroids(&picks)?;
        state.step()?;
        let sizes = state.step()?;
        let kept = merged(device, state.centroids(), &sizes, picks.len(), spherical)?;
        state.replace_centroids(kept)?;
    }
    Ok(())
}

/// The centroids after this many `merges`, each of the pair that adds least to the objective.
fn merged(
    device: &Device,
    centroids: &Matrix<f32>,
    sizes: &[u32],
    merges: usize,
    spherical: bool,
) -> Result<Vec<f32>> {
    let (count, dim) = (centroids.rows(), centroids.columns());
    // With this many, each group of partners can shrink to fewer than its share of the clusters.
    let partners = if count <= 2 * PARTNERS { count } else { PARTNERS + 1 };
    let near =
        exact::search(device, centroids, centroids, partners, &exact::SearchParams::new())?.ids.to_vec()?;
    let mut forest = Forest {
        means: centroids.to_vec()?,
        sizes: try_collect(sizes.iter().map(|&size| f64::from(size)))?,
        parents: try_collect(0..count)?,
        dim,
    };
    let pairs =
        near.iter().enumerate().filter_map(|(at, &b)| Some((at / partners, usize::try_from(b).ok()?)));
    let pairs = pairs.filter(|(a, b)| a != b).map(|(a, b)| Reverse((forest.cost(a, b), a, b)));
    let (mut queue, mut left) = (BinaryHeap::from(try_collect(pairs)?), merges);
    while left > 0
        && let Some(Reverse((cost, a, b))) = queue.pop()
    {
        let (a, b) = (forest.root(a), forest.root(b));
        match (a != b).then(|| forest.cost(a, b)) {
            // One of the two has grown since.
            Some(now) if now > cost => queue.push(Reverse((now, a, b))),
            Some(_) => {
                forest.merge(a, b);
                left -= 1;
            }
            None => {}
        }
    }
    let mut kept = Vec::new();
    for (cluster, mean) in forest.means.chunks_exact_mut(dim).enumerate() {
        if forest.parents[cluster] == cluster && kept.len() < (count - merges) * dim {
            if spherical {
                simd::normalize(mean);
            }
            try_extend(&mut kept, mean.iter().copied())?;
        }
    }
    Ok(kept)
}

/// Clusters that were merged have one root, which has their size and their mean.
struct Forest {
    means: Vec<f32>,
    sizes: Vec<f64>,
    parents: Vec<usize>,
    dim: usize,
}

impl Forest {
    fn root(&self, mut cluster: usize) -> usize {
        while self.parents[cluster] != cluster {
            cluster = self.parents[cluster];
        }
        cluster
    }

    /// What merging two roots adds to the objective, as bits that have the order of the numbers.
    fn cost(&self, a: usize, b: usize) -> u64 {
        let mean = |cluster: usize| &self.means[cluster * self.dim..][..self.dim];
        let weight = self.sizes[a] * self.sizes[b] / (self.sizes[a] + self.sizes[b]).max(1.0);
        (weight * simd::squared_distance(mean(a), 1.0, mean(b))).to_bits()
    }

    fn merge(&mut self, a: usize, b: usize) {
        let (root, other) = if self.sizes[a] >= self.sizes[b] { (a, b) } else { (b, a) };
        self.sizes[root] += self.sizes[other];
        self.parents[other] = root;
        let share = self.sizes[other] / self.sizes[root].max(1.0);
        for column in 0..self.dim {
            let [ours, theirs] =
                [root, other].map(|cluster| f64::from(self.means[cluster * self.dim + column]));
            self.means[root * self.dim + column] = (ours + share * (theirs - ours)) as f32;
        }
    }
}
