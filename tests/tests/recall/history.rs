//! A curve lasts through changes and files, and does not depend on the searches so far.

use warpnear::tune::TuneParams;
use warpnear::{Index, Request, cagra, ivf};
use warpnear_tests::{Device, Metric, Reference, Result, Rows, on_devices, on_real_devices};

use crate::{SLACK, both_kinds, curved, recall, search};

fn efforts(index: &dyn Index) -> Result<Vec<Option<usize>>> {
    let asked =
        [1, 10, 100, 400].into_iter().flat_map(|k| [0.8, 0.9, 0.95, 0.98, 0.99].map(|recall| (k, recall)));
    asked.map(|(k, recall)| index.effort_for(k, recall)).collect()
}

fn no_result_depends_on_earlier_searches(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([9_000, 16], 8, 1), curved([100, 16], 8, 2));
    let empty = || -> Result<[Box<dyn Index>; 3]> {
        let (coded, first) = (ivf::IndexParams::new().codec("sq4".parse()?), rows.select(0..2_000));
        Ok([
            Box::new(ivf::Index::train(device, &first, &ivf::IndexParams::new())?),
            Box::new(ivf::Index::train(device, &first, &coded.originals(ivf::Originals::Host).lists(60))?),
            Box::new(cagra::Index::train(device, &first, &cagra::IndexParams::new())?),
        ])
    };
    let ids = Vec::from_iter(0..rows.rows() as i64);
    let add = |index: &mut dyn Index, from: usize, to| {
        index.upsert((&rows.select(from..to)).into(), ids[from..to].into()).map(drop)
    };
    type Change<'a> = &'a dyn Fn(&mut dyn Index) -> Result<()>;
    let changes: [Change<'_>; 7] = [
        &|index| add(index, 0, 4_000),
        &|index| add(index, 4_000, 4_030),
        &|index| add(index, 4_030, 8_000),
        &|index| add(index, 8_000, 8_060),
        &|index| index.remove(ids[100..140].into()).map(drop),
        &|index| add(index, 8_050, 8_090),
        &|index| index.remove(ids[1_000..4_000].into()).map(drop),
    ];
    for steps in [2, 6, 7] {
        for (mut searched, mut quiet) in empty()?.into_iter().zip(empty()?) {
            for change in &changes[..steps] {
                change(&mut *searched)?;
                change(&mut *quiet)?;
                search(&*searched, &queries, 5, &Request::new())?;
            }
            assert_eq!(efforts(&*searched)?, efforts(&*quiet)?, "after {steps} changes of {quiet:?}");
            assert_eq!(
                search(&*searched, &queries, 10, &Request::new())?,
                search(&*quiet, &queries, 10, &Request::new())?
            );
            assert!(searched.to_bytes()? == quiet.to_bytes()?);
        }
    }
    Ok(())
}

fn files_have_the_curve_and_appends_measure_nothing(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([5_000, 16], 8, 1), curved([100, 16], 8, 2));
    let is_measured =
        |index: &dyn Index| index.calibration().is_some_and(|calibration| calibration.is_measured());
    for mut index in both_kinds(device, &rows, Metric::L2)? {
        let before = efforts(&*index)?;
        index.add((&curved([20, 16], 8, 3)).into())?;
        assert!(is_measured(&*index) && efforts(&*index)? == before);
        index.add((&curved([2_000, 16], 8, 4)).into())?;
        assert!(!is_measured(&*index));
        let loaded = warpnear::from_bytes(device, &index.to_bytes()?)?;
        assert!(is_measured(&*loaded) && efforts(&*loaded)? == efforts(&*index)?);
        assert_eq!(
            search(&*loaded, &queries, 10, &Request::new())?,
            search(&*index, &queries, 10, &Request::new())?
        );
    }
    Ok(())
}

fn an_index_with_probes_of_its_own_leaves_measuring_to_its_reader(device: &Device) -> Result<()> {
    let rows = curved([5_000, 16], 8, 1);
    let mut index = ivf::Index::train(device, &rows, &ivf::IndexParams::new())?;
    index.set_probes(Some(3))?;
    index.add(&rows)?;
    index.add(&curved([500, 16], 8, 2))?;
    let loaded = warpnear::from_bytes(device, &index.to_bytes()?)?;
    assert!(loaded.calibration().is_some_and(|calibration| !calibration.is_measured()));
    assert_eq!(efforts(&*loaded)?, efforts(&index)?);
    Ok(())
}

fn real_queries_replace_the_curve_through_saves_and_growth(device: &Device) -> Result<()> {
    // These queries lie between the clusters, where no stored row does.
    let (rows, more) = (Rows::clustered([8_000, 24], 100, 1), Rows::clustered([3_000, 24], 100, 2));
    let (sample, queries) = (Rows::gaussian([600, 24], 3), Rows::gaussian([1_000, 24], 4));
    let (all, request) = (rows.followed_by(&more), Request::new().recall(0.97));
    let truths = [&rows, &all].map(|rows| Reference::new(rows, &queries, Metric::L2).nearest(10));
    for index in both_kinds(device, &rows, Metric::L2)? {
        let untuned = index.effort_for(10, 0.97)?.expect("clusters are easy");
        let tuning = index.tune(None, (&sample).into(), &TuneParams::new(0.9))?;
        assert!(tuning.reached && tuning.trials.len() >= 4);
        assert!(index.effort_for(10, 0.97)?.is_none_or(|tuned| tuned > 2 * untuned));
        let mut loaded = warpnear::from_bytes(device, &index.to_bytes()?)?;
        assert_eq!(efforts(&*loaded)?, efforts(&*index)?);
        assert!(recall(&search(&*loaded, &queries, 10, &request)?, &truths[0]) >= 0.97 - SLACK);
        loaded.add((&more).into())?;
        assert!(recall(&search(&*loaded, &queries, 10, &request)?, &truths[1]) >= 0.97 - SLACK);
    }
    Ok(())
}

fn only_enough_easy_queries_lower_an_effort(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([6_000, 24], 1);
    let index = ivf::Index::build(device, &rows, &ivf::IndexParams::new())?;
    let untuned = index.effort_for(1, 0.9)?;
    let near = rows.select(0..300).map(|value| 1.1 * value);
    // Stored rows find themselves, which says nothing about other queries.
    for queries in [near.select(0..20), rows.select(0..300)] {
        index.tune(&rows, &queries, &TuneParams::new(0.9).k(1))?;
        assert_eq!(index.effort_for(1, 0.9)?, untuned);
    }
    index.tune(&rows, &near, &TuneParams::new(0.9).k(1))?;
    assert!(index.effort_for(1, 0.9)? == Some(1) && untuned > Some(5));
    Ok(())
}

fn a_card_measures_what_the_cpu_does(device: &Device) -> Result<()> {
    let (cpu, rows) = (Device::cpu(), curved([1_030, 4], 3, 1));
    let coded = ivf::IndexParams::new().lists(12).codec("sq4".parse()?).originals(ivf::Originals::Device);
    let mut lists = ivf::Index::train(&cpu, &rows, &coded)?;
    lists.add(&rows)?;
    let mut graph = cagra::Index::train(&cpu, &rows, &cagra::IndexParams::new().degree(40))?;
    graph.add(&rows)?;
    for index in [&lists as &dyn Index, &graph] {
        let on_card = index.to_device(device)?;
        for (k, recall) in [(1, 0.9), (10, 0.9), (10, 0.99), (20, 0.95)] {
            let [ours, theirs] = [on_card.effort_for(k, recall)?, index.effort_for(k, recall)?]
                .map(|effort| effort.expect("it is easy"));
            assert!(ours.abs_diff(theirs) <= 1, "{ours} and {theirs} for {recall} of {k} in {index:?}");
        }
    }
    Ok(())
}

on_real_devices!(
    no_result_depends_on_earlier_searches,
    files_have_the_curve_and_appends_measure_nothing,
    an_index_with_probes_of_its_own_leaves_measuring_to_its_reader,
    real_queries_replace_the_curve_through_saves_and_growth,
    only_enough_easy_queries_lower_an_effort,
);
on_devices!(a_card_measures_what_the_cpu_does: simulator, cuda);
