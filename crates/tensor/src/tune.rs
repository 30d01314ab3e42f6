//! Finding the cheapest search that reaches a recall. Each index has a `tune` method that takes these.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use warpnear_core::internal::check_host_memory;
use warpnear_core::{Device, Error, Metric, Result};

use crate::{Filter, MAX_ROWS, Neighbors, Vectors, exact};

/// The factors that are tried where the index's distances are not exact.
const OVERSAMPLINGS: [f64; 5] = [2.0, 4.0, 8.0, 16.0, 32.0];

/// How many rows beyond the k-th count as right if they tie with it.
const TIES: usize = 64;

/// A search is timed up to this many times, until it has taken `TIMING` in all.
const RUNS: usize = 5;
const TIMING: Duration = Duration::from_millis(30);

/// What to tune for.
#[derive(Clone, Debug)]
pub struct TuneParams {
    recall: f64,
    k: usize,
    refine: bool,
    filter: Option<Filter>,
}

impl TuneParams {
    /// Aims to find this share of the true neighbours, such as 0.95.
    pub fn new(recall: f64) -> Self {
        Self { recall, k: 10, refine: true, filter: None }
    }

    /// How many neighbours each query asks for. The default is 10.
    #[must_use]
    pub fn k(mut self, k: usize) -> Self {
        self.k = k;
        self
    }

    /// Whether searches may refine against the original vectors, if the index compresses its own. By default
    /// they may.
    #[must_use]
    pub fn refine(mut self, refine: bool) -> Self {
        self.refine = refine;
        self
    }

    /// Tunes searches that have this filter.
    #[must_use]
    pub fn filter(mut self, filter: &Filter) -> Self {
        self.filter = Some(filter.clone());
        self
    }

    #[doc(hidden)]
    pub fn neighbors(&self) -> usize {
        self.k
    }

    #[doc(hidden)]
    pub fn chosen_filter(&self) -> Option<&Filter> {
        self.filter.as_ref()
    }
}

/// One way of searching, and how it did on the sample queries.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial<P> {
    /// The search's parameters.
    pub params: P,
    /// Their probes for an IVF index, or their width for a graph.
    pub effort: usize,
    /// Their oversampling, if they are for `search_and_refine` and not for `search`.
    pub oversample: Option<f64>,
    /// The share of the true neighbours that were found.
    pub recall: f64,
    /// The time for all the queries.
    pub time: Duration,
}

/// The outcome of tuning.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning<P> {
    /// The cheapest trial that reached the recall or, if none did, the one that came nearest.
    pub best: Trial<P>,
    /// Whether it reached the recall.
    pub reached: bool,
    /// Every trial, by oversampling and then effort.
    pub trials: Vec<Trial<P>>,
}

/// What an index says about itself to be tuned.
#[doc(hidden)]
pub struct Tuner<'a> {
    pub device: &'a Device,
    pub metric: Metric,
    /// The index's ids are row numbers of these.
    pub originals: Vectors<'a>,
    pub queries: Vectors<'a>,
    pub params: &'a TuneParams,
    /// The ids that the index has, unless that is all.
    pub present: Option<Filter>,
    pub efforts: RangeInclusive<usize>,
    /// Whether refining could improve the results.
    pub lossy: bool,
}

impl Tuner<'_> {
    /// `search` runs all the queries at an effort and an oversampling, and gives its parameters too.
    ///
    /// For each oversampling the effort is doubled until it is enough, and then bisected.
    pub fn run<P: Clone>(
        &self,
        mut search: impl FnMut(usize, Option<f64>) -> Result<(P, Neighbors)>,
    ) -> Result<Tuning<P>> {
        let (truth, target) = (self.truth()?, self.params.recall);
        let factors = OVERSAMPLINGS.into_iter().filter(|_| self.lossy && self.params.refine).map(Some);
        let (mut trials, mut best) = (Vec::new(), None::<Trial<P>>);
        for oversample in [None].into_iter().chain(factors) {
            let (mut least, mut enough) = (*self.efforts.start(), None::<Trial<P>>);
            let mut effort = least;
            loop {
                let (time, (params, found)) = timed(|| search(effort, oversample))?;
                let trial = Trial { params, effort, oversample, recall: truth.recall(&found)?, time };
                trials.push(trial.clone());
                if trial.recall >= target {
                    enough = Some(trial);
                } else if best.as_ref().is_some_and(|best| time > best.time) {
                    break;
                } else {
                    least = effort + 1;
                }
                effort = match &enough {
                    Some(enough) if least < enough.effort => least.midpoint(enough.effort),
                    None if least <= *self.efforts.end() => (2 * effort).clamp(least, *self.efforts.end()),
                    _ => break,
                };
            }
            best = best.into_iter().chain(enough).min_by_key(|trial| trial.time);
        }
        trials.sort_by_key(|trial| (trial.oversample.map(f64::to_bits), trial.effort));
        let nearest = trials.iter().fold(&trials[0], |a, b| if b.recall > a.recall { b } else { a });
        Ok(Tuning { reached: best.is_some(), best: best.unwrap_or_else(|| nearest.clone()), trials })
    }

    fn truth(&self) -> Result<Truth> {
        let &TuneParams { recall, k, ref filter, .. } = self.params;
        if !(recall > 0.0 && recall <= 1.0) {
            return Err(Error::InvalidInput(format!(
                "the recall is {recall}; make it above 0 and at most 1, such as 0.95"
            )));
        }
        Error::check_range("k", k, 1..=MAX_ROWS - TIES)?;
        Error::check_range("the number of sample queries", self.queries.rows(), 1..=MAX_ROWS)?;
        let rows = self.originals.rows();
        let findable = |row: &i64| self.present.iter().chain(filter).all(|filter| filter.allows(*row));
        let among = Filter::allow((0..rows as i64).filter(findable))?;
        let params = exact::SearchParams::new().metric(self.metric).filter(&among);
        let found = exact::search(self.device, self.originals, self.queries, k + TIES, &params)?;
        let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
        check_host_memory(size_of_val(ids.as_slice()) + self.queries.rows() * size_of::<Vec<i64>>())?;
        let right = ids.chunks(k + TIES).zip(distances.chunks(k + TIES)).map(|(ids, distances)| {
            let is_right = |&at: &usize| ids[at] != -1 && (at < k || distances[at] == distances[k - 1]);
            let mut right = Vec::from_iter((0..ids.len()).take_while(is_right).map(|at| ids[at]));
            right.sort_unstable();
            right
        });
        Ok(Truth { right: right.collect(), k, rows })
    }
}

/// The least time of a few calls, and the last one's result.
fn timed<R>(mut call: impl FnMut() -> Result<R>) -> Result<(Duration, R)> {
    let (start, mut least, mut runs) = (Instant::now(), Duration::MAX, 0);
    loop {
        let before = Instant::now();
        let result = call()?;
        (least, runs) = (least.min(before.elapsed()), runs + 1);
        if runs == RUNS || start.elapsed() >= TIMING {
            return Ok((least, result));
        }
    }
}

struct Truth {
    /// For each query, ascending, the ids that count as found.
    right: Vec<Vec<i64>>,
    k: usize,
    rows: usize,
}

impl Truth {
    fn recall(&self, found: &Neighbors) -> Result<f64> {
        let (mut ids, mut hits, mut wanted) = (found.ids.to_vec()?, 0, 0);
        if let Some(id) = ids.iter().find(|&&id| id != -1 && id as u64 >= self.rows as u64) {
            return Err(Error::InvalidInput(format!(
                "the index has the id {id}, but there are {} original vectors; \
                 to be tuned, its ids must be their row numbers",
                self.rows
            )));
        }
        for (ids, right) in ids.chunks_mut(self.k).zip(&self.right) {
            ids.sort_unstable();
            hits += right.iter().filter(|id| ids.binary_search(id).is_ok()).count();
            wanted += right.len().min(self.k);
        }
        Ok(if wanted == 0 { 1.0 } else { hits as f64 / wanted as f64 })
    }
}
