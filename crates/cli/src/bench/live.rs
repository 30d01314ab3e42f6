//! The jobs of an index that changes and is searched by tenant. The peers have none of them.

use serde_json::Value;
use warpnear_core::Result;
use warpnear_index::tune::TuneParams;
use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_search::{Filter, exact};
use warpnear_tensor::internal::batches;

use super::Bench;
use super::ivf::lists;
use super::timing::rounded;
use crate::recall::recall;

const PROBES: usize = 32;
const FEW_ROWS: usize = 1_000;
const RUNS: usize = 21;
const THREADS: usize = 8;
const SINGLE_QUERIES: usize = 2_000;
const TUNED_RECALL: f64 = 0.95;

/// Every row is replaced once for each of these, in so many calls.
const UPSERT_CALLS: [usize; 10] = [1, 10, 100, 2, 20, 5, 50, 3, 1, 10];

fn build(bench: &Bench<'_>, rows: usize) -> Result<Index> {
    let params = IndexParams::new().lists(lists(bench.base.rows())).metric(bench.metric).seed(bench.seed);
    let mut index = Index::train(bench.device, bench.base, &params)?;
    index.add(bench.base.slice_rows(0..rows)?)?;
    Ok(index)
}

fn probing(bench: &Bench<'_>) -> SearchParams {
    SearchParams::new().probes(bench.options.efforts.first().copied().unwrap_or(PROBES))
}

/// About one in `step` of the row numbers, scattered.
fn scattered(rows: usize, step: u64) -> impl Iterator<Item = i64> {
    let hash = move |row: i64| (row as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (0..rows as i64).filter(move |&row| (hash(row) * step) >> 32 == 0)
}

/// Removal, upserts and merging, and what they leave behind.
pub fn change(bench: &Bench<'_>) -> Result<()> {
    let (base, rows, params) = (bench.base, bench.base.rows(), probing(bench));
    let (mut index, ids) = (build(bench, rows)?, Vec::from_iter(0..rows as i64));
    let search = |index: &Index| bench.time(RUNS, || index.search(bench.queries, bench.k, &params));
    let (fresh_search, fresh_bytes) = (search(&index)?.0, index.memory_bytes());

    let mut calls = UPSERT_CALLS.iter().cycle();
    let (timing, ()) = bench.time(UPSERT_CALLS.len() - 1, || {
        let size = rows.div_ceil(*calls.next().expect("it cycles"));
        batches(rows, size)
            .try_for_each(|batch| index.upsert(base.slice_rows(batch.clone())?, &ids[batch]).map(drop))
    })?;
    bench.report("ivf-flat upsert all", &timing, &[])?;
    let (timing, found) = search(&index)?;
    let details = [
        ("recall", rounded(bench.recall(&found)?)),
        ("time_to_fresh", rounded(timing.ms / fresh_search.ms)),
        ("memory_to_fresh", rounded(index.memory_bytes() as f64 / fresh_bytes as f64)),
    ];
    bench.report("ivf-flat search, each row replaced 10 times", &timing, &details)?;

    // Each call has other ids, from all over the index.
    let (few, mut turns) = ((rows / (2 * RUNS + 4)).clamp(1, FEW_ROWS), 0..);
    let mut next_ids = || {
        let first = turns.next().expect("it never ends");
        Vec::from_iter((0..few).map(|row| (first + row * (rows / few)) as i64))
    };
    let timing = bench.time(RUNS, || index.upsert(base.slice_rows(0..few)?, &next_ids()))?.0;
    bench.report(&format!("ivf-flat upsert {few} rows"), &timing, &[])?;
    let (timing, removed) = bench.time(RUNS, || index.remove(&next_ids()))?;
    bench.report(&format!("ivf-flat remove {few} ids"), &timing, &[("removed", removed.into())])?;
    drop(index);

    let half = build(bench, rows / 2)?;
    let timing = bench.time_once(|| half.to_device(bench.device), |mut copy| copy.merge(&half))?.0;
    bench.report("ivf-flat merge two halves", &timing, &[])
}

/// Searches without a filter, and with ones that allow ever fewer rows.
pub fn filter(bench: &Bench<'_>) -> Result<()> {
    let (&Bench { device, base, queries, k, .. }, index) = (bench, build(bench, bench.base.rows())?);
    for step in [1, 2, 10, 100, 1_000] {
        let (mut params, mut exactly) = (probing(bench), exact::SearchParams::new().metric(bench.metric));
        if step > 1 {
            let filter = Filter::allow(scattered(base.rows(), step))?;
            (params, exactly) = (params.filter(&filter), exactly.filter(&filter));
        }
        let allowed = ("allowed", Value::from(1.0 / step as f64));
        let (timing, truth) = bench.time(1, || exact::search(device, base, queries, k, &exactly))?;
        bench.report("exact search, filtered", &timing, std::slice::from_ref(&allowed))?;
        let (timing, found) = bench.time(5, || index.search(queries, k, &params))?;
        let alone = bench.time(RUNS, || index.search(queries.slice_rows(0..1)?, k, &params))?.0;
        let recall = recall(found.ids.view(), truth.ids.view())?;
        let details = [allowed, ("recall", rounded(recall)), ("one_query_ms", rounded(alone.ms))];
        bench.report("ivf-flat search, filtered", &timing, &details)?;
    }
    Ok(())
}

/// Range search, single queries from many threads, and tuning.
pub fn serve(bench: &Bench<'_>) -> Result<()> {
    let (&Bench { device, base, queries, k, .. }, index) = (bench, build(bench, bench.base.rows())?);
    let (params, exactly) = (probing(bench), exact::SearchParams::new().metric(bench.metric));

    // The radius within which one query in ten has k rows. Those in dense regions may have thousands.
    let distances = index.search(queries, k, &params)?.distances.to_vec()?;
    let mut reaches = Vec::from_iter(distances.into_iter().skip(k - 1).step_by(k));
    let sign = bench.metric.padding().signum();
    let radius =
        *reaches.select_nth_unstable_by(queries.rows() / 10, |a, b| (sign * a).total_cmp(&(sign * b))).1;
    let (timing, all) = bench.time(1, || exact::range_search(device, base, queries, radius, &exactly))?;
    bench.report("exact range search", &timing, &[("results", all.ids.len().into())])?;
    let (timing, found) = bench.time(3, || index.range_search(queries, radius, &params))?;
    let recall = rounded(found.ids.len() as f64 / all.ids.len() as f64);
    bench.report(
        "ivf-flat range search",
        &timing,
        &[("results", found.ids.len().into()), ("recall", recall)],
    )?;

    let count = queries.rows().min(SINGLE_QUERIES);
    for threads in [1, THREADS] {
        let (index, params) = (&index, &params);
        let serve = move |first| {
            let mut own = (first..count).step_by(threads);
            own.try_for_each(|query| index.search(queries.slice_rows(query..query + 1)?, k, params).map(drop))
        };
        let (timing, ()) = bench.time(3, || {
            std::thread::scope(|scope| {
                let threads = Vec::from_iter((0..threads).map(|first| scope.spawn(move || serve(first))));
                threads.into_iter().try_for_each(|thread| thread.join().expect("a search does not panic"))
            })
        })?;
        bench.report(&format!("ivf-flat {count} single queries"), &timing, &[("threads", threads.into())])?;
    }

    let (sample, wanted) = (queries.slice_rows(0..count)?, TuneParams::new(TUNED_RECALL).k(k));
    let (timing, tuning) = bench.time_once(|| Ok(()), |()| index.tune(base, sample, &wanted))?;
    let recall = bench.recall(&index.search(queries, k, &tuning.best.params)?)?;
    let details = [("effort", tuning.best.effort.into()), ("recall", rounded(recall))];
    bench.report(&format!("ivf-flat tune to {TUNED_RECALL}"), &timing, &details)
}
