//! Batches in which each query has its own tenant. The peers have none of these jobs.

use serde_json::Value;
use warpnear::collection::{Collection, CollectionParams, Condition, Record};
use warpnear::{Filter, Filters, Index, Request, Result, cagra, exact, ivf};

use super::Bench;
use super::timing::{Timing, rounded};

const RUNS: usize = 7;

/// How many tenants share the rows, unless `--efforts` says.
const TENANTS: [usize; 5] = [10_000, 1_000, 100, 10, 2];

/// So many filters each allow one row in `BROAD_STEP` or a few more, and overlap.
const BROAD_FILTERS: usize = 200;
const BROAD_STEP: usize = 4;

/// The recall is that of this many queries.
const CHECKED: usize = 100;

/// Scatters rows or queries over the tenants.
fn tenant_of(number: usize, tenants: usize) -> usize {
    let mixed = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as usize % tenants
}

fn tenant_counts<'a>(bench: &Bench<'a>) -> &'a [usize] {
    if bench.options.efforts.is_empty() { &TENANTS } else { &bench.options.efforts }
}

fn filters_of(rows: usize, tenants: usize) -> Result<Vec<Filter>> {
    let mut ids = vec![Vec::new(); tenants];
    (0..rows).for_each(|row| ids[tenant_of(row, tenants)].push(row as i64));
    ids.into_iter().map(Filter::allow).collect()
}

/// Each query's choice among this many filters.
fn choices(bench: &Bench<'_>, filters: usize) -> impl Iterator<Item = usize> + use<> {
    let rows = bench.base.rows();
    (0..bench.queries.rows()).map(move |query| tenant_of(rows + query, filters))
}

/// Of the first queries' `ids`, against an exact search with each one's filter.
fn recall(bench: &Bench<'_>, filters: &[Filter], ids: &[i64]) -> Result<Value> {
    let (mut found, mut wanted) = (0, 0);
    for (query, choice) in choices(bench, filters.len()).enumerate().take(CHECKED) {
        let params = exact::SearchParams::new().metric(bench.metric).filter(&filters[choice]);
        let own = bench.queries.slice_rows(query..query + 1)?;
        let truth = exact::search(bench.device, bench.base, own, bench.k, &params)?.ids.to_vec()?;
        for id in truth.iter().filter(|&&id| id != -1) {
            (found, wanted) =
                (found + usize::from(ids[query * bench.k..][..bench.k].contains(id)), wanted + 1);
        }
    }
    Ok(rounded(found as f64 / wanted.max(1) as f64))
}

fn details(filters: usize, recall: Value, [first, usual, plain]: [&Timing; 3]) -> Vec<(&'static str, Value)> {
    vec![
        ("filters", filters.into()),
        ("recall", recall),
        ("time_to_unfiltered", rounded(usual.ms / plain.ms)),
        ("first_ms", rounded(first.ms)),
    ]
}

pub fn cagra(bench: &Bench<'_>) -> Result<()> {
    let params = cagra::IndexParams::new().metric(bench.metric).seed(bench.seed);
    search_by_tenant(bench, &cagra::Index::build(bench.device, bench.base, &params)?)
}

pub fn ivf(bench: &Bench<'_>) -> Result<()> {
    let params = ivf::IndexParams::new().metric(bench.metric).seed(bench.seed);
    search_by_tenant(bench, &ivf::Index::build(bench.device, bench.base, &params)?)
}

fn search_by_tenant(bench: &Bench<'_>, index: &dyn Index) -> Result<()> {
    let (&Bench { queries, k, .. }, rows, request) = (bench, bench.base.rows(), Request::new().recall(0.95));
    let (plain, found) = bench.time(RUNS, || index.search(queries, k, &request))?;
    let job = format!("{} search", index.kind());
    bench.report(&format!("{job}, unfiltered"), &plain, &[("recall", rounded(bench.recall(&found)?))])?;
    let measure = |name: &str, filters: &[Filter]| {
        // Making the list is part of each search.
        let search = || {
            let each = Filters::new(choices(bench, filters.len()).map(|choice| &filters[choice]))?;
            index.search(queries, k, &request.clone().filters(&each))
        };
        let first = bench.time_once(|| Ok(()), |()| search())?.0;
        let (timing, found) = bench.time(RUNS, search)?;
        let recall = recall(bench, filters, &found.ids.to_vec()?)?;
        bench.report(
            &format!("{job}, {name}"),
            &timing,
            &details(filters.len(), recall, [&first, &timing, &plain]),
        )
    };
    for &tenants in tenant_counts(bench) {
        measure("a tenant for each query", &filters_of(rows, tenants)?)?;
    }
    if !bench.options.efforts.is_empty() {
        return Ok(());
    }
    let broad = |filter| {
        let allowed = (0..rows).filter(move |row| tenant_of(row + filter * rows, BROAD_STEP) == 0);
        Filter::allow(allowed.map(|row| row as i64))
    };
    measure("broad filters", &(0..BROAD_FILTERS).map(broad).collect::<Result<Vec<_>>>()?)
}

/// The same from text keys and a condition for each query, with the keys of the results.
pub fn collection(bench: &Bench<'_>) -> Result<()> {
    let &Bench { device, base, queries, k, .. } = bench;
    let counts = tenant_counts(bench);
    let names = Vec::from_iter(counts.iter().map(|tenants| format!("of {tenants}")));
    let name = |tenant: usize| format!("tenant {tenant}");
    let record = |row: usize| {
        let each = counts.iter().zip(&names);
        each.fold(Record::new(row.to_string()), |record, (&tenants, attribute)| {
            record.with(attribute.as_str(), name(tenant_of(row, tenants)))
        })
    };
    let collection =
        Collection::new(device, base.dim(), &CollectionParams::new().metric(bench.metric).seed(bench.seed))?;
    let timing = bench.time_once(|| Ok(()), |()| collection.upsert((0..base.rows()).map(record), base))?.0;
    bench.report("collection upsert all", &timing, &[])?;
    let plain = bench.time(RUNS, || collection.search(queries, k))?.0;
    bench.report("collection search, unfiltered", &plain, &[])?;
    for (&tenants, attribute) in counts.iter().zip(&names) {
        let distinct = Vec::from_iter((0..tenants).map(|tenant| Condition::equals(attribute, name(tenant))));
        let conditions = Vec::from_iter(choices(bench, tenants).map(|tenant| distinct[tenant].clone()));
        let search = || collection.search_where(queries, k, &conditions);
        let first = bench.time_once(|| Ok(()), |()| search())?.0;
        let (timing, found) = bench.time(RUNS, search)?;
        let row_of = |key: &Option<_>| {
            key.as_ref().and_then(|key| ToString::to_string(key).parse().ok()).unwrap_or(-1)
        };
        let recall = recall(
            bench,
            &filters_of(base.rows(), tenants)?,
            &Vec::from_iter(found.keys.iter().map(row_of)),
        )?;
        let mut details = details(tenants, recall, [&first, &timing, &plain]);
        // The first change of a new index also makes room in it.
        let replace = |row: usize| collection.upsert([record(row)], base.slice_rows(row..row + 1)?);
        let written =
            bench.time_once(|| replace(0).and_then(|_| search()).and_then(|_| replace(0)), |_| search())?.0;
        details.push(("after_upsert_ms", rounded(written.ms)));
        bench.report("collection search, a tenant for each query", &timing, &details)?;
    }
    Ok(())
}
