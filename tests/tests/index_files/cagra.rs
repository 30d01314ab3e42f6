//! Saved CAGRA indexes.

use warpnear_cagra::{Index, IndexParams, SearchParams};
use warpnear_tests::{ELEMENT_TYPES, Metric, assert_error, on_real_devices, sized};

use super::{Device, Found, Result, Rows, with_path};
use crate::fixtures::{CAGRA, IVF};

const METRICS: [Metric; 5] =
    [Metric::L2, Metric::InnerProduct, Metric::Cosine, Metric::L1, Metric::Euclidean];

/// Saves `index`, and checks that `device` loads it and saves the same bytes.
fn reloaded(index: &Index, device: &Device) -> Result<Index> {
    with_path(|path| {
        index.save(path)?;
        let loaded = Index::load(device, path)?;
        assert!(loaded.to_bytes()? == std::fs::read(path).unwrap());
        Ok(loaded)
    })
}

fn found_in(index: &Index, queries: &Rows) -> Result<Found> {
    index.search(queries, 5, &SearchParams::new().width(128)).map(Found::from)
}

fn a_graph_saved_on_one_device_loads_on_another(device: &Device) -> Result<()> {
    let (cpu, count) = (Device::cpu(), sized(device, [0, 400, 5_000]));
    for (element, metric) in ELEMENT_TYPES.into_iter().zip(METRICS) {
        let rows = Rows::clustered([count + 100, 7], 6, 1).converted(element);
        let (queries, rows) = (rows.select(count..count + 100), rows.select(0..count));
        for (from, to) in [(device, &cpu), (&cpu, device)] {
            let index = Index::build(from, &rows, &IndexParams::new().metric(metric).degree(16))?;
            let (ours, theirs) = (found_in(&reloaded(&index, to)?, &queries)?, found_in(&index, &queries)?);
            // Each device walks in its own way, so one may miss a row that the other finds.
            let same = ours.ids.iter().zip(&theirs.ids).filter(|(a, b)| a == b).count();
            assert!(same * 100 >= ours.ids.len() * if from == to { 100 } else { 99 }, "{metric}: {same}");
        }
    }
    Ok(())
}

fn a_loaded_graph_keeps_its_removals_and_grows_as_the_saved_one(device: &Device) -> Result<()> {
    let (rows, more) = (Rows::clustered([300, 9], 6, 1).spoiled([299]), Rows::clustered([30, 9], 6, 2));
    let mut index = Index::build(device, &rows, &IndexParams::new().degree(8).seed(5))?;
    index.remove(&[3, 4, 5])?;
    let mut loaded = reloaded(&index, device)?;
    assert_eq!((loaded.len(), loaded.removed(), loaded.next_id()), (296, index.removed(), 300));
    assert_eq!(loaded.add(&more)?, index.add(&more)?);
    assert_eq!(found_in(&loaded, &rows)?, found_in(&index, &rows)?);

    let empty = Index::build(device, &rows.select(0..0), &IndexParams::new())?;
    assert_eq!(reloaded(&empty, device)?.add(&more)?.added, 30);
    Ok(())
}
on_real_devices!(
    a_graph_saved_on_one_device_loads_on_another,
    a_loaded_graph_keeps_its_removals_and_grows_as_the_saved_one
);

#[test]
fn a_graphs_bytes_need_no_alignment() -> Result<()> {
    let shifted = [&[0], CAGRA].concat();
    assert_eq!(
        Index::from_bytes(&Device::cpu(), &shifted[1..])?.to_bytes()?,
        Index::from_bytes(&Device::cpu(), CAGRA)?.to_bytes()?
    );
    Ok(())
}

#[test]
fn the_other_kind_is_named() {
    assert_error(Index::from_bytes(&Device::cpu(), IVF[0]), &["\"ivf\", not \"cagra\""]);
}
