//! Indexes that grow and drift.

use warpnear::ivf::{IdStorage, Index, IndexParams, Originals, SearchParams};
use warpnear::{Request, cagra};
use warpnear_tests::{
    Device, ElementType, Metric, Reference, Result, Rows, assert_error, on_devices, on_real_devices, sized,
    warnings_of,
};

use crate::{assert_recalls, curved};

const TOPICS: usize = 100;

/// Topic after topic, or shuffled. The later ones have more dimensions of their own, and so are harder.
fn topics(rows: usize, is_sorted: bool, seed: u64) -> Rows {
    let (centres, noise) = (Rows::gaussian([TOPICS, 24], 77), Rows::gaussian([rows, 24], seed));
    Rows::from_fn([rows, 24], |row, column| {
        let topic = if is_sorted { row * TOPICS / rows } else { row % TOPICS };
        centres.row(topic)[column] + noise.row(row)[column] * if column < 2 + topic / 4 { 1.0 } else { 0.01 }
    })
}

/// The length of the list that the average row is in.
fn typical_length(index: &Index) -> f64 {
    index.list_lengths().iter().map(|length| length.pow(2)).sum::<usize>() as f64 / index.len() as f64
}

fn recall_holds_after_growing_a_hundredfold_by_topics(device: &Device) -> Result<()> {
    let step = sized(device, [0, 120, 600]);
    let (rows, queries) = (topics(TOPICS * step, true, 1), topics(1_500, false, 2));
    let (truth, first) = (Reference::new(&rows, &queries, Metric::L2).nearest(100), rows.select(0..step));
    let coded =
        |codec: &str| Result::<_>::Ok(IndexParams::new().codec(codec.parse()?).originals(Originals::Host));
    let indexes: [Box<dyn warpnear::Index>; 5] = [
        Box::new(Index::build(device, &first, &IndexParams::new())?),
        Box::new(Index::build(device, &first, &IndexParams::new().lists(40))?),
        Box::new(Index::build(device, &first, &coded("pq6x4")?)?),
        Box::new(Index::build(device, &first, &coded("sq8")?)?),
        Box::new(cagra::Index::build(device, &first, &cagra::IndexParams::new())?),
    ];
    for mut index in indexes {
        for topic in 1..TOPICS {
            index.add((&rows.select(topic * step..(topic + 1) * step)).into())?;
        }
        assert_recalls(&*index, (&queries, &truth), &[1, 10, 100], &Request::new())?;
    }
    Ok(())
}

fn lists_stay_like_those_of_a_fresh_index(device: &Device) -> Result<()> {
    let rows = topics(20_000, true, 1);
    let fresh = Index::build(device, &rows, &IndexParams::new())?;
    let mut grown = Index::build(device, &rows.select(0..0), &IndexParams::new())?;
    let (mut trained_rows, mut centroids) = (0, grown.centroids().to_vec()?);
    for first in (0..20_000).step_by(50) {
        grown.add(&rows.select(first..first + 50))?;
        let before = std::mem::replace(&mut centroids, grown.centroids().to_vec()?);
        trained_rows += if before == centroids { 0 } else { grown.len() };
    }
    assert!(typical_length(&grown) <= 1.4 * typical_length(&fresh), "{grown:?}");
    assert!((20_000..=100_000).contains(&trained_rows), "{trained_rows}");

    // All at once, and half of them in one former topic.
    let halved =
        rows.select(0..10_000).followed_by(&Rows::gaussian([10_000, 24], 4).map(|value| 0.1 * value - 5.0));
    grown.upsert(&halved, &Vec::from_iter(0..20_000i64))?;
    assert!(
        typical_length(&grown) <= 1.4 * typical_length(&Index::build(device, &halved, &IndexParams::new())?)
    );

    // As many rows, but all in one former topic.
    let (drifted, ids) =
        (Rows::gaussian([20_000, 24], 3).map(|value| 5.0 + 0.1 * value), Vec::from_iter(0..20_000i64));
    for first in (0..20_000).step_by(1_000) {
        assert_eq!(
            grown.upsert(&drifted.select(first..first + 1_000), &ids[first..first + 1_000])?.replaced,
            1_000
        );
    }
    assert_eq!((grown.ids()?, grown.reconstruct(&ids)?.to_vec()?), (ids, drifted.values().into()));
    assert!(
        typical_length(&grown) <= 1.4 * typical_length(&Index::build(device, &drifted, &IndexParams::new())?)
    );
    Ok(())
}

fn a_crowd_that_has_gone_excuses_no_long_lists(device: &Device) -> Result<()> {
    let (rows, ids) = (curved([6_000, 8], 4, 1), Vec::from_iter(0..6_000i64));
    let mut index = Index::build(device, &rows.map(|_| 0.0), &IndexParams::new())?;
    (0..6_000).step_by(500).try_for_each(|first| {
        index.upsert(&rows.select(first..first + 500), &ids[first..first + 500]).map(drop)
    })?;
    index.upsert(&rows, &ids)?;
    assert!(
        typical_length(&index) <= 1.4 * typical_length(&Index::build(device, &rows, &IndexParams::new())?)
    );
    Ok(())
}

fn an_index_starts_from_no_rows(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([1_300, 4], 3, 1).converted(ElementType::F16), curved([3, 4], 3, 2));
    let coded =
        IndexParams::new().codec("rpq2x4".parse()?).originals(Originals::Device).metric(Metric::Cosine);
    for (params, metric) in [(IndexParams::new(), Metric::L2), (coded, Metric::Cosine)] {
        let mut index = Index::build(device, &rows.select(0..0), &params.iterations(2))?;
        assert_eq!(index.search(&queries, 2, &SearchParams::new())?.ids.to_vec()?, [-1; 6]);
        for (end, lists) in [(1, 1), (300, 1), (1_300, 36)] {
            index = Index::from_bytes(&Device::cpu(), &index.to_bytes()?)?.to_device(device)?;
            index.add(&rows.select(index.len()..end))?;
            let search = if lists == 1 { SearchParams::new() } else { SearchParams::new().recall(1.0) };
            Reference::new(&rows.select(0..end), &queries, metric)
                .assert_exact(index.search(&queries, 5, &search)?);
            assert_eq!((index.lists(), index.next_id()), (lists, end as i64));
        }
    }
    assert_error(
        Index::build(device, &rows.select(0..0), &IndexParams::new().codec("sq8".parse()?)),
        &["0 finite"],
    );
    Ok(())
}

fn lists_that_are_the_callers_stay(device: &Device) -> Result<()> {
    let (first, later) = (curved([400, 8], 4, 1), curved([6_000, 8], 4, 2));
    let trained = Index::train(device, &first, &IndexParams::new())?;
    let mut assigned = trained.to_device(device)?;
    assigned.add_to_lists(&first.select([0]), &[3], warpnear::Ids::NEXT)?;
    let indexes = [
        assigned,
        Index::train(device, &first, &IndexParams::new().lists(20))?,
        Index::train(device, &first, &IndexParams::new().id_storage(IdStorage::None))?,
        Index::train(device, &first, &IndexParams::new().codec("pq2x4".parse()?))?,
        Index::from_centroids(device, trained.centroids(), &IndexParams::new())?,
    ];
    for index in indexes {
        let mut index = Index::from_bytes(device, &index.to_bytes()?)?;
        index.add(&later)?;
        assert_eq!(index.centroids().to_vec()?, trained.centroids().to_vec()?);
    }
    Ok(())
}

fn copies_merge_after_they_have_trained_apart(device: &Device) -> Result<()> {
    let (rows, queries) = (topics(9_000, true, 1), topics(20, false, 2));
    for params in [IndexParams::new(), IndexParams::new().codec("opq4x4".parse()?).originals(Originals::Host)]
    {
        let trained = Index::train(device, &rows.select(0..300), &params)?;
        let mut merged = trained.to_device(device)?;
        for part in [0..200, 200..5_000, 5_000..9_000] {
            let mut copy = trained.to_device(device)?;
            copy.add(&rows.select(part))?;
            merged.merge(&copy)?;
        }
        assert!(merged.lists() > 60, "{merged:?}");
        Reference::new(&rows, &queries, Metric::L2).assert_exact(merged.search(
            &queries,
            10,
            &SearchParams::new().recall(1.0),
        )?);
    }
    Ok(())
}

fn rows_are_added_without_the_memory_to_train_again(device: &Device) -> Result<()> {
    let rows = curved([4_000, 8], 4, 1);
    let built = Index::build(device, &rows.select(0..1_000), &IndexParams::new())?;
    let (later, mut warned) = (rows.select(1_000..4_000), 0);
    for successes in (0..).step_by(5) {
        let mut index = built.to_device(device)?;
        device.ledger().fail_allocation_after(Some(successes));
        let (outcome, warnings) = warnings_of(|| index.add(&later));
        device.ledger().fail_allocation_after(None);
        let count = if outcome.is_ok() { 4_000 } else { 1_000 };
        assert_eq!(
            index.reconstruct(&Vec::from_iter(0..count as i64))?.to_vec()?,
            rows.select(0..count).values()
        );
        assert_eq!(index.len(), count);
        warned += warnings.len();
        if index.lists() > built.lists() {
            break;
        }
    }
    assert!(warned > 0);
    Ok(())
}

on_devices!(an_index_starts_from_no_rows: cpu, simulator, cuda);
// A card trains so few rows again less often.
on_devices!(lists_stay_like_those_of_a_fresh_index: cpu);
on_devices!(a_crowd_that_has_gone_excuses_no_long_lists: cpu);
on_real_devices!(
    recall_holds_after_growing_a_hundredfold_by_topics,
    lists_that_are_the_callers_stay,
    copies_merge_after_they_have_trained_apart,
    rows_are_added_without_the_memory_to_train_again,
);
