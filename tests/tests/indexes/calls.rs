//! Searches, files and cancellation.

use warpnear::tune::TuneParams;
use warpnear::{Cancellation, Error, Fact, Filter, faiss, nndescent};
use warpnear_tests::{Found, Reference, assert_error, assert_range, on_devices, on_real_devices, sized};

use super::*;

on_devices!(every_kind_is_searched_refined_and_saved: cpu, simulator, cuda);
on_devices!(cancelled_calls_change_nothing: cpu, simulator, cuda);
on_real_devices!(a_graph_finds_the_rows_within_a_radius, every_kind_is_tuned);

fn every_kind_is_searched_refined_and_saved(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([sized(device, [150, 900, 900]), 9], 1), Rows::gaussian([7, 9], 2));
    let (reference, folder) = (Reference::new(&rows, &queries, Metric::L2), tempfile::tempdir().unwrap());
    let named = Vec::from_iter((0..rows.rows()).map(|row| (row as i64, rows.row(row))));
    for index in every_kind(device, &rows, Ids::NEXT, Metric::L2)? {
        let (all, queries) = (thorough(&*index), queries.vectors());
        let found = Found::from(index.search(queries, 5, &all)?);
        reference.assert_exact(found.clone());
        reference.assert_exact(index.search(queries, 5, &all.clone().refine(&rows).oversample(2.0))?);
        let odd = all.clone().filter(&Filter::deny((0..rows.rows() as i64).step_by(2))?);
        reference.assert_exact_among(index.search(queries, 5, &odd)?, |_| (1..rows.rows()).step_by(2));
        assert_range(
            &index.range_search(queries, 9.0, &all)?,
            &named,
            &Rows::gaussian([7, 9], 2),
            Metric::L2,
            9.0,
        );

        let other = if index.kind() == "ivf" { Request::new().width(5) } else { Request::new().probes(5) };
        match index.kind() {
            "flat" => assert!(Found::from(index.search(queries, 5, &other)?) == found),
            kind => _ = assert_error(index.search(queries, 5, &other), &[kind, "has no"]),
        }
        assert_error(index.search(queries, 5, &all.clone().oversample(2.0)), &["original vectors"]);
        assert_error(
            index.search(queries, 5, &all.clone().refine(&rows.map(|value| -value))),
            &["not the index's rows"],
        );

        let path = folder.path().join("index");
        index.save(&path)?;
        for copy in [warpnear::load(device, &path)?, index.to_device(device)?] {
            assert!(copy.facts().starts_with(&[("kind", Fact::Text(index.kind().into()))]));
            assert!(Found::from(copy.search(queries, 5, &all)?) == found);
        }
        faiss::export(&*index, &path, &faiss::ExportParams::new())?;
        let copy = warpnear::load(device, &path)?;
        assert_eq!(copy.kind(), index.kind());
        reference.assert_exact(copy.search(queries, 5, &thorough(&*copy))?);
    }
    Ok(())
}

/// From a few rows for each query to most of the index, at the default width.
fn a_graph_finds_the_rows_within_a_radius(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([6_000, 6], 1), Rows::gaussian([40, 6], 2).spoiled([3]));
    for (metric, radii) in
        [(Metric::L2, [0.0, 1.0, 4.0, 30.0]), (Metric::InnerProduct, [99.0, 7.0, 4.0, -1.0])]
    {
        let mut index = cagra::Index::build(device, &rows, &cagra::IndexParams::new().metric(metric))?;
        index.remove(&Vec::from_iter(0..300))?;
        let allowed = Filter::deny((0..6_000).step_by(3))?;
        let kept = Filter::allow((300..6_000).filter(|id| id % 3 != 0))?;
        for radius in radii {
            let found = index.range_search(&queries, radius, &cagra::SearchParams::new().filter(&allowed))?;
            let exactly = warpnear::exact::SearchParams::new().metric(metric).filter(&kept);
            let truth = warpnear::exact::range_search(device, &rows, &queries, radius, &exactly)?;
            for query in 0..queries.rows() {
                let mut rest = truth.of(query).0.iter();
                assert!(
                    found.of(query).0.iter().all(|id| rest.any(|other| other == id)),
                    "{metric} at {radius}"
                );
            }
            assert!(
                found.ids.len() * 100 >= truth.ids.len() * 99,
                "{metric} at {radius}: {}",
                found.ids.len()
            );
        }
    }
    Ok(())
}

fn every_kind_is_tuned(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([3_000, 12], 1), Rows::gaussian([100, 12], 2));
    for index in every_kind(device, &rows, Ids::NEXT, Metric::Cosine)? {
        for originals in [None, Some(rows.vectors())] {
            let tuning = index.tune(originals, queries.vectors(), &TuneParams::new(0.97))?;
            let found = index.search(queries.vectors(), 10, &tuning.best.params)?;
            let recall = Reference::new(&rows, &queries, Metric::Cosine).recall(found);
            assert!(
                tuning.reached && recall >= 0.97 && (recall - tuning.best.recall).abs() < 0.002,
                "{index:?}"
            );
        }
    }
    Ok(())
}

#[track_caller]
fn is_cancelled(outcome: Result<()>) {
    assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
}

fn cancelled_calls_change_nothing(device: &Device) -> Result<()> {
    let (rows, cancellation) =
        (Rows::gaussian([sized(device, [150, 3_000, 3_000]), 8], 1), Cancellation::new());
    let mut indexes = cancellation.watch(|| every_kind(device, &rows, Ids::NEXT, Metric::L2))?;
    std::thread::scope(|scope| scope.spawn(|| cancellation.cancel()).join().unwrap());
    for index in &mut indexes {
        let file = index.to_bytes()?;
        cancellation.watch(|| {
            is_cancelled(index.add(rows.vectors()).map(drop));
            is_cancelled(index.search(rows.vectors(), 1, &Request::new()).map(drop));
            is_cancelled(Cancellation::new().watch(|| index.to_bytes().map(drop)));
        });
        assert!(index.to_bytes()? == file);
    }
    let mut whole = ivf::Index::train(device, &rows, &ivf::IndexParams::new())?;
    let mut part = whole.to_device(device)?;
    part.add(&rows)?;
    cancellation.watch(|| is_cancelled(whole.merge(&part).map(drop)));
    assert!(whole.is_empty());
    cancellation.watch(|| {
        is_cancelled(ivf::Index::train(device, &rows, &ivf::IndexParams::new()).map(drop));
        is_cancelled(nndescent::build(device, &rows, 5, &nndescent::GraphParams::new()).map(drop));
    });
    Ok(())
}
