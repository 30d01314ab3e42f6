//! The flat index is exact, with its rows packed or not.

use warpnear::flat::{Index, IndexParams, SearchParams};
use warpnear::{ElementType, Filter, exact};
use warpnear_tests::{
    Device, ELEMENT_TYPES, Found, Metric, Reference, Result, Rows, assert_error, assert_range, on_devices,
    on_every_device, on_real_devices, sized,
};

on_every_device!(it_is_exact_through_changes);
on_real_devices!(it_starts_empty_and_refuses_bad_input, it_is_exact_where_later_rows_are_far_from_the_first);
on_devices!(first_tiles_are_scored_together_wherever_they_end: cpu);
on_devices!(a_second_search_packs_only_the_queries: simulator, cuda);
on_devices!(long_indexes_are_packed_in_segments: cuda);

fn it_is_exact_through_changes(device: &Device) -> Result<()> {
    let (count, dim) = sized(device, [(300, 33), (2_300, 40), (20_000, 40)]);
    let elements = ELEMENT_TYPES.into_iter().cycle();
    for (&metric, element) in
        sized(device, [&[Metric::L2, Metric::Cosine], Metric::NUMERIC, Metric::NUMERIC]).iter().zip(elements)
    {
        let rows = Rows::clustered([count, dim], 9, 1).converted(element);
        let (queries, ids) = (
            Rows::clustered([70, dim], 9, 2).converted(element),
            Vec::from_iter((0..count as i64).map(|row| -2 - row)),
        );
        let (mut index, mut held) =
            (Index::train(device, &rows, &IndexParams::new().metric(metric))?, Vec::new());
        let reference = Reference::new(&rows, &queries, metric).ids(&ids);
        // Rows are added, hidden and compacted.
        for (added, removed) in
            [(0..count * 3 / 4, 0), (count * 3 / 4..count, 0), (0..0, count / 20), (0..0, count / 3)]
        {
            index.add_with_ids(&rows.select(added.clone()), &ids[added.clone()])?;
            held.extend(added);
            assert_eq!(
                index.remove(&Vec::from_iter(held.drain(9..9 + removed).map(|row| ids[row])))?,
                removed
            );
            reference.assert_exact_among(index.search(&queries, 6, &SearchParams::new())?, |_| held.clone());
        }
        index.remove(&[ids[held.remove(0)]])?;
        index = Index::from_bytes(device, &index.to_bytes()?)?;
        assert_eq!(index.ids()?, Vec::from_iter(held.iter().map(|&row| ids[row])));
        for step in [2, 30] {
            let params =
                SearchParams::new().filter(&Filter::allow(held.iter().step_by(step).map(|&row| ids[row]))?);
            reference.assert_exact_among(index.search(&queries, 6, &params)?, |_| {
                held.iter().copied().step_by(step)
            });
        }
        let radius = reference.nearest(20).row(0).1[19];
        let named = Vec::from_iter(held.iter().map(|&row| (ids[row], rows.row(row))));
        assert_range(
            &index.range_search(&queries, radius, &SearchParams::new())?,
            &named,
            &queries,
            metric,
            radius,
        );
    }
    Ok(())
}

fn it_starts_empty_and_refuses_bad_input(device: &Device) -> Result<()> {
    let (rows, all) = (Rows::gaussian([4, 3], 1).spoiled([2]), SearchParams::new());
    assert_error(Index::new(device, 0, &IndexParams::new()), &["dimension"]);
    let mut index = Index::from_bytes(device, &Index::new(device, 3, &IndexParams::new())?.to_bytes()?)?;
    assert_eq!(index.search(&rows, 2, &all)?.ids.to_vec()?, [-1; 8]);
    assert!(
        index.range_search(&rows, 9.0, &all)?.ids.is_empty()
            && !index.contains(0)?
            && index.remove(&[0])? == 0
    );
    assert_error(index.add(&Rows::gaussian([1, 2], 1)), &["3", "2"]);
    assert_error(index.add_with_ids(&rows, &[5, -1, 6, 7]), &["row 1", "-1"]);
    assert_eq!((index.add(&rows)?.skipped, index.ids()?, index.next_id()), (vec![2], vec![0, 1, 3], 4));
    index.add(&rows.select([0]))?;
    assert_eq!(index.search(&rows.select([0]), 2, &all)?.ids.to_vec()?, [0, 4]);
    let mut bytes = Index::new(device, 3, &IndexParams::new().element_type(ElementType::U8))?;
    assert_error(bytes.add(&rows), &["u8", "f32"]);
    Ok(())
}

fn it_is_exact_where_later_rows_are_far_from_the_first(device: &Device) -> Result<()> {
    let (near, queries) =
        (Rows::gaussian([2_100, 48], 1), Rows::gaussian([80, 48], 3).map(|value| value + 1e4));
    let far = Rows::gaussian([900, 48], 2).map(|value| value + 1e4);
    let mut index = Index::build(device, &near, &IndexParams::new())?;
    Reference::new(&near, &queries, Metric::L2).assert_exact(index.search(
        &queries,
        5,
        &SearchParams::new(),
    )?);
    let packed_bytes = index.memory_bytes();
    assert!(
        packed_bytes > Index::build(device, &near, &IndexParams::new())?.memory_bytes()
            || !cfg!(target_arch = "x86_64")
    );
    index.add(&far)?;
    Reference::new(&near.followed_by(&far), &queries, Metric::L2).assert_exact(index.search(
        &queries,
        5,
        &SearchParams::new(),
    )?);
    Ok(())
}

/// Until a query has a bound, the CPU gathers the scores of up to eight tiles of 512 rows.
fn first_tiles_are_scored_together_wherever_they_end(device: &Device) -> Result<()> {
    for (count, asked, k) in
        [(513, 1, 40), (1_300, 5, 250), (1_300, 130, 40), (4_700, 1, 3), (4_700, 130, 10)]
    {
        let (rows, queries) = (Rows::gaussian([count, 40], 1), Rows::gaussian([asked, 40], 2));
        for metric in [Metric::L2, Metric::InnerProduct, Metric::Cosine] {
            let index = Index::build(device, &rows, &IndexParams::new().metric(metric))?;
            Reference::new(&rows, &queries, metric).assert_exact(index.search(
                &queries,
                k,
                &SearchParams::new(),
            )?);
        }
    }
    Ok(())
}

fn a_second_search_packs_only_the_queries(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([300, 16], 1), Rows::gaussian([70, 16], 2));
    let mut index = Index::build(device, &rows, &IndexParams::new())?;
    let packings = |index: &Index| {
        let (found, kernels) =
            device.ledger().time_kernels(|| index.search(&queries, 3, &SearchParams::new()));
        found.map(|_| {
            kernels
                .iter()
                .filter(|kernel| kernel.name == "pack_rows")
                .map(|kernel| kernel.launches)
                .sum::<usize>()
        })
    };
    assert_eq!([packings(&index)?, packings(&index)?], [2, 1]);
    index.remove(&[5])?;
    assert_eq!([packings(&index)?, packings(&index)?], [2, 1]);
    Ok(())
}

fn long_indexes_are_packed_in_segments(device: &Device) -> Result<()> {
    let (part, queries) =
        (Rows::gaussian([70_001, 1_024], 1).converted(ElementType::I8), Rows::gaussian([300, 1_024], 2));
    let rows = (1..4)
        .fold(part.select(0..0), |rows, turn| rows.followed_by(&part.select((turn..70_001).chain(0..turn))));
    let (mut index, denied) =
        (Index::build(device, &rows.select(0..150_000), &IndexParams::new())?, [3, 140_000, 209_000]);
    index.search(&queries, 4, &SearchParams::new())?;
    index.add(&rows.select(150_000..rows.rows()))?;
    index.remove(&denied)?;
    let (exactly, queries) = (
        exact::SearchParams::new().filter(&Filter::deny(denied)?),
        rows.select((0..297).chain(denied.map(|id| id as usize))),
    );
    for k in [1, 10, 300] {
        let expected = Found::from(exact::search(device, &rows, &queries, k, &exactly)?);
        assert!(Found::from(index.search(&queries, k, &SearchParams::new())?) == expected);
    }
    assert_eq!(
        index.range_search(&queries, 1.0, &SearchParams::new())?,
        exact::range_search(device, &rows, &queries, 1.0, &exactly)?
    );
    Ok(())
}
