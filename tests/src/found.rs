//! Results on the host.

use std::collections::HashSet;

use warpnear_search::Neighbors;

/// A copy of [`Neighbors`]. Two are equal when their bytes are.
#[derive(Clone, Debug)]
pub struct Found {
    /// A row of `k` for each query.
    pub ids: Vec<i64>,
    /// The distance of each of those.
    pub distances: Vec<f32>,
    /// The number of results for each query.
    pub k: usize,
}

impl Found {
    /// One query's ids and distances.
    pub fn row(&self, query: usize) -> (&[i64], &[f32]) {
        (&self.ids[query * self.k..][..self.k], &self.distances[query * self.k..][..self.k])
    }
}

impl From<&Neighbors> for Found {
    fn from(Neighbors { ids, distances, .. }: &Neighbors) -> Self {
        assert_eq!([ids.rows(), ids.columns()], [distances.rows(), distances.columns()]);
        let (k, ids, distances) = (ids.columns(), ids.to_vec(), distances.to_vec());
        Self {
            ids: ids.expect("every id is written"),
            distances: distances.expect("every distance is written"),
            k,
        }
    }
}

impl From<Neighbors> for Found {
    fn from(neighbors: Neighbors) -> Self {
        Self::from(&neighbors)
    }
}

impl From<&Found> for Found {
    fn from(found: &Found) -> Self {
        found.clone()
    }
}

impl PartialEq for Found {
    fn eq(&self, other: &Self) -> bool {
        let bits = |distance: &f32| distance.to_bits();
        (self.k, &self.ids) == (other.k, &other.ids)
            && self.distances.iter().map(bits).eq(other.distances.iter().map(bits))
    }
}

/// The share of the ids in `truth` that the same query's row of `found` has. Padding does not count.
pub fn recall(found: impl Into<Found>, truth: impl Into<Found>) -> f64 {
    let (found, truth) = (found.into(), truth.into());
    assert_eq!(found.ids.len() / found.k, truth.ids.len() / truth.k, "the numbers of queries differ");
    let (mut hits, mut wanted) = (0, 0);
    for (found, truth) in found.ids.chunks(found.k).zip(truth.ids.chunks(truth.k)) {
        let found: HashSet<_> = found.iter().collect();
        for id in truth.iter().filter(|&&id| id != -1) {
            (hits, wanted) = (hits + usize::from(found.contains(id)), wanted + 1);
        }
    }
    hits as f64 / wanted as f64
}
