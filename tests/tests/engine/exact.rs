//! What is particular to exact search. `exactness` has the rest.

use warpnear_kernels::search::screen::deal::Deal;
use warpnear_search::NeighborsMut;
use warpnear_search::exact::{SearchParams, search, search_into};
use warpnear_tensor::MAX_ROWS;
use warpnear_tests::{
    Device, ElementType, Found, HugeRows, MatrixView, Metric, Neighbors, Reference, Result, Rows,
    assert_error, on_devices, on_every_device, on_large_devices, sized,
};

on_every_device!(
    ties_go_to_the_lower_row,
    ties_of_zero_vectors_go_to_the_lower_row,
    ties_go_to_the_lower_row_wherever_copies_lie,
    one_querys_nearest_rows_may_all_lie_together,
    results_may_go_to_the_callers_memory,
    scratch_memory_stays_within_the_budget,
    too_many_rows_are_a_quick_error,
);
on_devices!(many_short_queries_are_exact: simulator_hopper, cuda);
on_large_devices!(the_base_may_hold_over_four_billion_elements);

/// Small whole numbers have exact distances, and many equal ones.
fn ties_go_to_the_lower_row(device: &Device) -> Result<()> {
    let base = Rows::gaussian([sized(device, [300, 3_000, 30_000]), 4], 1).map(f32::round);
    for (metric, queries) in
        [(Metric::L2, 140), (Metric::InnerProduct, 140), (Metric::L2, 2), (Metric::L1, 2)]
    {
        let queries = Rows::gaussian([queries, 4], 2).map(f32::round);
        let found = search(device, &base.on(device)?, &queries, 12, &SearchParams::new().metric(metric))?;
        assert_eq!(found.ids.to_vec()?, Reference::new(&base, &queries, metric).nearest(12).ids, "{metric}");
    }
    Ok(())
}

/// Every bound is then exactly zero, with no slack to hide the bits that number its row.
fn ties_of_zero_vectors_go_to_the_lower_row(device: &Device) -> Result<()> {
    let (rows, zeros) = (Rows::gaussian([3_000, 4], 1), Rows::from_fn([3_000, 4], |_, _| 0.0));
    for (base, metric) in [
        (&rows, Metric::InnerProduct),
        (&zeros, Metric::L2),
        (&zeros, Metric::Euclidean),
        (&zeros, Metric::L1),
    ] {
        let found = search(device, base, &zeros.select(0..64), 5, &SearchParams::new().metric(metric))?;
        assert_eq!(found.ids.to_vec()?, [0, 1, 2, 3, 4].repeat(64), "{metric}");
    }
    Ok(())
}

/// Rows are not packed in their own order, so the lowest copy may be in any tile, and in any place of its group.
fn ties_go_to_the_lower_row_wherever_copies_lie(device: &Device) -> Result<()> {
    let (count, kinds) = (sized(device, [1_100, 3_000, 50_000]), Rows::gaussian([7, 8], 1));
    let queries = kinds.select((0..70).map(|query| query % 7));
    let runs = Vec::from_iter((0..count).map(|row| row * 7 / count));
    for order in [runs, Vec::from_iter((0..count).map(|row| row % 7))] {
        let base = kinds.select(order.iter().copied());
        let found = search(device, &base, &queries, 3, &SearchParams::new())?.ids.to_vec()?;
        for (query, ids) in found.chunks(3).enumerate() {
            let copies = (0..).zip(&order).filter(|&(_, &kind)| kind == query % 7);
            assert_eq!(ids, Vec::from_iter(copies.map(|(row, _)| row).take(3)));
        }
    }
    Ok(())
}

/// Hopper has a kernel for these. The cases give it each number of products, whole and padded, and each size of group.
fn many_short_queries_are_exact(device: &Device) -> Result<()> {
    const DISTINCT: usize = 97;
    let card = device.properties().expect("a card");
    let count = 576 * card.multiprocessors as usize + 9;
    let (dims, metrics) =
        ([3, 32, 40, 64, 65, 96, 100, 128], [Metric::L2, Metric::InnerProduct, Metric::Cosine]);
    for ((dim, metric), k) in dims.into_iter().zip(metrics.into_iter().cycle()).zip([1, 1, 20, 3, 1, 9, 1, 2])
    {
        let (base, distinct) = (Rows::clustered([3_100, dim], 6, 1), Rows::gaussian([DISTINCT, dim], 2));
        let queries = distinct.select((0..count).map(|query| query % DISTINCT));
        let (found, launched) = device
            .ledger()
            .time_kernels(|| search(device, &base, &queries, k, &SearchParams::new().metric(metric)));
        assert_eq!(launched.iter().any(|kernel| kernel.name == "tiles_resident"), card.is_hopper());
        let mut found = Found::from(found?);
        assert!(
            (DISTINCT..count).all(|query| found.row(query) == found.row(query % DISTINCT)),
            "{dim} dimensions"
        );
        found.ids.truncate(DISTINCT * k);
        found.distances.truncate(DISTINCT * k);
        Reference::new(&base, &distinct, metric).assert_exact(found);
    }
    Ok(())
}

#[test]
fn each_segment_is_dealt_by_itself() {
    let dealt = |deal: Deal, slots| (0..slots).map(move |slot| deal.row(slot));
    let segments = [(0, 512), (512, 512), (1_024, 384)];
    let apart = segments
        .into_iter()
        .flat_map(|(first, rows)| dealt(Deal::of(rows), rows).map(move |row| first + row));
    assert!(dealt(Deal::in_segments(1_300, 4), 1_408).eq(apart));
}

#[test]
fn a_deal_packs_each_row_once_and_far_from_the_rest_of_its_group() {
    for rows in [1u32, 128, 129, 60_000, 1 << 16] {
        let slots = rows.next_multiple_of(128);
        let mut dealt = Vec::from_iter((0..slots).map(|slot| Deal::of(rows).row(slot)));
        for size in [4, 8, 32, 128] {
            for group in dealt.chunks(size) {
                let mut parts = Vec::from_iter(group.iter().map(|row| row / (slots / size as u32)));
                assert_eq!(parts[0], 0);
                parts.sort_unstable();
                assert!(parts.into_iter().eq(0..size as u32), "{group:?} of {rows} rows");
            }
        }
        dealt.sort_unstable();
        assert!(dealt.into_iter().eq(0..slots));
    }
}

/// Blocks share out a lone query's rows, so here one or two of them have all of its results.
fn one_querys_nearest_rows_may_all_lie_together(device: &Device) -> Result<()> {
    let count = sized(device, [2_000, 2_000, 100_000]);
    let base = Rows::from_fn([count, 1], |row, _| row as f32).on(device)?;
    for k in [1, 10, 128, 129] {
        for (at, ids) in [(0, Vec::from_iter(0..k)), (count, Vec::from_iter((count - k..count).rev()))] {
            let query = Rows::from_fn([1, 1], |_, _| at as f32);
            let found = search(device, &base, &query, k, &SearchParams::new())?.ids.to_vec()?;
            assert_eq!(found, Vec::from_iter(ids.into_iter().map(|id| id as i64)), "{k} near {at}");
        }
    }
    Ok(())
}

fn results_may_go_to_the_callers_memory(device: &Device) -> Result<()> {
    let (queries, params) = (Rows::gaussian([4, 9], 2), SearchParams::new());
    let mut reused = Neighbors::zeros(device, 4, 6)?;
    // The second search must overwrite the first one's results with padding.
    for base in [Rows::gaussian([100, 9], 1), Rows::gaussian([3, 9], 3)] {
        search_into(device, &base, &queries, &params, reused.as_mut()?)?;
        Reference::new(&base, &queries, Metric::L2).assert_exact(&reused);

        let (mut ids, mut distances) = (vec![0; 24], vec![0.0; 24]);
        search_into(
            device,
            &base,
            &queries,
            &params,
            NeighborsMut::from_slices(&mut ids, &mut distances, [4, 6])?,
        )?;
        assert_eq!(Found { ids, distances, k: 6 }, Found::from(&reused));
    }
    assert_error(
        search_into(device, &queries, &queries.select(0..3), &params, reused.as_mut()?),
        &["4 rows", "3 queries"],
    );
    Ok(())
}

/// The base is larger than the budget, so it is neither uploaded whole nor widened.
fn scratch_memory_stays_within_the_budget(device: &Device) -> Result<()> {
    let (rows, budget) = sized(device, [(2_200, 256 << 10), (4_000, 256 << 10), (100_000, 4 << 20)]);
    let device = &device.clone().with_scratch_budget(budget);
    let base = Rows::gaussian([rows, 128], 1).converted(ElementType::U8);
    let placed = base.on(device)?;
    for (input, count) in [(placed.vectors(), 140), (base.vectors(), 140), (base.vectors(), 1)] {
        let queries = Rows::gaussian([count, 128], 2).converted(ElementType::U8);
        let mut found = Neighbors::zeros(device, count, 3)?;
        let before = device.ledger().used();
        device.ledger().take_peak();
        search_into(device, input, &queries, &SearchParams::new(), found.as_mut()?)?;
        let scratch = device.ledger().take_peak() - before;
        assert!(scratch <= budget, "{count} queries took {scratch} bytes of {budget}");
        Reference::new(&base, &queries, Metric::L2).assert_exact(found);
    }
    Ok(())
}

fn too_many_rows_are_a_quick_error(device: &Device) -> Result<()> {
    // The pages are never touched.
    let bytes = vec![0u8; MAX_ROWS + 1];
    let base = MatrixView::from_slice(&bytes, [bytes.len(), 1])?;
    let outcome = search(device, base, base.slice_rows(0..1)?, 1, &SearchParams::new());
    assert_error(outcome, &["rows", "4294967295", "4294967294"]);
    Ok(())
}

fn the_base_may_hold_over_four_billion_elements(device: &Device) -> Result<()> {
    let base = HugeRows::on(device)?;
    for queries in [2, 140] {
        let rows = HugeRows::landmarks(queries);
        HugeRows::assert_found(
            &rows,
            search(device, &base.matrix, &HugeRows::select(&rows), 3, &SearchParams::new())?,
        );
    }
    Ok(())
}
