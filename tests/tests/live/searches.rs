//! Searching an IVF index with a filter or a radius, and tuning it.

use warpnear_index::tune::TuneParams;
use warpnear_search::exact;
use warpnear_tests::{on_real_devices, recall};

use super::*;

fn a_filter_leaves_the_nearest_allowed_rows(device: &Device) -> Result<()> {
    let (count, many) = sized(device, [(400, 70), (3_000, 70), (60_000, 300)]);
    let (rows, all) = (Rows::clustered([count, 9], 6, 1), count as i64);
    for kind in KINDS.into_iter().step_by(sized(device, [2, 1, 1])) {
        let index = built(device, &rows, &params(3, kind))?;
        let decoded = reconstructed(&index, &row_numbers(count))?;
        let filters = [
            Filter::deny((0..all).step_by(3).chain([1 << 40]))?,
            Filter::allow((0..all).step_by(5))?,
            Filter::allow([20, 7, all - 1, all, -5, 1 << 40])?,
            Filter::allow(0..0)?,
        ];
        for (filter, queries) in filters.iter().flat_map(|filter| [(filter, 2), (filter, many)]) {
            let queries = Rows::clustered([queries, 9], 6, 2).spoiled([1]);
            let found = index.search(&queries, 6, &every_list().filter(filter))?;
            Reference::new(&decoded, &queries, Metric::L2)
                .assert_exact_among(found, |_| (0..count).filter(|&row| filter.allows(row as i64)));
        }
    }
    Ok(())
}

fn a_filter_is_filled_from_distant_lists(device: &Device) -> Result<()> {
    // List `n` has the rows around `n`. Those near the query have one allowed row each, or none.
    let rows = Rows::from_fn([240, 2], |row, column| (row / 20) as f32 + (column * row % 20) as f32 / 99.0);
    let centroids = Rows::from_fn([12, 2], |list, _| list as f32);
    let (query, allowed) = (rows.select([0]), Vec::from_iter([45, 65, 85].into_iter().chain(140..240)));
    let reference = Reference::new(&rows, &query, Metric::L2);
    let mut index = Index::from_centroids(device, &centroids, &IndexParams::new())?;
    index.add(&rows)?;
    let params = SearchParams::new().probes(1).filter(&Filter::allow(allowed.iter().map(|&row| row as i64))?);
    for k in [1, 4, 23, 24, 200] {
        reference.assert_exact_among(index.search(&query, k, &params)?, |_| allowed.clone());
        reference
            .assert_exact_among(index.search_and_refine(&rows, &query, k, &params)?, |_| allowed.clone());
    }

    let mut index =
        Index::from_centroids(device, &centroids, &IndexParams::new().id_storage(IdStorage::None))?;
    index.add(&rows)?;
    let places = [3 << 32 | 5, 9 << 32];
    assert_eq!(index.search(&query, 2, &params.filter(&Filter::allow(places)?))?.ids.to_vec()?, places);
    Ok(())
}

fn a_filter_costs_no_recall(device: &Device) -> Result<()> {
    let count = sized(device, [0, 20_000, 300_000]);
    let (rows, queries) = (Rows::gaussian([count, 8], 1), Rows::gaussian([300, 8], 2));
    let index = built(device, &rows, &params(200, KINDS[0]))?;
    for probes in [1, 8] {
        let recall_with = |filter: &Filter| -> Result<f64> {
            let truth =
                exact::search(device, &rows, &queries, 10, &exact::SearchParams::new().filter(filter))?;
            Ok(recall(index.search(&queries, 10, &SearchParams::new().probes(probes).filter(filter))?, truth))
        };
        let truth = exact::search(device, &rows, &queries, 10, &exact::SearchParams::new())?;
        let unfiltered = recall(index.search(&queries, 10, &SearchParams::new().probes(probes))?, truth);
        for step in [2, 10, 100, 1_000] {
            let filtered = recall_with(&Filter::allow((0..count as i64).step_by(step))?)?;
            assert!(filtered >= unfiltered - 0.02, "{filtered} for one row in {step}, against {unfiltered}");
        }
    }
    Ok(())
}

fn a_radius_gives_every_row_within_it(device: &Device) -> Result<()> {
    let (count, queries) = sized(device, [(200, 3), (2_000, 30), (5_000, 100)]);
    let (rows, queries) = (Rows::gaussian([count, 5], 1), Rows::gaussian([queries, 5], 2).spoiled([1]));
    let metrics = [(Metric::L1, 3.5), (Metric::Cosine, 0.6), (Metric::InnerProduct, 1.5), (Metric::L2, 5.0)];
    for ((kind, (metric, radius)), step) in KINDS.into_iter().zip(metrics).zip([2, 9, 2, 9]) {
        let index = built(device, &rows, &params(3, kind).metric(metric))?;
        let decoded = reconstructed(&index, &row_numbers(count))?;
        let found = index.range_search(&queries, radius, &every_list())?;
        assert_range(&found, &numbered(&decoded), &queries, metric, radius);

        let params = every_list().filter(&Filter::allow((0..count as i64).step_by(step))?);
        let allowed = Vec::from_iter(numbered(&decoded).into_iter().step_by(step));
        assert_range(&index.range_search(&queries, radius, &params)?, &allowed, &queries, metric, radius);
    }
    let (index, query) = (built(device, &rows, &params(3, KINDS[0]))?, rows.select([0]));
    let mut probed = index.range_search(&query, f32::INFINITY, &SearchParams::new().probes(1))?.ids;
    probed.sort_unstable();
    assert!(state(&index)?.2.iter().any(|list| list.ids == probed) && probed[0] == 0);
    Ok(())
}

fn a_radius_serves_a_batch_list_by_list(device: &Device) -> Result<()> {
    let (count, queries) = sized(device, [(500, 66), (3_000, 66), (20_000, 300)]);
    let (rows, queries) = (Rows::gaussian([count, 8], 1), Rows::gaussian([queries, 8], 2));
    for kind in [KINDS[0], KINDS[1]] {
        let index = built(device, &rows, &params(3, kind))?;
        let decoded = reconstructed(&index, &row_numbers(count))?;
        let found = index.range_search(&queries, 6.0, &every_list())?;
        assert_range(&found, &numbered(&decoded), &queries, Metric::L2, 6.0);
    }
    Ok(())
}

fn a_search_that_runs_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([100, 5], 1), Rows::gaussian([2, 5], 2));
    let index = built(device, &rows, &params(2, KINDS[1]))?;
    for step in [2, 40] {
        let filtered = || Filter::allow((0..100).step_by(step)).map(|filter| every_list().filter(&filter));
        let (troubled, fresh) = (filtered()?, filtered()?);
        let search = |params| index.search_and_refine(&rows, &queries, 3, params).map(Found::from);
        assert_eq!(
            fail_each_allocation(device, &mut (), |()| search(&troubled), |()| Ok(()))?,
            search(&fresh)?
        );
    }
    Ok(())
}

fn tuning_finds_the_least_that_reaches_the_recall(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([1_500, 8], 1), Rows::gaussian([30, 8], 2));
    let mut index = built(device, &rows, &params(16, KINDS[0]))?;
    index.remove(&row_numbers(500))?;
    let (left, ids) = (rows.select(500..1_500), row_numbers(1_500).split_off(500));
    let reference = Reference::new(&left, &queries, Metric::L2).ids(&ids);
    let tuning = index.tune(&rows, &queries, &TuneParams::new(0.9).k(5))?;
    let recall_of = |params| index.search(&queries, 5, params).map(|found| reference.recall(found));
    let fewer = SearchParams::new().probes(tuning.best.effort - 1);
    assert!(tuning.reached && tuning.trials.iter().all(|trial| trial.oversample.is_none()));
    assert_eq!(recall_of(&tuning.best.params)?, tuning.best.recall);
    assert!(tuning.best.recall >= 0.9 && recall_of(&fewer)? < 0.9);

    let index = built(device, &rows, &params(4, KINDS[2]))?;
    let wanted = TuneParams::new(0.95).filter(&Filter::allow(&ids)?);
    let refined = index.tune(&rows, &queries, &wanted)?;
    assert!(refined.reached && refined.best.oversample.is_some());
    assert!(reference.recall(index.search_and_refine(&rows, &queries, 10, &refined.best.params)?) >= 0.95);
    let plain = index.tune(&rows, &queries, &wanted.refine(false))?;
    assert!(!plain.reached && plain.trials.iter().all(|trial| trial.recall <= plain.best.recall));

    assert_error(index.tune(&rows, &queries, &TuneParams::new(1.5)), &["recall", "1.5"]);
    assert_error(index.tune(&left, &queries, &TuneParams::new(0.9)), &["not the index's rows"]);
    assert_error(
        index.tune(&rows.select(0..1_000), &queries, &TuneParams::new(0.9)),
        &["1000 original vectors"],
    );
    Ok(())
}

on_every_device!(a_filter_leaves_the_nearest_allowed_rows);
on_devices!(a_filter_is_filled_from_distant_lists: cpu, simulator, cuda);
on_devices!(a_radius_gives_every_row_within_it: cpu, simulator, cuda);
on_every_device!(a_radius_serves_a_batch_list_by_list);
on_devices!(a_search_that_runs_out_of_memory_is_an_error: cpu, simulator, cuda);
on_real_devices!(a_filter_costs_no_recall, tuning_finds_the_least_that_reaches_the_recall);

fn a_search_without_probes_finds_k_rows_whenever_there_are_k(device: &Device) -> Result<()> {
    let line = Rows::from_fn([100, 1], |row, _| row as f32);
    let mut index = built(device, &line, &IndexParams::new())?;
    index.remove(&Vec::from_iter(0..90))?;
    let search = |index: &Index, k| index.search(&line.select([0]), k, &SearchParams::new())?.ids.to_vec();
    assert_eq!(search(&index, 3)?, [90, 91, 92]);
    assert_eq!(search(&index, 12)?, Vec::from_iter((90..100).chain([-1, -1])));
    index.set_probes(Some(1))?;
    assert_eq!(search(&index, 3)?, [-1; 3]);

    // No list is empty, but all are short; and then a batch, which a card searches list by list.
    let count = sized(device, [120, 3_000, 30_000]);
    let (rows, queries) = (Rows::gaussian([count, 4], 1), Rows::gaussian([count / 3, 4], 2));
    for kind in [KINDS[0], KINDS[1]] {
        let mut index = built(device, &rows, &params(count / 4, kind))?;
        let found = index.search(&queries.select(0..2), count - 1, &SearchParams::new())?;
        assert!(!found.ids.to_vec()?.contains(&-1));
        index.remove(&Vec::from_iter(
            (0..count).filter(|&row| rows.row(row)[0] < 1.0).map(|row| row as i64),
        ))?;
        let found = index.search_and_refine(&rows, &queries, 10, &SearchParams::new())?;
        assert!(!found.ids.to_vec()?.contains(&-1));
        Reference::new(&rows, &queries, Metric::L2).assert_true_distances(found);
    }
    Ok(())
}
on_every_device!(a_search_without_probes_finds_k_rows_whenever_there_are_k);
