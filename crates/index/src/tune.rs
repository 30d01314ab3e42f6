//! Finding the cheapest search that reaches a recall. Each index has a `tune` method that takes these.

use std::time::{Duration, Instant};

use warpnear_core::internal::check_host_memory;
use warpnear_search::exact;
use warpnear_search::internal::Picked;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::MAX_ROWS;
use warpnear_tensor::internal::finished;

use crate::recall::check_recall;
use crate::search::check_originals;
use crate::{Error, Filter, Index, Metric, Neighbors, Request, Result, Vectors};

/// The factors that are tried where the index's distances are not exact.
const OVERSAMPLINGS: [f64; 5] = [2.0, 4.0, 8.0, 16.0, 32.0];

/// How many rows beyond the k-th count as right if they tie with it.
const TIES: usize = 64;

/// A search is timed up to this many times, until it has taken `TIMING` in all.
const RUNS: usize = 5;
const TIMING: Duration = Duration::from_millis(30);

/// Past the best effort, the trials go on up to this recall, to show what more would buy. There are at least `FEW_TRIALS`.
const AMPLE_RECALL: f64 = 0.995;
const FEW_TRIALS: usize = 4;

/// The index's own curves take this many of the queries at most.
const MOST_CALIBRATING: usize = 4096;

/// They count as new ones if at most one in this many is a stored row, to within this share of its distances.
const FEW_STORED: usize = 8;
const ROUNDING: f64 = 1e-3;

warpnear_core::params! {
    /// What to tune for: the share of the true neighbours to find, such as 0.95.
    pub struct TuneParams(recall: f64) {
        /// How many neighbours each query asks for. The default is 10.
        k: usize = 10,
        /// Whether searches may refine against the original vectors, if the index compresses its own. By default
        /// they may.
        refine: bool = true,
        /// Tunes searches that have this filter.
        filter: Filter as &Filter,
    }
}

/// One way of searching, and how it did on the sample queries.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial<P> {
    /// The search's parameters.
    pub params: P,
    /// Their probes for an IVF index, or their width for a graph. It is 0 for an exact search.
    pub effort: usize,
    /// Their oversampling. With one they are for `search_and_refine`, unless the index keeps its originals.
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

impl<'a> Tuning<Request<'a>> {
    /// The same with a kind's own parameters, which `params` makes of an effort, an oversampling and a filter.
    #[doc(hidden)]
    pub fn with<P>(self, params: impl Fn(usize, Option<f64>, Option<Filter>) -> P) -> Tuning<P> {
        let convert = |Trial { params: request, effort, oversample, recall, time }: Trial<Request<'a>>| {
            Trial { params: params(effort, oversample, request.filter), effort, oversample, recall, time }
        };
        Tuning {
            best: convert(self.best),
            reached: self.reached,
            trials: self.trials.into_iter().map(convert).collect(),
        }
    }
}

/// For each oversampling the effort is doubled until it is enough, and then bisected.
pub(crate) fn tune<'a>(
    index: &dyn Index,
    originals: Option<Vectors<'a>>,
    queries: Vectors<'_>,
    params: &TuneParams,
) -> Result<Tuning<Request<'a>>> {
    let (truth, knob, k) = (Truth::find(index, originals, queries, params)?, index.knob(), params.k);
    let first = knob.as_ref().map_or(0, |knob| if knob.is_beam { k } else { 1 });
    let most = knob.as_ref().map_or(0, |knob| knob.most.max(first));
    let refines = params.refine && index.is_lossy() && (originals.is_some() || index.keeps_originals());
    let factors = OVERSAMPLINGS.into_iter().filter(|_| refines);
    let try_out = |effort, oversample: Option<f64>| {
        let request = Request {
            effort: knob.as_ref().map(|knob| (knob.name, effort)),
            filter: params.filter.clone(),
            originals: oversample.and(originals),
            oversample,
            ..Request::new()
        };
        let (time, found) = timed(|| index.search(queries, k, &request))?;
        Result::<_>::Ok(Trial { params: request, effort, oversample, recall: truth.recall(&found)?, time })
    };
    let (mut trials, mut best) = (Vec::new(), None::<Trial<Request<'a>>>);
    for oversample in [None].into_iter().chain(factors.map(Some)) {
        let (mut least, mut effort, mut enough) = (first, first, None);
        loop {
            let trial = try_out(effort, oversample)?;
            trials.push(trial.clone());
            if trial.recall >= params.recall {
                enough = Some(trial);
            } else if best.as_ref().is_some_and(|best| trial.time > best.time) {
                break;
            } else {
                least = effort + 1;
            }
            effort = match &enough {
                Some(enough) if least < enough.effort => least.midpoint(enough.effort),
                None if least <= most => (2 * effort).clamp(least, most),
                _ => break,
            };
        }
        best = best.into_iter().chain(enough).min_by_key(|trial| trial.time);
    }
    if let Some(Trial { oversample, .. }) = best {
        let mut series = Vec::from_iter(trials.extract_if(.., |trial| trial.oversample == oversample));
        while let Some(last) =
            series.iter().max_by_key(|trial| trial.effort).filter(|last| last.effort < most)
        {
            let has_gained =
                series.iter().all(|other| 2 * other.effort > last.effort || other.recall < last.recall);
            if series.len() >= FEW_TRIALS && (last.recall >= AMPLE_RECALL || !has_gained) {
                break;
            }
            series.push(try_out(most.min(2 * last.effort), oversample)?);
        }
        trials.append(&mut series);
    }
    if params.filter.is_none() {
        calibrate(index, queries, &truth)?;
    }
    trials.sort_by_key(|trial| (trial.oversample.map(f64::to_bits), trial.effort));
    let nearest = trials.iter().fold(&trials[0], |a, b| if b.recall > a.recall { b } else { a });
    Ok(Tuning { reached: best.is_some(), best: best.unwrap_or_else(|| nearest.clone()), trials })
}

/// Has the index go by those of the queries that have neighbours.
fn calibrate(index: &dyn Index, queries: Vectors<'_>, truth: &Truth) -> Result<()> {
    let Some(calibration) = index.calibration() else { return Ok(()) };
    let answered = (0..).zip(&truth.right).filter(|(_, right)| !right.is_empty()).map(|(query, _)| query);
    let chosen = Vec::<i64>::from_iter(answered.step_by(queries.rows().div_ceil(MOST_CALIBRATING)));
    if !chosen.is_empty() {
        let picked = Picked::new(queries, &chosen)?;
        let real = finished(index.device(), index.measure(Some(picked.vectors())))?;
        let is_stored =
            |(values, &query): (&[f32], &i64)| truth.has_copy(index.metric(), query as usize, values);
        let stored =
            picked.to_floats()?.chunks(queries.dim()).zip(&chosen).filter(|&query| is_stored(query)).count();
        calibration.tune(
            &index.efforts()?,
            real,
            chosen.len(),
            truth.is_exact && FEW_STORED * stored <= chosen.len(),
        );
    }
    Ok(())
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
    /// For each, the distances of its first `k + TIES` rows, and whether those are to the original vectors.
    distances: Vec<f32>,
    is_exact: bool,
}

impl Truth {
    fn find(
        index: &dyn Index,
        originals: Option<Vectors<'_>>,
        queries: Vectors<'_>,
        params: &TuneParams,
    ) -> Result<Self> {
        let &TuneParams { recall, k, ref filter, .. } = params;
        check_recall(recall)?;
        Error::check_range("k", k, 1..=MAX_ROWS - TIES)?;
        Error::check_range("the number of sample queries", queries.rows(), 1..=MAX_ROWS)?;
        let found = match originals {
            Some(originals) => {
                check_originals(index, originals)?;
                let among = findable(index, filter.as_ref(), originals.rows())?;
                let exactly = exact::SearchParams::new().metric(index.metric()).filter(&among);
                exact::search(index.device(), originals, queries, k + TIES, &exactly)?
            }
            None => index.search(queries, k + TIES, &Request::new().recall(1.0).among(filter.as_ref()))?,
        };
        let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
        check_host_memory(size_of_val(ids.as_slice()) + queries.rows() * size_of::<Vec<i64>>())?;
        let right = ids.chunks(k + TIES).zip(distances.chunks(k + TIES)).map(|(ids, distances)| {
            let is_right = |&at: &usize| ids[at] != -1 && (at < k || distances[at] == distances[k - 1]);
            let mut right = Vec::from_iter((0..ids.len()).take_while(is_right).map(|at| ids[at]));
            right.sort_unstable();
            right
        });
        let (right, is_exact) =
            (right.collect(), originals.is_some() || index.keeps_originals() || !index.is_lossy());
        Ok(Self { right, k, distances, is_exact })
    }

    /// Whether a row is where the query with these values is.
    fn has_copy(&self, metric: Metric, query: usize, values: &[f32]) -> bool {
        let distances = self.distances[query * (self.k + TIES)..][..self.k + TIES]
            .iter()
            .map(|&distance| f64::from(distance));
        let own = if metric.is_similarity() { simd::squared_norm(values) } else { 0.0 };
        let gaps = distances.filter(|distance| distance.is_finite()).map(|distance| (distance - own).abs());
        gaps.clone().fold(f64::INFINITY, f64::min) <= ROUNDING * gaps.fold(0.0, f64::max)
    }

    fn recall(&self, found: &Neighbors) -> Result<f64> {
        let (mut ids, mut hits, mut wanted) = (found.ids.to_vec()?, 0, 0);
        for (ids, right) in ids.chunks_mut(self.k).zip(&self.right) {
            ids.sort_unstable();
            // Rows may share an id, and each that is found counts once.
            let times_right =
                |id| right.partition_point(|&other| other <= id) - right.partition_point(|&other| other < id);
            hits += ids.chunk_by(i64::eq).map(|same| same.len().min(times_right(same[0]))).sum::<usize>();
            wanted += right.len().min(self.k);
        }
        Ok(if wanted == 0 { 1.0 } else { hits as f64 / wanted as f64 })
    }
}

/// The ids that a search with this filter can find, each of which must number one of `rows` originals.
fn findable(index: &dyn Index, filter: Option<&Filter>, rows: usize) -> Result<Filter> {
    let mut ids = index.ids()?;
    ids.retain(|&id| filter.is_none_or(|filter| filter.allows(id)));
    match ids.iter().find(|&&id| id as u64 >= rows as u64) {
        None => Filter::allow(ids),
        Some(id) => Err(Error::InvalidInput(format!(
            "the index has the id {id}, but there are {rows} original vectors; \
             to be tuned, its ids must be their row numbers"
        ))),
    }
}
