//! An IVF index that keeps its originals.

use std::collections::BTreeMap;

use warpnear::ivf::{IdStorage, Index, IndexParams, Originals, SearchParams};
use warpnear::tune::TuneParams;
use warpnear::{Filter, Ids, Request};
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, assert_error, assert_range,
    fail_each_allocation, on_every_device, on_real_devices, sized,
};

use crate::{SLACK, assert_recalls, curved, recall, search};

fn params(codec: &str, place: Originals) -> Result<IndexParams> {
    Ok(IndexParams::new().codec(codec.parse()?).originals(place))
}

/// The rows of `model`, by id.
fn held(all: &Rows, model: &BTreeMap<i64, usize>) -> (Rows, Vec<i64>) {
    (all.select(model.values().copied()), model.keys().copied().collect())
}

fn follow_every_change_under_any_ids(device: &Device) -> Result<()> {
    let count = sized(device, [60, 600, 600]);
    let cases = [
        ("sq4", Originals::Device, IdStorage::Device64, Metric::L2, ElementType::F32),
        ("rpq2x4", Originals::Host, IdStorage::Host, Metric::Cosine, ElementType::F16),
        ("pq3x4", Originals::Device, IdStorage::Device32, Metric::InnerProduct, ElementType::I8),
    ];
    for (codec, place, storage, metric, element) in cases {
        let (all, queries) =
            (Rows::gaussian([3 * count, 6], 1).converted(element), Rows::gaussian([3, 6], 2));
        let id = |row: usize| 1_000 + 7 * row as i64;
        let ids = |rows: std::ops::Range<usize>| Vec::from_iter(rows.map(id));
        let params = params(codec, place)?.id_storage(storage).metric(metric).lists(3).iterations(2);
        let mut index = Index::train(&Device::cpu(), &all, &params)?.to_device(device)?;
        let mut other = index.to_device(device)?;
        index.add_with_ids(&all.select(0..count), &ids(0..count))?;
        index.upsert(&all.select(count..2 * count), &ids(count / 2..count / 2 + count))?;
        index.remove(&ids(5..count / 3))?;
        other.add_with_ids(&all.select(2 * count..3 * count), &ids(2 * count..3 * count))?;
        index.merge(&other)?;
        let mut model = BTreeMap::from_iter(
            (0..5).chain(count / 3..count / 2).chain(2 * count..3 * count).map(|row| (id(row), row)),
        );
        model.extend((0..count).map(|row| (id(count / 2 + row), count + row)));
        let (rows, ids) = held(&all, &model);
        let reference = Reference::new(&rows, &queries, metric).ids(&ids);
        for index in [Index::from_bytes(device, &index.to_bytes()?)?, index.to_device(&Device::cpu())?, index]
        {
            assert_eq!(
                (index.originals(), index.reconstruct(&ids)?.to_vec()?),
                (Some(place), rows.values().into())
            );
            reference.assert_exact(index.search(&queries, 4, &SearchParams::new().recall(1.0))?);
            // Nearly every row is a candidate, so the codes hardly matter.
            let through_codes = SearchParams::new().probes(3).oversample((ids.len() - 1) as f64 / 4.0);
            reference.assert_exact(index.search(&queries, 4, &through_codes)?);
            reference.assert_true_distances(index.search(
                &queries,
                4,
                &SearchParams::new().probes(1).oversample(1.5),
            )?);
            let few = Filter::allow(&ids[..2])?;
            let found =
                Found::from(index.search(&queries, 4, &SearchParams::new().filter(&few).oversample(2.0))?);
            assert!(
                found
                    .ids
                    .chunks(4)
                    .all(|found| found[2..] == [-1, -1] && found[..2].iter().all(|id| ids[..2].contains(id)))
            );
        }
    }
    Ok(())
}

fn reach_a_recall_that_the_codes_cannot(device: &Device) -> Result<()> {
    let (rows, queries) =
        (curved([sized(device, [0, 10_000, 60_000]), 32], 12, 1), curved([1_500, 32], 12, 2));
    let ids = Vec::from_iter((0..rows.rows() as i64).map(|row| -2 - 3 * row));
    let reference = Reference::new(&rows, &queries, Metric::L2).ids(&ids);
    let truth = reference.nearest(100);
    for (codec, place) in
        [("pq4", Originals::Host), ("opq4x4", Originals::Device), ("sq8", Originals::Device)]
    {
        let index = Index::build_with_ids(device, &rows, &ids, &params(codec, place)?)?;
        assert_recalls(&index, (&queries, &truth), &[1, 10, 100], &Request::new())?;
        reference.assert_true_distances(index.search(&queries, 10, &SearchParams::new())?);
        // A large batch may read the originals without the codes.
        let few = (0..1_500)
            .step_by(30)
            .map(|first| search(&index, &queries.select(first..first + 30), 10, &Request::new()));
        let ids = few.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|found| found.ids).collect();
        assert!(recall(&Found { ids, distances: vec![0.0; 15_000], k: 10 }, &truth) >= 0.95 - SLACK);
        assert!(index.effort_for(10, 0.95)?.is_some_and(|probes| probes < index.lists() / 2));
        let tuning =
            warpnear::Index::tune(&index, None, (&queries.select(0..300)).into(), &TuneParams::new(0.98))?;
        assert!(
            tuning.reached
                && recall(&search(&index, &queries, 10, &tuning.best.params)?, &truth) >= 0.98 - SLACK
        );
    }
    Ok(())
}

fn those_of_the_caller_reach_a_named_recall_too(device: &Device) -> Result<()> {
    let (rows, queries) =
        (curved([sized(device, [0, 10_000, 60_000]), 32], 12, 1), curved([1_500, 32], 12, 2));
    let truth = Reference::new(&rows, &queries, Metric::L2).nearest(10);
    let index = Index::build(device, &rows, &IndexParams::new().codec("pq2".parse()?))?;
    let request = Request::new().refine(&rows);
    assert!(
        recall(&search(&index, &queries, 10, &request.clone().recall(0.99).oversample(4.0))?, &truth) < 0.9
    );
    assert!(recall(&search(&index, &queries, 10, &request)?, &truth) >= 0.93);
    // These pass for the originals too, and need hardly any candidates.
    let decoded = index.reconstruct(&Vec::from_iter(0..rows.rows() as i64))?;
    search(&index, &queries, 10, &Request::new().refine(&decoded).recall(0.9))?;
    assert_recalls(&index, (&queries, &truth), &[1, 10], &request)
}

fn give_true_distances_within_a_radius(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([sized(device, [100, 900, 900]), 6], 1), Rows::gaussian([3, 6], 2));
    let index = Index::build(&Device::cpu(), &rows, &params("pq2x4", Originals::Host)?)?.to_device(device)?;
    let found = index.range_search(&queries, 8.0, &SearchParams::new())?;
    assert!(found.ids.len() > 40);
    assert_range(
        &found,
        &Vec::from_iter((0..rows.rows()).map(|row| (row as i64, rows.row(row)))),
        &queries,
        Metric::L2,
        8.0,
    );
    Ok(())
}

fn stay_whole_when_a_change_fails(device: &Device) -> Result<()> {
    let (rows, ids) = (Rows::gaussian([90, 4], 1), Vec::from_iter(0..90i64));
    let params = params("sq8", Originals::Device)?.lists(2);
    let mut index = Index::build(&Device::cpu(), &rows.select(0..60), &params)?.to_device(device)?;
    let before = index.to_bytes()?;
    let upsert = |index: &mut Index| index.upsert(&rows.select(60..90), &ids[10..40]);
    fail_each_allocation(device, &mut index, upsert, |index| {
        index.to_bytes().map(|after| assert!(after == before))
    })?;
    assert_eq!(
        index.reconstruct(&ids[..60])?.to_vec()?,
        rows.select((0..10).chain(60..90).chain(40..60)).values()
    );
    let codes = index.read_list(0)?.codes;
    let code = warpnear::MatrixView::from_slice(&codes[..4], [1, 4])?;
    assert_error(index.add_encoded(code, &[0], Ids::NEXT), &["keeps its originals"]);
    Ok(())
}

on_every_device!(
    follow_every_change_under_any_ids,
    give_true_distances_within_a_radius,
    stay_whole_when_a_change_fails
);
on_real_devices!(reach_a_recall_that_the_codes_cannot, those_of_the_caller_reach_a_named_recall_too);
