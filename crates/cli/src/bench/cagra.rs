//! The `cagra`, `cagra-few` and `cagra-live` jobs.

use warpnear_cagra::{Filter, Index, IndexParams, SearchParams};
use warpnear_core::Result;
use warpnear_search::{Neighbors, exact};
use warpnear_tensor::internal::batches;

use super::Bench;
use super::timing::rounded;
use crate::recall::recall;

const WIDTHS: &[usize] = &[32, 48, 64, 128, 256];

/// Calls with few queries are timed at these widths, and with this many queries in all.
const FEW_WIDTHS: &[usize] = &[64, 128, 256, 1024];
const FEW_QUERIES: usize = 128;

/// The threads, and the queries in each of their calls.
const CALLERS: [(usize, usize); 4] = [(1, 1), (1, 4), (1, 16), (8, 1)];

/// The width at which changes and filters are judged.
const WIDTH: usize = 64;

/// The rows of the build that loads the kernels.
const WARM_ROWS: usize = 50_001;

/// The rows of a small change.
const FEW_ROWS: usize = 1_000;

/// Filters allow one row in each of these.
const SPARSENESS: [usize; 4] = [2, 10, 100, 1_000];

fn build(bench: &Bench<'_>, rows: usize) -> Result<Index> {
    let params = IndexParams::new().metric(bench.metric).seed(bench.seed);
    Index::build(bench.device, bench.base.slice_rows(0..rows)?, &params)
}

pub fn run(bench: &Bench<'_>) -> Result<()> {
    let rows = bench.base.rows();
    if !bench.device.is_cpu() {
        build(bench, rows.min(WARM_ROWS))?;
    }
    let (timing, index) = bench.time_once(|| Ok(()), |()| build(bench, rows))?;
    let details =
        [("memory_bytes", index.memory_bytes().into()), ("coded", index.parts().grid.is_some().into())];
    bench.report("cagra build", &timing, &details)?;
    bench.sweep("cagra search", WIDTHS, |queries, width| {
        index.search(queries, bench.k, &SearchParams::new().width(width))
    })
}

/// Times calls with one query or a few. Each has other queries than the last, and a time is that of one call.
pub fn few(bench: &Bench<'_>) -> Result<()> {
    let (&Bench { device, base, k, metric, .. }, index) = (bench, build(bench, bench.base.rows())?);
    let (count, efforts) = (bench.queries.rows().min(FEW_QUERIES), &bench.options.efforts);
    let queries = bench.queries.slice_rows(0..count)?;
    let truth = exact::search(device, base, queries, k, &exact::SearchParams::new().metric(metric))?;
    for &width in if efforts.is_empty() { FEW_WIDTHS } else { efforts } {
        let params = SearchParams::new().width(width);
        for (threads, each) in CALLERS {
            let call_for_all = || {
                Neighbors::filled_by(device, [count, k], |mut out| {
                    batches(count, each).try_for_each(|batch| {
                        index.search_into(queries.slice_rows(batch.clone())?, &params, out.slice(batch))
                    })
                })
            };
            let (mut timing, found) = bench.time(3, || {
                std::thread::scope(|scope| {
                    let others = Vec::from_iter((1..threads).map(|_| scope.spawn(call_for_all)));
                    let found = call_for_all();
                    others
                        .into_iter()
                        .try_for_each(|other| other.join().expect("a search does not panic").map(drop))?;
                    found
                })
            })?;
            timing.ms /= count.div_ceil(each) as f64;
            let details = [
                ("effort", width.into()),
                ("threads", threads.into()),
                ("queries_a_call", each.into()),
                ("recall", rounded(recall(found.ids.view(), truth.ids.view())?)),
            ];
            bench.report("cagra call", &timing, &details)?;
        }
    }
    Ok(())
}

/// Grows an index by half, and then filters, upserts and removes.
pub fn live(bench: &Bench<'_>) -> Result<()> {
    let &Bench { device, base, queries, k, metric, .. } = bench;
    let (rows, params) = (base.rows(), SearchParams::new().width(WIDTH));
    let older = build(bench, rows - rows / 3)?;
    let (timing, mut index) = bench.time_once(
        || older.to_device(device),
        |mut index| index.add(base.slice_rows(older.len()..rows)?).map(|_| index),
    )?;
    drop(older);
    let found = index.search(queries, k, &params)?;
    bench.report(
        "cagra grow by half",
        &timing,
        &[("effort", WIDTH.into()), ("recall", rounded(bench.recall(&found)?))],
    )?;

    for one_in in SPARSENESS.into_iter().filter(|one_in| one_in * k <= rows) {
        let filter = Filter::allow((0..rows as i64).step_by(one_in))?;
        let (timing, found) = bench.time(3, || index.search(queries, k, &params.clone().filter(&filter)))?;
        let truth = exact::search(
            device,
            base,
            queries,
            k,
            &exact::SearchParams::new().metric(metric).filter(&filter),
        )?;
        let details = [
            ("allowed", rounded(1.0 / one_in as f64)),
            ("effort", WIDTH.into()),
            ("recall", rounded(recall(found.ids.view(), truth.ids.view())?)),
        ];
        bench.report("cagra filtered search", &timing, &details)?;
    }

    // Each run has other rows.
    let few = FEW_ROWS.min(rows / 16);
    let mut starts = (0..).map(|run| run * few);
    let mut next_rows = || starts.next().map_or(0..0, |start| start..start + few);
    let ids = Vec::from_iter(0..rows as i64);
    let (timing, _) = bench.time(5, || {
        let changed = next_rows();
        index.upsert(base.slice_rows(changed.clone())?, &ids[changed])
    })?;
    bench.report(&format!("cagra upsert {few} rows"), &timing, &[])?;
    bench.report(
        &format!("cagra remove {few} rows"),
        &bench.time(5, || index.remove(&ids[next_rows()]))?.0,
        &[],
    )
}
