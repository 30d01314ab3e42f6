//! Few queries, for each of which a card has several blocks.

use warpnear_cagra::{Filter, Index, IndexParams, SearchParams};
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, fail_each_allocation, on_devices,
    on_threads, sized,
};

use crate::{checked_recall, index_of, surface, width};

const WIDE: usize = 256;

/// The results of a call for each query, which must be walked by several blocks.
#[track_caller]
fn one_by_one(index: &Index, queries: &Rows, k: usize, params: &SearchParams) -> Result<Found> {
    let mut all = Found { k, ids: Vec::new(), distances: Vec::new() };
    for query in 0..queries.rows() {
        let (found, kernels) =
            index.device().ledger().time_kernels(|| index.search(&queries.select([query]), k, params));
        assert!(kernels.iter().any(|kernel| kernel.name == "walk_spread"), "{index:?}, {params:?}");
        let found = Found::from(found?);
        all.ids.extend(found.ids);
        all.distances.extend(found.distances);
    }
    Ok(all)
}

fn every_metric_and_length_of_row_will_do(device: &Device) -> Result<()> {
    let cases = [
        (Metric::L2, ElementType::F32, 16, 10, 32),
        (Metric::L1, ElementType::U8, 300, 1, 64),
        (Metric::InnerProduct, ElementType::F16, 33, 100, WIDE),
        (Metric::Cosine, ElementType::I8, 130, WIDE, WIDE),
        (Metric::Euclidean, ElementType::Bf16, 7, 30, 64),
    ];
    for (metric, element, dim, k, effort) in cases {
        let base = surface([sized(device, [700, 2_000, 20_000]), dim], 1).converted(element);
        let queries = surface([sized(device, [1, 3, 30]), dim], 2).converted(element);
        let found = one_by_one(&index_of(device, &base, metric)?, &queries, k, &width(effort))?;
        let recall = checked_recall(&Reference::new(&base, &queries, metric), metric, found);
        assert!(recall >= 0.97, "{metric}: {recall}");
    }
    Ok(())
}

/// On rows so hard that a batch misses many neighbours.
fn recall_is_no_lower_than_in_a_batch(device: &Device) -> Result<()> {
    let (rows, count, degree, k) =
        sized(device, [(3_000, 4, 16, WIDE), (10_000, 40, 16, WIDE), (100_000, 200, 32, 50)]);
    let (base, queries) = (Rows::gaussian([rows, 48], 1), Rows::gaussian([count, 48], 2));
    let builder = sized(device, [Device::cpu(), Device::cpu(), device.clone()]);
    let index = Index::build(&builder, &base, &IndexParams::new().degree(degree))?.to_device(device)?;
    let reference = Reference::new(&base, &queries, Metric::L2);
    let alone = checked_recall(&reference, Metric::L2, one_by_one(&index, &queries, k, &width(WIDE))?);
    let together = checked_recall(&reference, Metric::L2, index.search(&queries, k, &width(WIDE))?);
    assert!(together < 1.0 && alone >= together, "{alone} alone, and {together} in a batch");
    Ok(())
}

/// Eight threads with eight queries each ask for more blocks than a card can run at once.
fn results_depend_on_neither_timing_nor_the_number_of_blocks(device: &Device) -> Result<()> {
    let (rows, each, threads, runs) = sized(device, [(700, 2, 2, 1), (4_000, 2, 2, 2), (50_000, 8, 8, 20)]);
    let (base, queries) = (Rows::gaussian([rows, 24], 1), Rows::gaussian([each * threads, 24], 2));
    let index = index_of(device, &base, Metric::L2)?;
    for k in sized(device, [&[WIDE][..], &[WIDE], &[32, WIDE, 3_000]]).iter().copied() {
        let alone = one_by_one(&index, &queries, k, &width(k))?;
        on_threads(threads, |thread| {
            let own = queries.select(thread * each..(thread + 1) * each);
            for _ in 0..runs {
                let found = Found::from(index.search(&own, k, &width(k))?);
                assert!(found.ids == alone.ids[thread * each * k..][..each * k]);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// The rows are in two regions, and a query in the hidden one must be searched for again.
fn filters_widen_a_walk_and_ids_are_the_callers(device: &Device) -> Result<()> {
    let rows = sized(device, [1_000, 3_000, 30_000]);
    let apart = |rows: Rows| {
        Rows::from_fn([rows.rows(), 12], |row, column| rows.row(row)[column] + (row % 2 * 4) as f32)
    };
    let (base, queries) = (apart(surface([rows, 12], 1)), apart(surface([sized(device, [2, 4, 20]), 12], 2)));
    let ids = Vec::from_iter((0..rows as i64).map(|row| 7 * row - 30));
    let mut index =
        Index::build_with_ids(&Device::cpu(), &base, &ids, &IndexParams::new())?.to_device(device)?;
    index.remove(&Vec::from_iter(ids.iter().copied().step_by(6)))?;
    let params = width(WIDE / 3).filter(&Filter::allow(ids.iter().step_by(2))?);
    let left = Vec::from_iter((0..rows).filter(|row| row % 2 == 0 && row % 6 != 0));
    let (allowed, names) =
        (base.select(left.iter().copied()), Vec::from_iter(left.iter().map(|&row| ids[row])));
    Reference::new(&allowed, &queries, Metric::L2)
        .ids(&names)
        .assert_exact(one_by_one(&index, &queries, 5, &params)?);
    Ok(())
}

/// Rounding to a coarse lattice gives many rows one score, and many the same values.
fn ties_and_spoiled_queries_do_no_harm(device: &Device) -> Result<()> {
    let base = Rows::gaussian([sized(device, [700, 2_000, 20_000]), 9], 1).map(f32::signum);
    let queries = Rows::from_fn([3, 9], |row, _| (row % 2) as f32).spoiled([2]);
    let found = one_by_one(&index_of(device, &base, Metric::L2)?, &queries, 8, &width(WIDE))?;
    Reference::new(&base, &queries, Metric::L2).assert_exact(found);
    Ok(())
}

/// Most entries are copies of one row, and must not crowd the others out of a beam.
fn copies_hide_no_row(device: &Device) -> Result<()> {
    let distinct = surface([50, 8], 1);
    let base = distinct.select((0..50).chain(std::iter::repeat_n(3, 2_000)));
    let queries = distinct.select(0..sized(device, [4, 50, 50]));
    let index = Index::build(&Device::cpu(), &base, &IndexParams::new())?.to_device(device)?;
    Reference::new(&base, &queries, Metric::L2).assert_exact(one_by_one(&index, &queries, 1, &width(32))?);
    Ok(())
}

fn memory_may_be_short(device: &Device) -> Result<()> {
    let (base, queries) = (surface([400, 8], 1), surface([1, 8], 2));
    let (mut index, reference) =
        (index_of(device, &base, Metric::L2)?, Reference::new(&base, &queries, Metric::L2));
    let search = |index: &mut Index| index.search(&queries, 3, &width(WIDE));
    reference.assert_exact(fail_each_allocation(device, &mut index, search, |_| Ok(()))?);

    let (budget, ledger) = (4 << 10, device.ledger());
    let mut frugal = index.to_device(&device.clone().with_scratch_budget(budget))?;
    ledger.take_peak();
    let found = search(&mut frugal)?;
    assert!(ledger.take_peak() - ledger.used() <= budget);
    reference.assert_exact(found);
    Ok(())
}

macro_rules! on_cards {
    ($($body:ident),+ $(,)?) => { $(on_devices!($body: simulator_roomy, cuda);)+ };
}

on_cards!(
    every_metric_and_length_of_row_will_do,
    recall_is_no_lower_than_in_a_batch,
    results_depend_on_neither_timing_nor_the_number_of_blocks,
    filters_widen_a_walk_and_ids_are_the_callers,
    ties_and_spoiled_queries_do_no_harm,
    copies_hide_no_row,
    memory_may_be_short,
);
