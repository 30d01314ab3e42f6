//! The `*-recall` and `*-growth` jobs: searches that name a recall, in fresh indexes and in grown ones.

use std::time::Instant;

use serde_json::Value;
use warpnear::quant::kmeans::{KMeans, KMeansParams};
use warpnear::{Index, Request, cagra, ivf};
use warpnear_core::Result;
use warpnear_search::internal::Picked;
use warpnear_search::{Neighbors, exact};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Matrix, Vectors};

use super::Bench;
use super::ivf::pq_codes;
use super::timing::{Timing, rounded};

const KS: [usize; 3] = [1, 10, 100];
const RECALLS: [f64; 3] = [0.9, 0.95, 0.99];

/// Small batches of these sizes are timed too, each on new queries.
const SMALL_BATCHES: [(usize, &str); 2] = [(1, "over_fixed_alone"), (32, "over_fixed_in_32s")];
const SMALL_CALLS: usize = 100;
const SMALL_SECONDS: f64 = 0.05;

/// An index grows by this many topics, which are k-means clusters, from the first alone.
const TOPICS: usize = 100;

#[derive(Clone, Copy)]
pub enum Kind {
    IvfFlat,
    /// With its originals on the device.
    IvfPq,
    Cagra,
}

impl Kind {
    fn name(self) -> &'static str {
        ["ivf-flat", "ivf-pq", "cagra"][self as usize]
    }

    /// With default parameters.
    fn build(self, bench: &Bench<'_>, rows: Vectors<'_>, ids: Option<&[i64]>) -> Result<Box<dyn Index>> {
        let (&Bench { device, metric, seed, .. }, ids) = (bench, crate::append::ids_of(ids, 0..rows.rows()));
        let params = ivf::IndexParams::new().metric(metric).seed(seed);
        let coded =
            params.clone().codec(ivf::Codec::pq(pq_codes(rows.dim()), 8)).originals(ivf::Originals::Device);
        let graph = cagra::IndexParams::new().metric(metric).seed(seed);
        Ok(match self {
            Self::IvfFlat => Box::new(ivf::Index::build_with_ids(device, rows, ids, &params)?),
            Self::IvfPq => Box::new(ivf::Index::build_with_ids(device, rows, ids, &coded)?),
            Self::Cagra => Box::new(cagra::Index::build_with_ids(device, rows, ids, &graph)?),
        })
    }
}

/// The exact answers, and searches that are judged by them.
struct Judge<'a> {
    bench: &'a Bench<'a>,
    truth: Matrix<i64>,
    runs: usize,
}

impl<'a> Judge<'a> {
    fn new(bench: &'a Bench<'a>) -> Result<Self> {
        let params = exact::SearchParams::new().metric(bench.metric);
        let truth = exact::search(bench.device, bench.base, bench.queries, KS[2], &params)?.ids;
        Ok(Self {
            bench,
            truth: truth.to_device(&warpnear::Device::cpu())?,
            runs: if bench.device.is_cpu() { 3 } else { 5 },
        })
    }

    /// The mean recall, and that of the worst twentieth of the queries.
    fn recalls(&self, found: &Neighbors) -> Result<[f64; 2]> {
        let (k, ids, truth) = (found.ids.columns(), found.ids.to_vec()?, self.truth.view());
        let hits = |(query, ids): (usize, &[i64])| {
            truth.host_row(query)[..k].iter().filter(|id| ids.contains(id)).count()
        };
        let mut hits = Vec::from_iter(ids.chunks(k).enumerate().map(hits));
        hits.sort_unstable();
        let mean = |hits: &[usize]| hits.iter().sum::<usize>() as f64 / (k * hits.len()) as f64;
        Ok([mean(&hits), mean(&hits[..hits.len().div_ceil(20)])])
    }

    fn time(&self, index: &dyn Index, k: usize, request: &Request<'_>) -> Result<(Timing, [f64; 2])> {
        let (timing, found) = self.bench.time(self.runs, || index.search(self.bench.queries, k, request))?;
        Ok((timing, self.recalls(&found)?))
    }

    /// How many times as long the first request takes as the second, in batches of this size. Each goes first in turn.
    fn small_ratio(
        &self,
        index: &dyn Index,
        k: usize,
        size: usize,
        requests: [&Request<'_>; 2],
    ) -> Result<f64> {
        let mut totals = [0.0; 2];
        for (call, batch) in batches(self.bench.queries.rows(), size).take(1 + SMALL_CALLS).enumerate() {
            if totals[0] > SMALL_SECONDS && call % 2 == 1 {
                break;
            }
            let queries = self.bench.queries.slice_rows(batch)?;
            for which in [call % 2, 1 - call % 2] {
                let start = Instant::now();
                index.search(queries, k, requests[which])?;
                totals[which] += if call == 0 { 0.0 } else { start.elapsed().as_secs_f64() };
            }
        }
        Ok(totals[0] / totals[1])
    }

    /// Of the least fixed effort that reaches `recall`, to a twentieth, and of an exact search: the quicker.
    fn best_fixed(&self, index: &dyn Index, k: usize, recall: f64) -> Result<(usize, Timing, [f64; 2])> {
        let knob = index.knob().expect("both kinds have one");
        let request = |effort| Request::new().effort(knob.name, Some(effort));
        let is_enough = |effort| {
            Result::<_>::Ok(
                self.recalls(&index.search(self.bench.queries, k, &request(effort))?)?[0] >= recall,
            )
        };
        let (mut short, mut enough) =
            (0, index.effort_for(k, recall.min(0.99))?.unwrap_or(knob.most).min(knob.most));
        while !is_enough(enough)? {
            if enough >= knob.most {
                return self
                    .time(index, k, &request(usize::MAX))
                    .map(|(timing, recalls)| (0, timing, recalls));
            }
            (short, enough) = (enough, knob.most.min(2 * enough));
        }
        while enough - short > (enough / 20).max(1) {
            let middle = short.midpoint(enough);
            *(if is_enough(middle)? { &mut enough } else { &mut short }) = middle;
        }
        let (timing, recalls) = self.time(index, k, &request(enough))?;
        if knob.is_beam {
            let (exact, exact_recalls) =
                self.bench.time(1, || index.search(self.bench.queries, k, &request(usize::MAX)))?;
            if exact.ms < timing.ms {
                return Ok((0, exact, self.recalls(&exact_recalls)?));
            }
        }
        Ok((enough, timing, recalls))
    }
}

fn details(
    index: &dyn Index,
    k: usize,
    asked: f64,
    [recall, worst]: [f64; 2],
) -> Result<Vec<(&'static str, Value)>> {
    Ok(vec![
        ("neighbors", k.into()),
        ("asked", asked.into()),
        ("effort", index.effort_for(k, asked)?.into()),
        ("recall", rounded(recall)),
        ("worst_twentieth", rounded(worst)),
    ])
}

fn each_search(mut job: impl FnMut(usize, f64) -> Result<()>) -> Result<()> {
    KS.into_iter().try_for_each(|k| RECALLS.into_iter().try_for_each(|recall| job(k, recall)))
}

/// A card loads its kernels in a first run.
fn timed<R>(bench: &Bench<'_>, call: impl Fn() -> Result<R>) -> Result<(Timing, R)> {
    if bench.device.is_cpu() { bench.time_once(|| Ok(()), |()| call()) } else { bench.time(3, call) }
}

/// Each search beside the best fixed effort for the recall that it reaches. That is 0 for an exact one.
pub fn recall(bench: &Bench<'_>, kind: Kind) -> Result<()> {
    let (judge, name) = (Judge::new(bench)?, kind.name());
    let (timing, index) = timed(bench, || kind.build(bench, bench.base, None))?;
    bench.report(&format!("{name} default build"), &timing, &[])?;
    bench.report(&format!("{name} measuring, within that"), &timed(bench, || index.measure(None))?.0, &[])?;
    each_search(|k, asked| {
        let (timing, recalls) = judge.time(&*index, k, &Request::new().recall(asked))?;
        let (effort, fixed, [fixed_recall, fixed_worst]) = judge.best_fixed(&*index, k, recalls[0])?;
        let mut details = details(&*index, k, asked, recalls)?;
        details.extend([
            ("fixed_effort", effort.into()),
            ("fixed_ms", rounded(fixed.ms)),
            ("fixed_recall", rounded(fixed_recall)),
            ("fixed_worst_twentieth", rounded(fixed_worst)),
        ]);
        let knob = index.knob().expect("both kinds have one").name;
        let best = Request::new().effort(knob, Some(if effort == 0 { usize::MAX } else { effort }));
        for (size, key) in SMALL_BATCHES.into_iter().filter(|&(size, _)| size < bench.queries.rows()) {
            details.push((
                key,
                rounded(judge.small_ratio(&*index, k, size, [&Request::new().recall(asked), &best])?),
            ));
        }
        bench.report(&format!("{name} search for a recall"), &timing, &details)
    })
}

/// An index that has grown topic by topic, beside a fresh one of the same rows.
pub fn growth(bench: &Bench<'_>, kind: Kind) -> Result<()> {
    let (&Bench { device, base, seed, .. }, judge, name) = (bench, Judge::new(bench)?, kind.name());
    let params = KMeansParams::new(TOPICS).seed(seed).spherical(bench.metric.is_similarity());
    let topics = KMeans::train(device, base, &params)?.assign(base)?.to_vec()?;
    let mut ids = Vec::from_iter(0..base.rows() as i64);
    ids.sort_by_key(|&row| topics[row as usize]);
    let (sorted, step) = (Picked::new(base, &ids)?, base.rows().div_ceil(TOPICS));
    let (build, fresh) = timed(bench, || kind.build(bench, base, None))?;
    let (timing, grown) = timed(bench, || {
        let mut index = kind.build(bench, sorted.vectors().slice_rows(0..step)?, Some(&ids))?;
        for (ids, first) in ids.chunks(step).zip((0..).step_by(step)).skip(1) {
            index.add_with_ids(sorted.vectors().slice_rows(first..first + ids.len())?, ids.into())?;
        }
        index.efforts().map(drop).map(|()| index)
    })?;
    bench.report(
        &format!("{name} growing by topics"),
        &timing,
        &[("builds", rounded(timing.ms / build.ms))],
    )?;
    each_search(|k, asked| {
        let request = Request::new().recall(asked);
        let ((timing, recalls), (of_fresh, fresh_recalls)) =
            (judge.time(&*grown, k, &request)?, judge.time(&*fresh, k, &request)?);
        let mut details = details(&*grown, k, asked, recalls)?;
        let (_, at_equal_recall, _) = judge.best_fixed(&*fresh, k, recalls[0])?;
        details.extend([
            ("fresh_ms", rounded(of_fresh.ms)),
            ("fresh_recall", rounded(fresh_recalls[0])),
            ("fresh_ms_at_equal_recall", rounded(at_equal_recall.ms)),
        ]);
        bench.report(&format!("{name} grown, search for a recall"), &timing, &details)
    })
}
