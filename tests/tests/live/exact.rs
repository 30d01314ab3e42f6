//! Filters themselves, and exact search with a filter or a radius.

use std::collections::HashSet;

use rand::Rng;
use warpnear_search::exact::{SearchParams, range_search, search};
use warpnear_tests::{Layout, random};

use super::*;

#[test]
fn a_filter_is_the_set_of_its_ids() -> Result<()> {
    let mut random = random(1);
    for (first, spread, count) in [
        (0, 1, 0),
        (5, 90, 40),
        (-70, 200, 150),
        (i64::MIN, 300, 99),
        (i64::MAX - 300, 301, 99),
        (0, 1 << 50, 999),
    ] {
        let mut ids = Vec::from_iter((0..count).map(|_| first + random.random_range(0..spread)));
        for extra in [vec![], vec![-1, i64::MIN, i64::MAX]] {
            ids.extend(extra);
            let (set, allow, deny) =
                (HashSet::<i64>::from_iter(ids.clone()), Filter::allow(&ids)?, Filter::deny(&ids)?);
            let nearby = ids.iter().flat_map(|id| [-64, -1, 0, 1, 64].map(|step| id.wrapping_add(step)));
            for id in nearby.chain(0..100).filter(|&id| id != -1) {
                assert_eq!(
                    (allow.allows(id), deny.allows(id)),
                    (set.contains(&id), !set.contains(&id)),
                    "{id}"
                );
            }
            let below = (0..100).filter(|id| set.contains(id)).count();
            assert_eq!((allow.allowed_below(100), deny.allowed_below(100)), (below, 100 - below));
        }
    }
    assert_error(Filter::allow(0..i64::MAX), &["out of memory"]);
    Ok(())
}

fn a_filter_leaves_the_nearest_allowed_rows(device: &Device) -> Result<()> {
    let (rows, many) = sized(device, [(400, 70), (3_000, 70), (60_000, 300)]);
    let (base, all) = (Rows::gaussian([rows, 9], 1).spoiled([0, 20]), rows as i64);
    let (placed, tight) =
        (base.laid_out(device, Layout::GAPPED[3])?, device.clone().with_scratch_budget(64 << 10));
    let filters = [
        Filter::allow((0..all).step_by(2))?,
        Filter::deny((0..all).filter(|row| row % 20 != 0))?,
        Filter::deny((0..all).step_by(3).chain([1 << 40]))?,
        Filter::allow([20, 7, all - 1, all, -5, 1 << 40])?,
        Filter::allow(0..0)?,
    ];
    for (filter, &metric) in filters.iter().zip(Metric::NUMERIC) {
        let params = SearchParams::new().metric(metric).filter(filter);
        for (device, rows, count) in
            [(device, placed.vectors(), many), (device, placed.vectors(), 1), (&tight, base.vectors(), 3)]
        {
            let queries = Rows::gaussian([count, 9], 2);
            Reference::new(&base, &queries, metric)
                .assert_exact_among(search(device, rows, &queries, 6, &params)?, |_| {
                    (0..base.rows()).filter(|&row| filter.allows(row as i64))
                });
        }
    }
    Ok(())
}

fn a_radius_gives_every_row_within_it(device: &Device) -> Result<()> {
    let (rows, count) = sized(device, [(400, 6), (3_000, 40), (5_000, 100)]);
    let base = Rows::gaussian([rows, 5], 1).spoiled([3]);
    // Queries far from the middle have few rows around them, so they are settled before the others.
    let spread = Rows::gaussian([count, 5], 2);
    let queries =
        Rows::from_fn([count, 5], |row, column| spread.row(row)[column] * (row % 3) as f32).spoiled([4]);
    let (placed, placed_queries) = (base.on(device)?, queries.on(device)?);
    for (&metric, radius) in Metric::NUMERIC.iter().zip([5.0, 2.0, 1.5, 0.6, 3.5]) {
        let found =
            range_search(device, &placed, &placed_queries, radius, &SearchParams::new().metric(metric))?;
        assert_range(&found, &numbered(&base), &queries, metric, radius);
        let first_room = sized(device, [64, 512, 64]);
        let is_crowded = |pair: &[usize]| pair[1] - pair[0] > first_room;
        assert!(found.offsets.windows(2).any(is_crowded), "{metric}: no query was searched again");
    }
    let (even, tight) = (Filter::allow((0..200).step_by(2))?, device.clone().with_scratch_budget(8 << 10));
    let found = range_search(&tight, &base, &queries, f32::INFINITY, &SearchParams::new().filter(&even))?;
    let allowed = Vec::from_iter(numbered(&base).into_iter().filter(|&(id, _)| even.allows(id)));
    assert_range(&found, &allowed, &queries, Metric::L2, f32::INFINITY);
    Ok(())
}

/// On a card a batch goes through the tensor cores, and a single query does not.
fn a_radius_gives_a_batch_what_it_gives_each_query(device: &Device) -> Result<()> {
    let (rows, count) = sized(device, [(700, 66), (5_000, 70), (200_000, 300)]);
    let (base, queries) = (Rows::gaussian([rows, 6], 1), Rows::gaussian([count, 6], 2));
    let (placed, tight) =
        (base.on(device)?, device.clone().with_scratch_budget(sized(device, [3 << 20, 1 << 20, 16 << 20])));
    for (device, metric, radius) in [(device, Metric::L2, 3.0), (&tight, Metric::InnerProduct, 3.5)] {
        let params = SearchParams::new().metric(metric);
        let together = range_search(device, &placed, &queries, radius, &params)?;
        for query in (0..count).step_by(13) {
            let alone = range_search(device, &placed, &queries.select([query]), radius, &params)?;
            assert_eq!(together.of(query), alone.of(0));
        }
        let (sample, last) = (queries.select([count - 1]), together.of(count - 1));
        let alone = range_search(device, &base, &sample, radius, &params)?;
        assert_range(&alone, &numbered(&base), &sample, metric, radius);
        assert_eq!(last, alone.of(0));
    }
    Ok(())
}

fn a_radius_includes_its_edge(device: &Device) -> Result<()> {
    let base = Rows::from_fn([80, 2], |row, _| (row % 2) as f32).converted(ElementType::Bf16);
    let (query, params) = (base.select([0]), SearchParams::new());
    let ids = |radius| range_search(device, &base, &query, radius, &params).map(|found| found.ids);
    assert_eq!(ids(0.0)?, Vec::from_iter((0..80).step_by(2)));
    assert_eq!((ids(2.0)?.len(), ids(1.99)?.len(), ids(-1.0)?.len()), (80, 40, 0));
    assert_eq!(range_search(device, &base.select([]), &query, 1.0, &params)?.offsets, [0, 0]);
    assert_eq!(range_search(device, &base, &base.select([]), 1.0, &params)?.offsets, [0]);
    assert_error(ids(f32::NAN), &["radius", "NaN"]);
    Ok(())
}

fn running_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([200, 4], 1), Rows::gaussian([2, 4], 2));
    let (placed, reference) = (base.on(device)?, Reference::new(&base, &queries, Metric::L2));
    for step in [2, 9] {
        let params = SearchParams::new().filter(&Filter::allow((0..200).step_by(step))?);
        let call = |_: &mut ()| search(device, &placed, &queries, 3, &params).map(Found::from);
        let found = fail_each_allocation(device, &mut (), call, |()| Ok(()))?;
        reference.assert_exact_among(found, |_| (0..200).step_by(step));
    }
    let call = |_: &mut ()| range_search(device, &placed, &queries, 6.0, &SearchParams::new());
    let found = fail_each_allocation(device, &mut (), call, |()| Ok(()))?;
    assert_range(&found, &numbered(&base), &queries, Metric::L2, 6.0);
    Ok(())
}

on_every_device!(a_filter_leaves_the_nearest_allowed_rows);
on_devices!(a_radius_gives_every_row_within_it: cpu, simulator, cuda);
on_devices!(a_radius_gives_a_batch_what_it_gives_each_query: cpu, simulator_hopper, cuda);
on_devices!(a_radius_includes_its_edge: cpu, simulator, cuda);
on_devices!(running_out_of_memory_is_an_error: cpu, simulator, cuda);
