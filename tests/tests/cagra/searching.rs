//! Searching.

use warpnear_cagra::{Filter, Index, IndexParams, NeighborsMut, SearchParams, TuneParams};
use warpnear_tests::{
    Device, ELEMENT_TYPES, Found, Layout, Metric, Reference, Result, Rows, fail_each_allocation,
    on_real_devices, on_threads, sized,
};

use crate::{assert_recall, index_of, on_each_back_end, surface, width};

fn takes_every_element_type_and_long_rows(device: &Device) -> Result<()> {
    let shapes = [
        (Metric::L1, 300),
        (Metric::InnerProduct, 33),
        (Metric::Cosine, 1_100),
        (Metric::L2, 130),
        (Metric::Cosine, 10),
    ];
    for (element, (metric, dim)) in ELEMENT_TYPES.into_iter().zip(shapes) {
        let base = surface([sized(device, [300, 1_000, 5_000]), dim], 1).converted(element);
        let queries = surface([sized(device, [3, 50, 150]), dim], 2).converted(element);
        let index = index_of(device, &base, metric)?;
        assert!(index.parts().grid.is_some(), "{index:?} has no 8-bit copy");
        assert_recall(&index, [&base, &queries], 10, &width(24), 0.96)?;
        let wide = queries.map(|value| value).laid_out(device, Layout { before: 1, after: 3 })?;
        assert!(
            Found::from(index.search(&wide, 5, &width(8))?) == index.search(&queries, 5, &width(8))?.into()
        );
    }
    Ok(())
}

fn any_scale_or_offset_will_do(device: &Device) -> Result<()> {
    let shape = |rows| [rows, 16];
    let (base, queries) = (
        surface(shape(sized(device, [400, 1_500, 20_000])), 1),
        surface(shape(sized(device, [3, 50, 50])), 2),
    );
    let cases = [
        (Metric::L2, 1e5, 0.0),
        (Metric::L1, 1e-6, 0.0),
        (Metric::L2, 1.0, 1e3),
        (Metric::Euclidean, 1e25, 0.0),
        (Metric::Cosine, 1e-25, 0.0),
    ];
    for (metric, scale, offset) in cases {
        let [base, queries] = [&base, &queries].map(|rows| rows.map(|value| value * scale + offset));
        assert_recall(&index_of(device, &base, metric)?, [&base, &queries], 10, &width(24), 0.96)?;
    }
    // Queries far outside the rows' range.
    for metric in [Metric::L2, Metric::InnerProduct] {
        assert_recall(
            &index_of(device, &base, metric)?,
            [&base, &queries.map(|value| 5.0 * value)],
            5,
            &width(48),
            0.9,
        )?;
    }
    Ok(())
}

/// One outlier would leave all other rows the same few codes.
fn walks_exact_rows_where_codes_are_too_coarse(device: &Device) -> Result<()> {
    let (mut base, queries) = (
        surface([sized(device, [300, 1_500, 20_000]), 20], 1),
        surface([sized(device, [3, 50, 150]), 20], 2),
    );
    base.row_mut(17)[3] = -1e4;
    for metric in [Metric::L2, Metric::L1, Metric::InnerProduct] {
        let index = index_of(device, &base, metric)?;
        assert!(index.parts().grid.is_none());
        assert_recall(&index, [&base, &queries], 10, &width(24), 0.96)?;
    }
    Ok(())
}

fn zero_vectors_are_at_one_under_cosine(device: &Device) -> Result<()> {
    let (mut base, mut queries) = (surface([200, 12], 1), surface([3, 12], 2));
    (0..200).step_by(9).for_each(|row| base.row_mut(row).fill(0.0));
    queries.row_mut(1).fill(0.0);
    assert_recall(&index_of(device, &base, Metric::Cosine)?, [&base, &queries], 5, &width(24), 1.0).map(drop)
}

fn any_k_and_any_width_will_do(device: &Device) -> Result<()> {
    let rows = sized(device, [500, 7_000, 40_000]);
    let (base, queries) = (surface([rows, 10], 1), surface([2, 10], 2));
    let index = index_of(device, &base, Metric::L2)?;
    for (k, params) in sized(
        device,
        [[(1, 1), (130, 3), (3, 300)], [(1, 1), (5_000, 3), (3, 3_000)], [(1, 1), (5_000, 3), (3, 30_000)]],
    ) {
        assert_recall(&index, [&base, &queries], k, &width(params), if k == 1 { 0.0 } else { 0.98 })?;
    }
    let reference = Reference::new(&base, &queries, Metric::L2);
    reference.assert_exact(index.search(&queries, rows + 3, &SearchParams::new())?);
    reference.assert_exact(index.search(&queries, 4, &width(usize::MAX))?);
    assert_eq!(index.search(&queries, 0, &width(8))?.ids.columns(), 0);
    assert_eq!(index.search(&queries.select([]), 3, &width(8))?.ids.rows(), 0);
    Ok(())
}

fn results_depend_on_neither_batch_nor_thread_nor_budget(device: &Device) -> Result<()> {
    let (base, count) =
        (surface([sized(device, [400, 2_000, 50_000]), 16], 1), sized(device, [40, 3_000, 70_000]));
    let (queries, params) = (surface([count, 16], 2).spoiled([5]), width(16));
    let index = index_of(device, &base, Metric::L2)?;
    let all = Found::from(index.search(&queries.on(device)?, 4, &params)?);
    on_threads(8, |thread| {
        let chosen = thread..thread + if thread % 2 == 0 { 1 } else { count / 16 };
        let (mut ids, mut distances) = (vec![0; 4 * chosen.len()], vec![0.0; 4 * chosen.len()]);
        let out = NeighborsMut::from_slices(&mut ids, &mut distances, [chosen.len(), 4])?;
        index.search_into(&queries.select(chosen.clone()), &params, out)?;
        let places = 4 * chosen.start..4 * chosen.end;
        assert_eq!((&ids[..], &distances[..]), (&all.ids[places.clone()], &all.distances[places]));
        Ok(())
    })?;

    let budget = sized(device, [4 << 10, 64 << 10, 4 << 20]);
    let frugal = index.to_device(&device.clone().with_scratch_budget(budget))?;
    let (ledger, few) = (device.ledger(), queries.select(0..sized(device, [12, count, count])));
    ledger.take_peak();
    let found = frugal.search(&few, 4, &params)?;
    let scratch = ledger.take_peak() - ledger.used();
    assert!(scratch <= budget, "{scratch} bytes");
    assert_eq!(found.ids.to_vec()?, all.ids[..4 * few.rows()]);
    Ok(())
}

fn an_index_outlives_its_thread_and_results_their_index(device: &Device) -> Result<()> {
    let (base, queries) = (surface([200, 8], 1), surface([2, 8], 2));
    let mut index = elsewhere(|| index_of(device, &base.select(0..190), Metric::L2))?;
    index.add(&base.select(190..200))?;
    let found = elsewhere(|| index.search(&queries, 3, &width(32)))?;
    elsewhere(move || drop(index));
    Reference::new(&base, &queries, Metric::L2).assert_exact(found);
    Ok(())
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().expect("the thread panicked"))
}

fn a_search_survives_failed_allocations(device: &Device) -> Result<()> {
    let (base, queries) = (surface([200, 8], 1), surface([2, 8], 2).spoiled([1]));
    let mut index = index_of(device, &base, Metric::L2)?;
    let params = || Ok::<_, warpnear_cagra::Error>(width(8).filter(&Filter::deny([3, 4])?));
    let expected = Found::from(index.search(&queries, 3, &params()?)?);
    let found =
        fail_each_allocation(device, &mut index, |index| index.search(&queries, 3, &params()?), |_| Ok(()))?;
    assert!(expected == found.into());
    Ok(())
}

on_each_back_end!(
    takes_every_element_type_and_long_rows,
    any_scale_or_offset_will_do,
    walks_exact_rows_where_codes_are_too_coarse,
    zero_vectors_are_at_one_under_cosine,
    any_k_and_any_width_will_do,
    results_depend_on_neither_batch_nor_thread_nor_budget,
    an_index_outlives_its_thread_and_results_their_index,
    a_search_survives_failed_allocations,
);

fn finds_nearly_all_of_a_thousand_rows_in_any_dimension(device: &Device) -> Result<()> {
    for dim in [1, 2, 3, 5, 8, 17, 64, 137, 256, 619, 1_024] {
        let (base, queries) = (Rows::gaussian([1_000, dim], 1), Rows::gaussian([60, dim], 2));
        let index = Index::build(device, &base, &IndexParams::new())?;
        assert_recall(&index, [&base, &queries], 16, &width(256), 0.995)?;
        Reference::new(&base, &queries, Metric::L2).assert_exact(index.search(
            &queries,
            16,
            &SearchParams::new(),
        )?);
    }
    Ok(())
}

fn takes_the_longest_rows(device: &Device) -> Result<()> {
    let (base, queries) = (surface([70, 65_536], 1), surface([2, 65_536], 2));
    let index = Index::build(device, &base, &IndexParams::new().degree(8))?;
    assert_recall(&index, [&base, &queries], 3, &width(24), 1.0).map(drop)
}

/// Rows of very different lengths, whose largest products are nowhere near the query.
fn finds_inner_products_among_uneven_rows(device: &Device) -> Result<()> {
    let rows = sized(device, [6_000, 6_000, 40_000]);
    let (directions, lengths) = (surface([rows, 32], 1), Rows::gaussian([rows, 1], 3));
    let base = Rows::from_fn([rows, 32], |row, column| {
        directions.row(row)[column] * (lengths.row(row)[0] / 2.0).exp()
    });
    let index = Index::build(device, &base, &IndexParams::new().metric(Metric::InnerProduct))?;
    assert_recall(&index, [&base, &surface([100, 32], 2)], 10, &width(64), 0.95).map(drop)
}

/// No older row has chosen a link to them.
fn finds_inner_products_with_long_rows_of_later_topics(device: &Device) -> Result<()> {
    let (rows, first, queries) = (6_000, 4_800, Rows::gaussian([300, 64], 4));
    let (topics, noise, lengths) =
        (Rows::gaussian([rows / 15, 64], 1), Rows::gaussian([rows, 64], 2), Rows::gaussian([rows, 1], 3));
    let base = Rows::from_fn([rows, 64], |row, column| {
        (topics.row(row / 15)[column] + noise.row(row)[column]) * (lengths.row(row)[0] / 2.0).exp()
    });
    let mut index =
        Index::build(device, &base.select(0..first), &IndexParams::new().metric(Metric::InnerProduct))?;
    for start in (first..rows).step_by(60) {
        index.add(&base.select(start..start + 60))?;
    }
    let found = index.search(&queries, 10, &width(32))?.ids.to_vec()?;
    let truth = Reference::new(&base, &queries, Metric::InnerProduct).nearest(10).ids;
    let later = truth.iter().enumerate().filter(|&(_, &id)| id >= first as i64);
    let hits = Vec::from_iter(later.map(|(at, id)| found[at / 10 * 10..][..10].contains(id)));
    let recall = hits.iter().filter(|&&hit| hit).count() as f64 / hits.len() as f64;
    assert!(recall >= 0.9, "{recall}");
    Ok(())
}

fn tuning_finds_the_narrowest_width(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([3_000, 24], 1), Rows::gaussian([60, 24], 2));
    let ids = Vec::from_iter((0..3_000).map(|row| 5 * row - 70));
    let mut index = Index::build_with_ids(device, &base, &ids, &IndexParams::new().degree(12))?;
    index.remove(&ids[2_900..])?;
    let filter = Filter::deny(&ids[2_500..2_900])?;
    let tuning = index.tune(&queries, &TuneParams::new(0.95).k(5).filter(&filter))?;
    let (allowed, best) = (base.select(0..2_500), &tuning.best);
    let recall = Reference::new(&allowed, &queries, Metric::L2).ids(&ids[..2_500]).recall(index.search(
        &queries,
        5,
        &best.params,
    )?);
    assert!(tuning.reached && recall >= 0.95 && recall == best.recall, "{recall} for {best:?}");
    assert!(tuning.trials.iter().any(|trial| trial.effort == best.effort - 1 && trial.recall < 0.95));
    Ok(())
}

on_real_devices!(
    finds_nearly_all_of_a_thousand_rows_in_any_dimension,
    takes_the_longest_rows,
    finds_inner_products_among_uneven_rows,
    finds_inner_products_with_long_rows_of_later_topics,
    tuning_finds_the_narrowest_width,
);
