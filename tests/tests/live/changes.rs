//! Removing, replacing and merging the rows of an IVF index.

use super::*;

fn a_removal_takes_every_row_that_has_the_id(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([8, 3], 1);
    let mut index = trained(device, &rows, &params(2, KINDS[0]))?;
    assert_eq!(index.remove(&[4])?, 0);
    index.add_with_ids(&rows, &[5, i64::MIN, 5, 9, i64::MAX, 5, 9, 0])?;
    assert_eq!((index.remove(&[0; 0])?, index.remove(&[5, 5, -1, 77, i64::MIN])?), (0, 4));
    assert_eq!(sorted_ids(&index)?, [0, 9, 9, i64::MAX]);

    let report = index.upsert(&rows.select(0..5).spoiled([0, 4]), &[0, 9, 3, 3, 3])?;
    assert_eq!((report.added, report.replaced, report.skipped), (3, 3, vec![0, 4]));
    assert_eq!(sorted_ids(&index)?, [0, 3, 9, i64::MAX]);
    assert_eq!(index.reconstruct(&[0, 9, 3])?.to_vec()?, rows.select([7, 1, 3]).values());

    assert_eq!(index.remove(&sorted_ids(&index)?)?, 4);
    assert_eq!(index.search(&rows.select([0]), 1, &every_list())?.ids.to_vec()?, [-1]);
    index.add_with_ids(&rows.select([0]), &[13])?;
    assert_eq!(sorted_ids(&index)?, [13]);
    Ok(())
}

fn changes_that_cannot_be_made_are_refused(device: &Device) -> Result<()> {
    let (rows, narrow) = (Rows::gaussian([40, 4], 1), params(2, (Codec::Sq8, IdStorage::Device32)));
    let (cpu, mut index) = (Device::cpu(), built(device, &rows, &narrow)?);
    let before = state(&index)?;
    assert_error(index.upsert(&rows.select(0..2), &[1]), &["1 ids", "2 rows"]);
    assert_error(index.upsert(&rows.select(0..2), &[1, 1 << 32]), &["4294967296", "32-bit"]);
    assert_error(index.upsert(&Rows::gaussian([1, 5], 1), &[1]), &["5", "4"]);
    for (other, phrase) in [
        (narrow.clone().lists(3), "number of lists (2 and 3)"),
        (narrow.clone().metric(Metric::L1), "metric (l2 and l1)"),
        (narrow.clone().codec(Codec::Sq4), "codec (sq8 and sq4)"),
        (narrow.clone().residual(false), "residuals"),
        (narrow.clone().id_storage(IdStorage::None), "keeping ids"),
        (narrow.clone().seed(1).iterations(1), "centroids"),
    ] {
        assert_error(index.merge(&built(&cpu, &rows, &other)?), &[phrase]);
    }
    let quantizer = trained(&cpu, &rows.select(0..9), &narrow)?.quantizer()?.expect("sq8 is a codec");
    assert_error(
        Index::from_trained(&cpu, index.centroids(), &quantizer, &narrow)?.merge(&index),
        &["training"],
    );

    // The id that does not fit comes in a late piece.
    let mut wide =
        trained(&cpu.with_scratch_budget(1 << 10), &rows, &narrow.clone().id_storage(IdStorage::Host))?;
    wide.add_with_ids(&rows, &Vec::from_iter(100..140))?;
    wide.add_to_lists(&rows.select([0]), &[1], &[-7])?;
    assert_error(index.merge(&wide), &["-7", "32-bit"]);
    assert!(state(&index)? == before);

    let mut nameless = built(device, &rows, &narrow.id_storage(IdStorage::None))?;
    assert_error(nameless.remove(&[0]), &["no ids"]);
    assert_error(nameless.upsert(&rows.select([0]), &[0]), &["no ids"]);
    nameless.merge(&nameless.to_device(device)?)?;
    assert_eq!(nameless.len(), 80);
    Ok(())
}

fn a_merge_gives_the_index_of_one_append(device: &Device) -> Result<()> {
    let count = sized(device, [200, 2_000, 50_000]);
    let (rows, ids) = (Rows::clustered([count, 6], 4, 1), row_numbers(count));
    for kind in KINDS {
        let mut index = trained(device, &rows, &params(3, kind))?;
        let (mut other, mut whole) = (index.to_device(device)?, index.to_device(device)?);
        whole.add(&rows)?;
        index.add(&rows.select(0..70))?;
        other.add_with_ids(&rows.select(70..count), &ids[70..])?;
        index.merge(&other)?;
        assert!(state(&index)? == state(&whole)?, "{kind:?}");
    }
    Ok(())
}

type Change<'a> = &'a dyn Fn(&mut Index) -> Result<()>;

fn a_change_that_runs_out_of_memory_changes_nothing(device: &Device) -> Result<()> {
    let (rows, ids) = (Rows::gaussian([300, 5], 1), row_numbers(300));
    for kind in [KINDS[0], KINDS[1], KINDS[3]].into_iter().take(sized(device, [2, 3, 3])) {
        let mut index =
            built(&device.clone().with_scratch_budget(12 << 10), &rows.select(0..40), &params(2, kind))?;
        let (mut untroubled, mut other) = (index.to_device(index.device())?, index.to_device(device)?);
        other.remove(&ids[..20])?;
        let changes: [Change<'_>; 3] = [
            &|index| index.upsert(&rows.select(30..300), &ids[30..]).map(drop),
            &|index| index.remove(&ids[20..290]).map(drop),
            &|index| index.merge(&other),
        ];
        for change in changes {
            let (before, mut failures) = (state(&index)?, 0);
            fail_each_allocation(device, &mut index, change, |index| {
                failures += 1;
                state(index).map(|now| assert!(now == before))
            })?;
            change(&mut untroubled)?;
            assert!(state(&index)? == state(&untroubled)? && (failures > 0 || device.is_cpu()));
        }
    }
    Ok(())
}

fn replaced_and_removed_rows_leave_no_memory_behind(device: &Device) -> Result<()> {
    let (count, lists) = sized(device, [(1_500, 2), (20_000, 8), (400_000, 64)]);
    let (rows, ids) = (Rows::gaussian([count, 4], 1), row_numbers(count));
    let empty = trained(device, &rows, &params(lists, KINDS[0]))?;
    let assert_lean = |index: &Index, rows: &Rows, ids: &[i64]| {
        let mut fresh = empty.to_device(device)?;
        fresh.add(rows)?;
        let (held, needed) = (index.memory_bytes(), fresh.memory_bytes());
        assert!(held as f64 <= 1.2 * needed as f64, "{held} bytes, where a fresh index has {needed}");
        assert!(reconstructed(index, ids)?.values() == rows.values() && index.len() == ids.len());
        Ok(())
    };
    let (mut index, mut latest) = (empty.to_device(device)?, rows.select(0..count));
    index.add(&rows)?;
    for (round, pieces) in (2..).zip([1, 3, 1, 20, 2, 7, 50, 1, 4, 10]).take(sized(device, [2, 10, 10])) {
        // The rows drift, so that other lists need the pages.
        latest = Rows::gaussian([count, 4], round).map(|value| value + (round % 3) as f32 - 1.0);
        for (ids, values) in ids.chunks(count / pieces).zip(latest.values().chunks(count / pieces * 4)) {
            index.upsert(&Rows::from_values(values.to_vec(), 4), ids)?;
        }
        assert_lean(&index, &latest, &ids)?;
    }
    index.remove(&ids[count / 5..])?;
    assert_lean(&index, &latest.select(0..count / 5), &ids[..count / 5])?;
    index.remove(&ids)?;
    assert_eq!(index.memory_bytes(), empty.memory_bytes());
    Ok(())
}

on_devices!(a_removal_takes_every_row_that_has_the_id: cpu, simulator, cuda);
on_devices!(changes_that_cannot_be_made_are_refused: cpu, simulator, cuda);
on_devices!(a_merge_gives_the_index_of_one_append: cpu, simulator, cuda);
on_devices!(a_change_that_runs_out_of_memory_changes_nothing: cpu, simulator, cuda);
on_devices!(replaced_and_removed_rows_leave_no_memory_behind: cpu, simulator_hopper, cuda);
