//! The `callers` job: lone queries from many threads at once, as a server makes them.

use std::thread;

use warpnear::{Index, Request, cagra, ivf};
use warpnear_core::Result;

use super::Bench;
use super::timing::rounded;

/// Each caller makes this many searches, with queries of its own.
const SEARCHES: usize = 600;

pub fn run(bench: &Bench<'_>) -> Result<()> {
    let &Bench { device, base, metric, .. } = bench;
    let coded = ivf::IndexParams::new().codec("rq4".parse()?).originals(ivf::Originals::Device);
    of(bench, &cagra::Index::build(device, base, &cagra::IndexParams::new().metric(metric))?)?;
    of(bench, &ivf::Index::build(device, base, &coded.metric(metric))?)
}

fn of(bench: &Bench<'_>, index: &dyn Index) -> Result<()> {
    let (queries, k, request) = (bench.queries, bench.k, &Request::new().recall(0.95));
    let search = |caller: usize| {
        let mut own = (caller * SEARCHES..).take(SEARCHES).map(|query| query % queries.rows());
        own.try_for_each(|query| index.search(queries.slice_rows(query..query + 1)?, k, request).map(drop))
    };
    // One caller draws on other cores too, so this is what the others are to be compared with.
    let core = rayon::ThreadPoolBuilder::new().num_threads(1).build().expect("a thread can be started");
    let (timing, ()) = bench.time(3, || core.install(|| search(0)))?;
    let rate = rounded(1e3 * SEARCHES as f64 / timing.ms);
    bench.report(&format!("{} one core", index.kind()), &timing, &[("queries_a_second", rate)])?;
    for callers in (0..).map(|power| 1 << power).take_while(|&count| count <= rayon::current_num_threads()) {
        let (timing, ()) = bench.time(3, || {
            thread::scope(|scope| {
                let all = Vec::from_iter((0..callers).map(|caller| scope.spawn(move || search(caller))));
                all.into_iter().try_for_each(|caller| caller.join().expect("a search does not panic"))
            })
        })?;
        let rate = rounded(1e3 * (callers * SEARCHES) as f64 / timing.ms);
        bench.report(
            &format!("{} callers", index.kind()),
            &timing,
            &[("callers", callers.into()), ("queries_a_second", rate)],
        )?;
    }
    Ok(())
}
