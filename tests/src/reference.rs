//! What the right answer is, worked out plainly in f64.

use std::collections::HashMap;

use rayon::prelude::*;
use warpnear_tensor::Metric;

use crate::{Found, Rows, recall};

/// The error that a distance may have, relative to itself or, for `ip` and `cosine`, to the norms.
const TOLERANCE: f64 = 1e-4;

/// In several chains, which is several times as quick.
#[inline]
fn sum(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let add = |sums: [f64; 4], (a, b): (&[f32; 4], &[f32; 4])| {
        std::array::from_fn(|chain| sums[chain] + term(a[chain].into(), b[chain].into()))
    };
    let [first, second, third, fourth] = a.iter().zip(b).fold([0.0; 4], add);
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a.into(), b.into()));
    rest.fold((first + second) + (third + fourth), |sum, term| sum + term)
}

fn norm(vector: &[f32]) -> f64 {
    sum(vector, vector, |a, b| a * b).sqrt()
}

/// The distance between two vectors.
pub fn distance(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    distance_given(metric, a, b, if metric == Metric::Cosine { norm(a) * norm(b) } else { f64::NAN })
}

#[inline]
fn distance_given(metric: Metric, a: &[f32], b: &[f32], norms: f64) -> f64 {
    match metric {
        Metric::L2 => sum(a, b, |a, b| (a - b) * (a - b)),
        Metric::Euclidean => sum(a, b, |a, b| (a - b) * (a - b)).sqrt(),
        Metric::InnerProduct => sum(a, b, |a, b| a * b),
        Metric::Cosine if norms == 0.0 => 1.0,
        Metric::Cosine => 1.0 - sum(a, b, |a, b| a * b) / norms,
        Metric::L1 => sum(a, b, |a, b| (a - b).abs()),
        Metric::Hamming => sum(a, b, |a, b| (a as u8 ^ b as u8).count_ones().into()),
        _ => unimplemented!("no reference for {metric}"),
    }
}

/// A row that a query may find.
#[derive(Clone, Copy, Debug)]
struct Candidate {
    id: i64,
    distance: f64,
    tolerance: f64,
}

/// The true neighbours of some queries. Its work is a term for each query, row and column, on all cores.
pub struct Reference<'a> {
    base: &'a Rows,
    queries: &'a Rows,
    metric: Metric,
    ids: Option<&'a [i64]>,
    /// Not finite exactly where the row is not.
    norms: Vec<f64>,
}

impl<'a> Reference<'a> {
    /// For a search of `base` whose ids are row numbers.
    pub fn new(base: &'a Rows, queries: &'a Rows, metric: Metric) -> Self {
        assert_eq!(base.dim(), queries.dim());
        Self {
            base,
            queries,
            metric,
            ids: None,
            norms: base.values().par_chunks(base.dim()).map(norm).collect(),
        }
    }

    /// Gives each row its own id. They must differ.
    #[must_use]
    pub fn ids(self, ids: &'a [i64]) -> Self {
        assert_eq!(ids.len(), self.base.rows());
        Self { ids: Some(ids), ..self }
    }

    /// The `k` nearest rows of each query, padded. Ties go to the lower row.
    pub fn nearest(&self, k: usize) -> Found {
        let nearest = |query| {
            let (mut kept, mut farthest) = (Vec::new(), f64::INFINITY);
            let cut = |kept: &mut Vec<Candidate>| {
                kept.sort_by(|a, b| self.rank(a.distance).total_cmp(&self.rank(b.distance)));
                kept.truncate(k);
            };
            for row in self.candidates(query, 0..self.base.rows()) {
                kept.extend((self.rank(row.distance) <= farthest).then_some(row));
                if kept.len() / 2 > k {
                    cut(&mut kept);
                    farthest = kept.last().map_or(farthest, |last| self.rank(last.distance));
                }
            }
            cut(&mut kept);
            let results = kept.into_iter().map(|row| (row.id, row.distance as f32));
            results.chain(std::iter::repeat((-1, self.metric.padding()))).take(k)
        };
        let (ids, distances) = (0..self.queries.rows()).into_par_iter().flat_map_iter(nearest).unzip();
        Found { ids, distances, k }
    }

    /// The share of the true `k` nearest that `found` has, for its own `k`.
    pub fn recall(&self, found: impl Into<Found>) -> f64 {
        let found = found.into();
        recall(&found, self.nearest(found.k))
    }

    /// Asserts that `found` is the result of an exact search: the nearest finite rows but for near ties, each
    /// once, in order, with accurate distances, and padded only when there are no more.
    #[track_caller]
    pub fn assert_exact(&self, found: impl Into<Found>) {
        self.assert_exact_among(found, |_| 0..self.base.rows());
    }

    /// Like [`assert_exact`](Self::assert_exact), where each query may find only `rows(query)`.
    #[track_caller]
    pub fn assert_exact_among<Among: IntoIterator<Item = usize>>(
        &self,
        found: impl Into<Found>,
        rows: impl Fn(usize) -> Among + Sync,
    ) {
        let found = found.into();
        assert_eq!(found.ids.len(), self.queries.rows() * found.k, "there is not a row for each query");
        let fault = (0..self.queries.rows()).into_par_iter().find_map_first(|query| {
            let candidates = self.candidates(query, rows(query));
            self.check(found.row(query), candidates).err().map(|fault| format!("query {query}: {fault}"))
        });
        if let Some(fault) = fault {
            let Self { base, queries, metric, .. } = self;
            let describe = |set: &Rows| format!("{} × {} {}", set.rows(), set.dim(), set.element_type());
            panic!(
                "{metric}, k = {}, base {}, queries {}: {fault}",
                found.k,
                describe(base),
                describe(queries)
            );
        }
    }

    /// Like [`assert_exact`](Self::assert_exact), but rows may have been missed, as by an approximate search.
    #[track_caller]
    pub fn assert_true_distances(&self, found: impl Into<Found>) {
        let found = found.into();
        let rows = self.ids.map(|ids| HashMap::<_, _>::from_iter(ids.iter().copied().zip(0..)));
        let row_of = |id: &i64| match &rows {
            Some(rows) => rows.get(id).copied(),
            None => usize::try_from(*id).ok().filter(|&row| row < self.base.rows()),
        };
        self.assert_exact_among(&found, |query| found.row(query).0.iter().filter_map(row_of));
    }

    #[inline]
    fn id(&self, row: usize) -> i64 {
        self.ids.map_or(row as i64, |ids| ids[row])
    }

    /// Smaller for nearer rows.
    #[inline]
    fn rank(&self, distance: f64) -> f64 {
        if self.metric == Metric::InnerProduct { 0.0 - distance } else { distance }
    }

    /// The finite ones of `rows`; none for a query that is not finite.
    fn candidates(
        &self,
        query: usize,
        rows: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = Candidate> {
        let query = self.queries.row(query);
        let query_norm = norm(query);
        let is_finite = move |&row: &usize| query_norm.is_finite() && self.norms[row].is_finite();
        let candidate = move |row: usize| {
            let norms = query_norm * self.norms[row];
            let distance = distance_given(self.metric, query, self.base.row(row), norms);
            let scale = match self.metric {
                Metric::InnerProduct => norms,
                Metric::Cosine => 1.0,
                Metric::Hamming => 0.0,
                _ => distance,
            };
            Candidate { id: self.id(row), distance, tolerance: TOLERANCE * scale }
        };
        rows.into_iter().filter(is_finite).map(candidate)
    }

    /// A candidate may come more than once.
    fn check(
        &self,
        (ids, distances): (&[i64], &[f32]),
        candidates: impl Iterator<Item = Candidate>,
    ) -> Result<(), String> {
        let count = ids.iter().take_while(|&&id| id != -1).count();
        if let Some(at) =
            (count..ids.len()).find(|&at| (ids[at], distances[at]) != (-1, self.metric.padding()))
        {
            return Err(format!("result {at} is id {} at {}, where padding is due", ids[at], distances[at]));
        }
        if !distances.is_sorted_by_key(|&distance| self.rank(distance.into())) {
            return Err(format!("the distances are not in order: {distances:?}"));
        }
        let mut places = Vec::from_iter(ids[..count].iter().copied().zip(0usize..));
        places.sort_unstable();
        // Of the rows that are left out, only the one that is surest to be near matters.
        let (mut returned, mut omitted) = (vec![None; count], None::<Candidate>);
        let most_rank = |row: &Candidate| self.rank(row.distance) + row.tolerance;
        for row in candidates {
            match places.binary_search_by_key(&row.id, |&(id, _)| id) {
                Ok(place) => returned[places[place].1] = Some(row),
                Err(_) if omitted.is_none_or(|other| most_rank(&row) < most_rank(&other)) => {
                    omitted = Some(row)
                }
                Err(_) => {}
            }
        }
        if let Some(at) = returned.iter().position(Option::is_none) {
            return Err(format!("result {at} is id {}: a repeat, or not one of the rows", ids[at]));
        }
        if let Some(row) = omitted.filter(|_| count < ids.len()) {
            return Err(format!("result {count} is padding, though {row:?} is missing"));
        }
        for (at, &Candidate { id, distance, tolerance }) in returned.iter().flatten().enumerate() {
            let given = f64::from(distances[at]);
            let accurate = (given - distance).abs() <= tolerance;
            if !accurate || (given < 0.0 && self.metric != Metric::InnerProduct) {
                return Err(format!(
                    "result {at}, id {id}, is given as at {given:e}, but is at {distance:e}"
                ));
            }
        }
        let least_rank = |row: &Candidate| self.rank(row.distance) - row.tolerance;
        let worst = returned.iter().flatten().max_by(|a, b| least_rank(a).total_cmp(&least_rank(b)));
        let Some(worst) = worst else { return Ok(()) };
        match omitted.filter(|row| most_rank(row) < least_rank(worst)) {
            Some(row) => Err(format!("{row:?} is missing, though nearer than {worst:?}")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn distances_are_those_of_the_definitions() {
        let all =
            |a: &[f32], b: &[f32]| Vec::from_iter(Metric::ALL.iter().map(|&metric| distance(metric, a, b)));
        assert_eq!(all(&[3.0, 4.0], &[0.0, 8.0]), [25.0, 5.0, 32.0, 1.0 - 0.8, 7.0, 4.0]);
        assert_eq!(all(&[3.0, 4.0], &[0.0, 0.0]), [25.0, 5.0, 0.0, 1.0, 7.0, 3.0]);
    }

    #[test]
    fn wrong_results_are_refused_and_near_ties_are_not() {
        let base = Rows::from_values(vec![1.0, 2.0, 2.000_01, 4.0, f32::NAN], 1);
        let query = Rows::from_values(vec![0.0], 1);
        let reference = Reference::new(&base, &query, Metric::L1);
        let passes = |ids: &[i64], distances: &[f32]| {
            let found = Found { ids: ids.to_vec(), distances: distances.to_vec(), k: ids.len() };
            catch_unwind(AssertUnwindSafe(|| reference.assert_exact(found))).is_ok()
        };
        reference.assert_exact(reference.nearest(6));
        assert!(passes(&[0, 1], &[1.0, 2.0]) && passes(&[0, 2], &[1.0, 2.0]));
        assert!(!passes(&[0, 3], &[1.0, 4.0]), "a miss");
        assert!(!passes(&[0, 0], &[1.0, 1.0]), "a repeat");
        assert!(!passes(&[1, 0], &[2.0, 1.0]), "disorder");
        assert!(!passes(&[0, 1], &[1.0, 2.001]), "an inaccurate distance");
        assert!(!passes(&[0], &[f32::NAN]), "a NaN");
        assert!(!passes(&[0, -1], &[1.0, f32::INFINITY]), "early padding");
        assert!(!passes(&[0, 1, 2, 3, 4], &[1.0, 2.0, 2.0, 4.0, f32::INFINITY]), "a row that is not finite");
        assert_eq!(reference.recall(Found { ids: vec![0, 3], distances: vec![1.0, 4.0], k: 2 }), 0.5);
    }
}
