//! Appending rows.

use warpnear_ivf::{IdStorage, Ids, Index, IndexParams};
use warpnear_tests::{
    Device, ELEMENT_TYPES, ElementType, Found, HugeRows, Layout, MatrixView, Metric, Reference, Result, Rows,
    devices, fail_each_allocation, on_devices, on_every_device, on_large_devices, on_real_devices, sized,
};

use crate::{centroids, contents, every_list, ranked_lists, state, untrained, usual_rows};

on_every_device!(
    each_row_goes_unchanged_to_its_nearest_list,
    many_small_appends_equal_one,
    where_the_rows_live_and_the_budget_change_nothing,
    rows_that_are_not_finite_are_skipped_and_reported,
    an_f32_index_takes_rows_of_every_type,
    rows_are_stored_in_their_own_type,
    the_caller_may_choose_the_lists,
    an_index_moves_between_devices,
);
on_devices!(a_bulk_append_keeps_only_the_pages_that_it_fills: simulator_hopper, cuda);
on_devices!(bulk_appends_take_memory_in_few_pieces: simulator_hopper, cuda);
on_real_devices!(there_may_be_very_many_lists);
on_large_devices!(an_index_may_hold_over_four_billion_elements);

/// Asserts that every finite row is stored once, in order, in a list that is nearest but for near ties.
#[track_caller]
fn assert_holds(index: &Index, rows: &Rows) -> Result<()> {
    let metric = if index.metric() == Metric::Cosine { Metric::Cosine } else { Metric::L2 };
    let (centroids, mut all) = (centroids(index)?, Vec::new());
    for (list, (contents, length)) in contents(index)?.into_iter().zip(index.list_lengths()).enumerate() {
        assert!(contents.ids.is_sorted() && contents.ids.len() == length);
        for &id in &contents.ids {
            let ranked = ranked_lists(&centroids, rows.row(id as usize), metric);
            let (least, own) = (ranked[0].1, ranked.iter().find(|entry| entry.0 == list).unwrap().1);
            let tolerance = if metric == Metric::Cosine { 2e-4 } else { 2e-4 * least };
            assert!(own <= least + tolerance, "row {id} is {own} from its list, but {least} from another");
        }
        all.extend(contents.ids);
    }
    all.sort_unstable();
    assert!(all.iter().map(|&id| id as usize).eq((0..rows.rows()).filter(|&row| rows.is_finite(row))));
    assert_eq!(index.len(), all.len());
    let sample = Vec::from_iter(all.iter().copied().step_by(all.len().div_ceil(1_000)));
    assert!(
        index.reconstruct(&sample)?.to_vec()? == rows.select(sample.iter().map(|&id| id as usize)).values()
    );
    Ok(())
}

fn each_row_goes_unchanged_to_its_nearest_list(device: &Device) -> Result<()> {
    for ((element, &metric), dim) in ELEMENT_TYPES.into_iter().zip(Metric::NUMERIC).zip([67, 32, 5, 16, 131])
    {
        let rows = Rows::gaussian([usual_rows(device), dim], 1).converted(element);
        let params = IndexParams::new().metric(metric).element_type(element);
        let mut index = Index::from_centroids(device, &rows.select(0..sized(device, [5, 20, 50])), &params)?;
        let report = index.add(&rows.on(device)?)?;
        assert_eq!((report.added, report.skipped), (rows.rows(), vec![]));
        assert_holds(&index, &rows)?;
    }
    Ok(())
}

fn many_small_appends_equal_one(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [900, 5_000, 50_000]), 6], 1);
    let (mut whole, mut pieces) =
        (untrained(device, [3, 6], &IndexParams::new())?, untrained(device, [3, 6], &IndexParams::new())?);
    whole.add(&rows)?;
    let (placed, queries) = (rows.on(device)?, Rows::gaussian([2, 6], 2));
    for (turn, size) in [1, 0, 2, 31, 64, 1, 129, 7, 300].into_iter().cycle().enumerate() {
        let (start, end) = (pieces.len(), rows.rows().min(pieces.len() + size));
        assert_eq!(pieces.add(placed.vectors().slice_rows(start..end)?)?.added, end - start);
        // A search between appends must not leave anything stale behind.
        if turn % 5 == 0 {
            let found = pieces.search(&queries, 3, &every_list())?;
            Reference::new(&rows, &queries, Metric::L2).assert_exact_among(found, |_| 0..end);
        }
        if end == rows.rows() {
            break;
        }
    }
    assert!(state(&pieces)? == state(&whole)?);
    let queries = Rows::gaussian([140, 6], 3);
    assert_eq!(
        Found::from(pieces.search(&queries, 3, &every_list())?),
        whole.search(&queries, 3, &every_list())?.into()
    );
    Ok(())
}

fn where_the_rows_live_and_the_budget_change_nothing(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [150, 1_000, 5_000]), 16], 1)
        .converted(ElementType::F16)
        .spoiled([140]);
    let after_adding = |budget, place, layout| {
        let params = IndexParams::new().element_type(ElementType::F16);
        let mut index = untrained(&device.clone().with_scratch_budget(budget), [4, 16], &params)?;
        assert_eq!(index.add(&rows.laid_out(place, layout)?)?.skipped, [140]);
        state(&index)
    };
    let (wanted, host) = (after_adding(1 << 30, device, Layout::CONTIGUOUS)?, Device::cpu());
    for (layout, budget) in Layout::GAPPED.into_iter().zip([1 << 30, 1 << 30, 1_000, 1 << 30]) {
        assert!(
            after_adding(budget, device, layout)? == wanted && after_adding(budget, &host, layout)? == wanted
        );
    }
    Ok(())
}

fn rows_that_are_not_finite_are_skipped_and_reported(device: &Device) -> Result<()> {
    let count = usual_rows(device);
    let spoiled = Vec::from_iter([0, 31, 32].into_iter().chain(100..260).chain([count - 1]));
    for metric in [Metric::L2, Metric::Cosine] {
        let rows = Rows::gaussian([count, 9], 1).spoiled(spoiled.iter().copied());
        let mut index = untrained(device, [4, 9], &IndexParams::new().metric(metric))?;
        let report = index.add(&rows.on(device)?)?;
        assert_eq!((report.added, &report.skipped), (count - spoiled.len(), &spoiled));

        // Skipped rows use up their numbers.
        let (none, more) = (rows.select(100..105), Rows::gaussian([3, 9], 2));
        assert_eq!(index.add(&none)?.skipped, [0, 1, 2, 3, 4]);
        index.add(&more)?;
        assert_holds(&index, &rows.followed_by(&none).followed_by(&more))?;
    }
    Ok(())
}

/// A card takes most of them before it knows how many rows are finite, and whether the rest succeeds.
fn a_bulk_append_keeps_only_the_pages_that_it_fills(device: &Device) -> Result<()> {
    let count = 1_600 * device.properties().expect("a card").multiprocessors as usize;
    let rows = Rows::gaussian([count, 14], 1);
    let (whole, spoiled) = (rows.on(device)?, rows.select(0..count).spoiled(count / 2..count));
    let fresh = || untrained(device, [2, 14], &IndexParams::new());
    let (mut index, mut half) = (fresh()?, fresh()?);
    let empty = index.memory_bytes();
    let is_empty = |index: &Index| {
        assert_eq!((index.len(), index.memory_bytes()), (0, empty));
        Ok(())
    };
    fail_each_allocation(device, &mut index, |index| index.add(&whole), is_empty)?;
    half.add(&spoiled.on(device)?)?;
    for (index, rows) in [(index, rows), (half, spoiled)] {
        assert_holds(&index, &rows)?;
        let most = 64 * (index.len() + 2 * 128);
        assert!(index.memory_bytes() - empty <= most + most / 100, "{} bytes", index.memory_bytes());
    }
    Ok(())
}

/// The driver may waste megabytes beside each piece, and hundreds of them keep a billion rows from fitting a card.
fn bulk_appends_take_memory_in_few_pieces(device: &Device) -> Result<()> {
    let count = 1_030 * device.properties().expect("a card").multiprocessors as usize;
    let (rows, lists) = (Rows::gaussian([count, 2], 1).on(device)?, vec![1; count]);
    for chooses_lists in [false, true] {
        let mut index = untrained(device, [2, 2], &IndexParams::new())?;
        for _ in 0..20 {
            let before = index.memory_bytes();
            match chooses_lists {
                true => index.add_to_lists(&rows, &lists, Ids::NEXT)?,
                false => index.add(&rows)?,
            };
            // The table of pages grows by itself.
            let taken = index.memory_bytes().saturating_sub(before);
            assert!(taken < before / 500 || taken > before / 14, "{taken} bytes after {before}");
        }
    }
    Ok(())
}

fn an_f32_index_takes_rows_of_every_type(device: &Device) -> Result<()> {
    let (mut index, mut all) = (untrained(device, [3, 7], &IndexParams::new())?, Rows::gaussian([0, 7], 0));
    for element in ELEMENT_TYPES {
        let rows = Rows::gaussian([40, 7], all.rows() as u64).converted(element);
        index.add(&rows.on(device)?)?;
        all = all.followed_by(&rows.converted(ElementType::F32));
    }
    assert_holds(&index, &all)
}

fn rows_are_stored_in_their_own_type(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [1_500, 5_000, 200_000]), 256], 1).converted(ElementType::U8);
    let mut index = Index::train(device, &rows.select(0..1), &IndexParams::new())?;
    index.add_to_lists(&rows, &vec![0; rows.rows()], Ids::NEXT)?;
    assert_eq!((index.element_type(), index.code_bytes()), (Some(ElementType::U8), 256));
    assert!(
        (rows.values().len()..rows.values().len() * 3).contains(&index.memory_bytes()),
        "{}",
        index.memory_bytes()
    );
    Ok(())
}

fn the_caller_may_choose_the_lists(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([6, 3], 1).spoiled([4]);
    let mut index = untrained(device, [3, 3], &IndexParams::new())?;
    assert_eq!(index.add_to_lists(&rows, &[2, 0, 2, u32::MAX, 1, 2], Ids::NEXT)?.skipped, [3, 4]);
    assert_eq!(
        Vec::from_iter(contents(&index)?.into_iter().map(|list| list.ids)),
        [vec![1], vec![], vec![0, 2, 5]]
    );

    let last = index.read_list(2)?;
    index.add_encoded(MatrixView::from_slice(&last.codes, [3, 12])?, &[1; 3], &last.ids)?;
    assert_eq!(index.read_list(1)?, last);
    Ok(())
}

fn an_index_moves_between_devices(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([300, 11], 1).spoiled([7]), Rows::gaussian([3, 11], 2));
    let other = if device.is_cpu() { devices::simulator().unwrap() } else { Device::cpu() };
    for storage in [IdStorage::Device64, IdStorage::Device32, IdStorage::Host] {
        let mut index = untrained(device, [5, 11], &IndexParams::new().id_storage(storage))?;
        index.add(&rows)?;
        let away = index.to_device(&other)?;
        for copy in [away.to_device(device)?, away] {
            assert!(state(&copy)? == state(&index)?);
            Reference::new(&rows, &queries, Metric::L2).assert_exact(copy.search(
                &queries,
                5,
                &every_list(),
            )?);
        }
    }
    Ok(())
}

fn there_may_be_very_many_lists(device: &Device) -> Result<()> {
    let (rows, mut index) =
        (Rows::gaussian([300, 4], 1), untrained(device, [70_000, 4], &IndexParams::new())?);
    index.add(&rows)?;
    for count in crate::BATCHES {
        let queries = rows.select(0..count);
        let found = index.search(&queries, 1, &warpnear_ivf::SearchParams::new().probes(2))?;
        assert_eq!(found.ids.to_vec()?, Vec::from_iter(0..count as i64));
    }
    let queries = rows.select(0..2);
    Reference::new(&rows, &queries, Metric::L2).assert_exact(index.search(&queries, 10, &every_list())?);
    Ok(())
}

fn an_index_may_hold_over_four_billion_elements(device: &Device) -> Result<()> {
    let params = IndexParams::new().lists(16).iterations(1);
    let index = Index::build(device, &HugeRows::on(device)?.matrix, &params)?;
    for rows in crate::BATCHES.map(HugeRows::landmarks) {
        HugeRows::assert_found(&rows, index.search(&HugeRows::select(&rows), 3, &every_list())?);
    }
    Ok(())
}
