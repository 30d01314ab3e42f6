//! Queries about a few new rows that are unlike all others.

use warpnear::ivf::{Index, IndexParams, Originals};
use warpnear::{Filter, Index as _, Request};
use warpnear_tests::{Device, Metric, Reference, Result, Rows, on_devices};

use crate::{SLACK, assert_recalls, search};

const DIM: usize = 48;

/// Around the centres with these numbers.
fn around(centres: std::ops::Range<usize>, rows: usize, spread: f32, seed: u64) -> Rows {
    let (all, noise) = (Rows::gaussian([200, DIM], 77), Rows::gaussian([rows, DIM], seed));
    Rows::from_fn([rows, DIM], |row, column| {
        all.row(centres.start + row % centres.len())[column] + spread * noise.row(row)[column]
    })
}

/// The old rows are in tight clusters, for which a probe or two will do. The new ones lie between those.
fn a_small_new_topic_gets_the_recall(device: &Device) -> Result<()> {
    let old = around(0..60, 20_000, 0.4, 1);
    let cases = [
        (IndexParams::new(), Metric::L2, 0.5, 200),
        (IndexParams::new().lists(100), Metric::Cosine, 1.0, 1_000),
        (IndexParams::new().codec("pq12".parse()?).originals(Originals::Host), Metric::L2, 1.0, 200),
        (IndexParams::new(), Metric::InnerProduct, 0.5, 100),
    ];
    for (params, metric, spread, count) in cases {
        let (new, queries) = (around(100..101, count, spread, 2), around(100..101, 300, spread, 3));
        let mut index = Index::build(device, &old, &params.metric(metric))?;
        for first in (0..count).step_by(20) {
            index.add(&new.select(first..first + 20))?;
        }
        let all = old.followed_by(&new);
        let truth = Reference::new(&all, &queries, metric).nearest(10);
        assert_recalls(&index, (&queries, &truth), &[1, 10], &Request::new())?;
        let broad = Filter::allow(100..all.rows() as i64)?;
        assert_recalls(&index, (&queries, &truth), &[10], &Request::new().filter(&broad))?;
        let loaded = Index::from_bytes(device, &index.to_bytes()?)?;
        assert!(
            search(&loaded, &queries, 10, &Request::new())? == search(&index, &queries, 10, &Request::new())?
        );
    }
    Ok(())
}

fn it_keeps_it_whatever_comes_later(device: &Device) -> Result<()> {
    let (old, new, queries) =
        (around(0..60, 20_000, 0.4, 1), around(100..101, 200, 0.7, 2), around(100..101, 300, 0.7, 3));
    let mut index = Index::build(device, &old, &IndexParams::new().lists(140))?;
    index.add(&new)?;
    // The other rows are too far away to be neighbours.
    let truth = Reference::new(&old.followed_by(&new), &queries, Metric::L2).nearest(10);
    let check = |index: &Index| assert_recalls(index, (&queries, &truth), &[10], &Request::new());
    for later in [around(0..60, 6_000, 0.4, 4), around(7..8, 3_000, 0.4, 5), around(0..60, 15_000, 0.4, 6)] {
        index.add(&later)?;
        check(&index)?;
    }
    index.upsert(&old, &Vec::from_iter(0..old.rows() as i64))?;
    check(&index)?;
    index.remove(&Vec::from_iter(0..7_000))?;
    check(&Index::from_bytes(device, &index.to_bytes()?)?)
}

/// Lists that hold several clusters have their centroids in the midst of all, and the new rows are no farther from those.
fn it_keeps_it_amid_all_clusters_too(device: &Device) -> Result<()> {
    let old = around(0..200, 20_000, 0.25, 1);
    let amid = |rows, seed| Rows::gaussian([rows, DIM], seed).map(|value| 0.3 * value);
    let (new, queries) = (amid(200, 2), amid(300, 3));
    let mut index = Index::build(device, &old, &IndexParams::new().lists(200))?;
    index.add(&new)?;
    let truth = Reference::new(&old.followed_by(&new), &queries, Metric::L2).nearest(10);
    for later in [around(0..200, 6_000, 0.25, 4), around(7..8, 3_000, 0.25, 5)] {
        index.add(&later)?;
        assert_recalls(&index, (&queries, &truth), &[10], &Request::new())?;
    }
    Ok(())
}

fn it_gets_it_by_radius_too_and_the_other_queries_stay_cheap(device: &Device) -> Result<()> {
    let (old, new) = (around(0..60, 20_000, 0.4, 1), around(100..101, 200, 1.0, 2));
    let mut index = Index::build(device, &old, &IndexParams::new())?;
    let before = index.effort_for(10, 0.95)?;
    index.add(&new)?;
    assert!(index.effort_for(10, 0.95)? <= before.map(|probes| probes + 1));
    let (about_it, others) = (around(100..101, 200, 1.0, 3), around(0..60, 100, 4.0, 4));
    let (queries, radius) = (about_it.followed_by(&others), 1.4 * DIM as f32);
    let [found, all] = [0.95, 1.0]
        .map(|recall| index.as_dyn().range_search(queries.vectors(), radius, &Request::new().recall(recall)));
    let (found, all) = (found?.ids.len(), all?.ids.len());
    assert!(all > 1_000 && found as f64 >= (0.95 - SLACK) * all as f64, "{found} of {all}");
    Ok(())
}

on_devices!(a_small_new_topic_gets_the_recall: cpu, cuda);
on_devices!(it_keeps_it_whatever_comes_later: cpu, cuda);
on_devices!(it_keeps_it_amid_all_clusters_too: cpu, cuda);
on_devices!(it_gets_it_by_radius_too_and_the_other_queries_stay_cheap: cpu, cuda);
