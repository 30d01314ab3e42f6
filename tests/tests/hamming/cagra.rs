//! The graph index.

use rand::Rng;
use warpnear::Filter;
use warpnear::cagra::{Index, IndexParams, SearchParams};
use warpnear_index::tune::TuneParams;
use warpnear_tests::{
    Device, Found, Layout, Reference, Result, Rows, is_simulated, on_devices, on_real_devices, random, sized,
};

use crate::{HAMMING, hashes, noise};

on_devices!(walks_find_the_neighbours: cpu, simulator, cuda);
on_devices!(changes_and_files_keep_the_results: cpu, simulator, cuda);
on_devices!(a_lone_query_gets_several_blocks: simulator_roomy, cuda);
on_real_devices!(
    a_search_reaches_the_recall_that_it_names,
    sparse_rows_reach_their_recall_too,
    copies_are_all_found
);

fn params(device: &Device) -> IndexParams {
    IndexParams::new().metric(HAMMING).degree(if is_simulated(device) { 8 } else { 32 })
}

/// An index on `device`. A simulated card gets it from the CPU.
fn index_of(device: &Device, rows: &Rows) -> Result<Index> {
    let builder = if is_simulated(device) { &Device::cpu() } else { device };
    Index::build(builder, rows, &IndexParams::new().metric(HAMMING))?.to_device(device)
}

/// Checks the results' distances, and returns their recall. A tie with the last true neighbour counts.
#[track_caller]
fn checked_recall(reference: &Reference<'_>, found: impl Into<Found>) -> f64 {
    let found = found.into();
    reference.assert_true_distances(&found);
    let (truth, k) = (reference.nearest(found.k), found.k);
    let hits = (0..found.ids.len()).filter(|&at| found.distances[at] <= truth.row(at / k).1[k - 1]);
    hits.count() as f64 / found.ids.len() as f64
}

fn walks_find_the_neighbours(device: &Device) -> Result<()> {
    let [count, asked] = sized(device, [[600, 4], [2_500, 40], [30_000, 300]]);
    for (bytes, layout) in [(3, Layout::CONTIGUOUS), (21, Layout::GAPPED[1]), (144, Layout::CONTIGUOUS)] {
        let (base, queries) = (hashes([count, bytes], 1), hashes([asked, bytes], 2));
        let (index, width) = (index_of(device, &base)?, SearchParams::new().width(30));
        let found = Found::from(index.search(&queries.laid_out(device, layout)?, 10, &width)?);
        assert!(
            is_simulated(device) || found == index_of(device, &base)?.search(&queries, 10, &width)?.into()
        );
        let recall = checked_recall(&Reference::new(&base, &queries, HAMMING), found);
        assert!(recall >= 0.95, "{bytes} bytes: {recall}");
    }
    Ok(())
}

fn a_lone_query_gets_several_blocks(device: &Device) -> Result<()> {
    let (base, query) = (hashes([sized(device, [600, 2_000, 20_000]), 20], 1), hashes([1, 20], 2));
    let index = index_of(device, &base)?;
    let (found, kernels) =
        device.ledger().time_kernels(|| index.search(&query, 10, &SearchParams::new().width(64)));
    assert!(kernels.iter().any(|kernel| kernel.name == "walk_spread_bits"));
    assert_eq!(checked_recall(&Reference::new(&base, &query, HAMMING), found?), 1.0);
    Ok(())
}

fn changes_and_files_keep_the_results(device: &Device) -> Result<()> {
    let ([count, asked], width) =
        (sized(device, [[160, 4], [3_000, 40], [30_000, 200]]), SearchParams::new().width(40));
    let (rows, queries, ids) =
        (hashes([count, 10], 1), hashes([asked, 10], 2), Vec::from_iter(0..count as i64));
    let (gone, older) = (count / 10, count - count / 5);
    let mut index = Index::build(device, &rows.select(0..older), &params(device))?;
    index.add(&rows.select(older..count))?;
    index.remove(&ids[..gone])?;
    index.upsert(&rows.select(gone..gone + 2), &ids[gone..gone + 2])?;

    let (held, found) = (rows.select(gone..count), Found::from(index.search(&queries, 5, &width)?));
    assert!(checked_recall(&Reference::new(&held, &queries, HAMMING).ids(&ids[gone..]), &found) >= 0.95);
    let loaded = Index::from_bytes(device, &index.to_bytes()?)?;
    assert!(found == loaded.search(&queries, 5, &width)?.into());

    for step in [2, 25] {
        let allowed = Vec::from_iter(ids[gone..].iter().copied().step_by(step));
        let (among, filter) = (rows.select(allowed.iter().map(|&id| id as usize)), Filter::allow(&allowed)?);
        let found = loaded.search(&queries, 5, &width.clone().filter(&filter))?;
        assert!(checked_recall(&Reference::new(&among, &queries, HAMMING).ids(&allowed), found) >= 0.95);
    }
    let (first, radius) = (queries.select([0]), found.row(0).1[4]);
    let all = Reference::new(&held, &first, HAMMING).nearest(held.rows()).distances;
    let within = loaded.range_search(&first, radius, &width)?;
    assert_eq!(within.of(0).1, &all[..all.partition_point(|&distance| distance <= radius)]);
    Ok(())
}

fn a_search_reaches_the_recall_that_it_names(device: &Device) -> Result<()> {
    let count = sized(device, [2_000, 9_000, 200_000]);
    // Short codes tie all the time, and noise leads a walk nowhere.
    for (make, bytes) in [(hashes as fn(_, _) -> _, 4), (hashes, 32), (noise, 8)] {
        let (base, queries) = (make([count, bytes], 1), make([200, bytes], 2));
        let index = Index::build(device, &base, &IndexParams::new().metric(HAMMING).degree(16))?;
        let reference = Reference::new(&base, &queries, HAMMING);
        for recall in [0.8, 0.98] {
            let reached =
                checked_recall(&reference, index.search(&queries, 10, &SearchParams::new().recall(recall))?);
            assert!(reached >= recall - 0.02, "{bytes} bytes: {reached} for {recall}");
        }
        let tuning = index.tune(&queries, &TuneParams::new(0.95))?;
        assert!(checked_recall(&reference, index.search(&queries, 10, &tuning.best.params)?) >= 0.95);
    }
    Ok(())
}

fn sparse_rows_reach_their_recall_too(device: &Device) -> Result<()> {
    // With few bits set, the empty rows are near every query, and their ties crowd a beam.
    let sparse = |rows, seed| {
        let mut random = random(seed);
        Rows::from_fn([rows, 256], |_, _| f32::from(random.random_bool(0.02))).signs()
    };
    let (base, queries) = (sparse(16_000, 1), sparse(300, 2));
    let index = Index::build(device, &base, &IndexParams::new().metric(HAMMING).degree(16))?;
    let reference = Reference::new(&base, &queries, HAMMING);
    for recall in [0.8, 0.9, 0.95] {
        let width = index.effort_for(10, recall)?.expect("a walk will do");
        let reached =
            checked_recall(&reference, index.search(&queries, 10, &SearchParams::new().width(width))?);
        assert!(reached >= recall - 0.02, "{reached} for {recall}, at width {width}");
    }
    Ok(())
}

fn copies_are_all_found(device: &Device) -> Result<()> {
    // A byte has only so many values, so every row has many copies.
    let (base, queries) = (noise([5_000, 1], 1), noise([30, 1], 2));
    let found = Index::build(device, &base, &params(device))?.search(&queries, 30, &SearchParams::new())?;
    assert!(checked_recall(&Reference::new(&base, &queries, HAMMING), found) >= 0.95);

    let copies = noise([1, 16], 3).select(vec![0; 2_000]);
    let (index, query) = (Index::build(device, &copies, &params(device))?, copies.select([0]));
    Reference::new(&copies, &query, HAMMING).assert_exact(index.search(
        &query,
        50,
        &SearchParams::new().width(64),
    )?);
    Ok(())
}
