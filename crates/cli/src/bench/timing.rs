//! How jobs are timed and reported.

use std::time::Instant;

use serde_json::Value;
use warpnear_core::internal::KernelTime;
use warpnear_core::{Metric, Result};
use warpnear_search::Neighbors;
use warpnear_tensor::Vectors;

use super::Bench;
use crate::output::print_line;

/// A sweep stops at this recall.
const ENOUGH_RECALL: f64 = 0.99;

pub struct Timing {
    pub ms: f64,
    /// Of one more run, under `--profile`.
    kernels: Vec<KernelTime>,
}

/// To four decimals.
pub fn rounded(value: f64) -> Value {
    ((value * 1e4).round() / 1e4).into()
}

fn milliseconds<R>(call: impl FnOnce() -> Result<R>) -> Result<(f64, R)> {
    let start = Instant::now();
    let result = call()?;
    Ok((start.elapsed().as_secs_f64() * 1e3, result))
}

impl Bench<'_> {
    /// The median of `runs` calls after a warm-up, and the last one's result.
    pub fn time<R>(&self, runs: usize, mut call: impl FnMut() -> Result<R>) -> Result<(Timing, R)> {
        let mut result = call()?;
        let mut times = Vec::new();
        for _ in 0..runs {
            // One index is freed before the next is built.
            drop(result);
            let ms;
            (ms, result) = milliseconds(&mut call)?;
            times.push(ms);
        }
        times.sort_by(f64::total_cmp);
        Ok((Timing { ms: times[runs / 2], kernels: self.profile(|| Ok(()), |()| call().map(drop))? }, result))
    }

    /// One call without a warm-up, on what `prepare` makes for it, and its result.
    pub fn time_once<S, R>(
        &self,
        prepare: impl Fn() -> Result<S>,
        call: impl Fn(S) -> Result<R>,
    ) -> Result<(Timing, R)> {
        let state = prepare()?;
        let (ms, result) = milliseconds(|| call(state))?;
        Ok((Timing { ms, kernels: self.profile(prepare, |state| call(state).map(drop))? }, result))
    }

    fn profile<S>(
        &self,
        prepare: impl FnOnce() -> Result<S>,
        call: impl FnOnce(S) -> Result<()>,
    ) -> Result<Vec<KernelTime>> {
        if !self.options.profile || self.device.is_cpu() {
            return Ok(Vec::new());
        }
        let state = prepare()?;
        let (outcome, kernels) = self.device.ledger().time_kernels(|| call(state));
        outcome.map(|()| kernels)
    }

    /// Prints a measurement's JSON line. Options that differ from the defaults are part of it.
    pub fn report(&self, job: &str, timing: &Timing, details: &[(&str, Value)]) -> Result<()> {
        let folder = std::path::absolute(&self.options.set_dir).unwrap_or_default();
        let set = folder.file_name().unwrap_or_default().to_string_lossy();
        let head = [
            ("peer", "warpnear".into()),
            ("set", set.into()),
            ("job", job.into()),
            ("ms", rounded(timing.ms)),
        ];
        let overrides = [
            (self.k != 10).then(|| ("k", self.k.into())),
            self.options.queries.map(|_| ("queries", self.queries.rows().into())),
            (self.metric != Metric::L2).then(|| ("metric", self.metric.to_string().into())),
            self.options.host.then(|| ("inputs", "host".into())),
            self.device.is_cpu().then(|| ("device", "cpu".into())),
        ];
        let fields = head.iter().chain(details).chain(overrides.iter().flatten());
        let fields: Vec<String> = fields.map(|(key, value)| format!("\"{key}\": {value}")).collect();
        print_line(format!("{{{}}}", fields.join(", ")))?;
        timing.print_kernels(job);
        Ok(())
    }

    /// Times the whole batch, and one query alone, at rising effort until the recall is enough.
    pub fn sweep(
        &self,
        job: &str,
        efforts: &[usize],
        search: impl Fn(Vectors<'_>, usize) -> Result<Neighbors>,
    ) -> Result<()> {
        let chosen = &self.options.efforts;
        // A query that is repeated would find its rows in the cache.
        let mut lone_queries = (0..self.queries.rows()).cycle();
        let mut next_query = || {
            let query = lone_queries.next().unwrap_or(0);
            self.queries.slice_rows(query..query + 1)
        };
        for &effort in if chosen.is_empty() { efforts } else { chosen } {
            let (timing, found) = self.time(5, || search(self.queries, effort))?;
            let recall = self.recall(&found)?;
            let (alone, _) = self.time(51, || search(next_query()?, effort))?;
            let details =
                [("effort", effort.into()), ("recall", rounded(recall)), ("one_query_ms", rounded(alone.ms))];
            self.report(job, &timing, &details)?;
            alone.print_kernels(&format!("{job}, one query"));
            if chosen.is_empty() && recall >= ENOUGH_RECALL {
                break;
            }
        }
        Ok(())
    }
}

impl Timing {
    fn print_kernels(&self, job: &str) {
        if !self.kernels.is_empty() {
            eprintln!("  kernels of {job}, each with its launch and a wait:");
        }
        for KernelTime { name, launches, total } in &self.kernels {
            eprintln!("    {name:32} {launches:6} × = {:10.4} ms", total.as_secs_f64() * 1e3);
        }
    }
}
