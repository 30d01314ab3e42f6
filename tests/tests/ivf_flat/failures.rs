//! A failed call leaves the index as it was.

use warpnear_ivf::{IdStorage, Ids, IndexParams, SearchParams};
use warpnear_simulator::Simulator;
use warpnear_tests::{
    Device, ElementType, Error, Metric, Reference, Result, Rows, assert_error, fail_each_allocation,
    on_every_device, sized,
};

use crate::{every_list, state, untrained};

on_every_device!(bad_input_changes_nothing, an_append_that_runs_out_of_memory_changes_nothing);

fn bad_input_changes_nothing(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([5, 12], 1).converted(ElementType::U8);
    let mut index = untrained(device, [3, 12], &IndexParams::new().element_type(ElementType::U8))?;
    index.add(&rows)?;
    let (before, longer) = (state(&index)?, Rows::gaussian([5, 13], 1).converted(ElementType::U8));
    assert!(matches!(assert_error(index.add(&longer), &["12", "13"]), Error::DimensionMismatch { .. }));
    assert_error(index.add(&Rows::gaussian([5, 12], 1)), &["u8", "f32"]);
    assert_error(index.add_with_ids(&rows, &[1, 2, 3, 4]), &["4 ids", "5 rows"]);
    assert_error(index.add_to_lists(&rows, &[0, 1, 2, 0, 3], Ids::NEXT), &["row 4", "3 lists"]);
    assert_error(index.search(&rows, 1, &SearchParams::new().probes(0)), &["probes", "0"]);
    assert_error(
        index.search_and_refine(&rows.select(0..2), &rows, 5, &every_list()),
        &["candidate", "2 rows"],
    );
    assert_error(index.read_list(3), &["3", "2"]);
    assert_error(index.reconstruct(&[77]), &["77"]);
    assert!(state(&index)? == before);
    Ok(())
}

fn an_append_that_runs_out_of_memory_changes_nothing(device: &Device) -> Result<()> {
    // The second append is far larger than the first, so the lists must grow; the budget splits it in three.
    let count = sized(device, [600, 3_000, 100_000]);
    let (rows, queries) = (Rows::gaussian([count, 4], 1).spoiled([count - 9]), Rows::gaussian([1, 4], 2));
    let (first, second, reference) =
        (rows.select(0..20), rows.select(20..count), Reference::new(&rows, &queries, Metric::L2));
    for (storage, budget) in [(IdStorage::Device64, count * 16), (IdStorage::Host, 1 << 30)] {
        let (device, params) =
            (&device.clone().with_scratch_budget(budget), IndexParams::new().id_storage(storage));
        let (mut index, mut untroubled) =
            (untrained(device, [3, 4], &params)?, untrained(device, [3, 4], &params)?);
        untroubled.add(&rows)?;
        index.add(&first)?;
        let (before, mut failures) = (state(&index)?, 0);
        let report = fail_each_allocation(
            device,
            &mut index,
            |index| index.add(&second),
            |index| {
                failures += 1;
                assert!(state(index)? == before);
                reference.assert_exact_among(index.search(&queries, 25, &every_list())?, |_| 0..20);
                Ok(())
            },
        )?;
        assert!(failures > 0 && report.skipped == [count - 29]);
        assert!(state(&index)? == state(&untroubled)?);
        reference.assert_exact(index.search(&queries, 25, &every_list())?);
    }
    Ok(())
}

#[test]
fn a_card_that_fills_up_keeps_what_it_had() -> Result<()> {
    let device = Simulator::ampere().memory_limit(4 << 20).device();
    let rows = Rows::gaussian([100, 1_024], 1);
    let mut index = untrained(&device, [1, 1_024], &IndexParams::new())?;
    index.add(&rows)?;
    let before = state(&index)?;
    let error = assert_error(index.add(&rows.select((0..100).cycle().take(1_100))), &["out of memory"]);
    assert!(matches!(error, Error::OutOfMemory { .. }) && state(&index)? == before);
    assert_eq!(index.add(&rows.select(0..1))?.added, 1);
    Ok(())
}
