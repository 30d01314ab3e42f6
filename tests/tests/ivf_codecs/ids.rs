//! The four id storages.

use warpnear_ivf::IdStorage;
use warpnear_tests::{Matrix, assert_error, on_devices};

use super::*;

fn given_ids_come_back_from_every_storage(device: &Device) -> Result<()> {
    let (rows, queries) =
        (rows_for(Codec::Sq8, row_count(device), 1).spoiled([7]), rows_for(Codec::Sq8, 12, 2));
    let by_number = assert_searches_decoded_rows(&built(device, &rows, &params(Codec::Sq8))?, &queries, 10)?;
    for (storage, first, step) in [
        (IdStorage::Device64, i64::MIN, 1 << 40),
        (IdStorage::Device32, u32::MAX.into(), -3),
        (IdStorage::Host, i64::MAX, -1 << 40),
    ] {
        let ids = Vec::from_iter((0..rows.rows() as i64).map(|row| first + row * step));
        // The ids are one column of two, on the device.
        let pairs = Matrix::from_vec(device, ids.iter().flat_map(|&id| [-1, id]).collect(), [ids.len(), 2])?;
        let mut index = trained(device, &rows, &params(Codec::Sq8).id_storage(storage))?;
        assert_eq!(index.add_with_ids(&rows, pairs.view().slice_columns(1..2)?)?.skipped, [7]);
        let found = assert_searches_decoded_rows(&index, &queries, 10)?;
        assert_eq!(
            found.ids,
            Vec::from_iter(by_number.ids.iter().map(|&row| ids[row as usize])),
            "{storage:?}"
        );
        if first > 0 {
            assert_error(
                index.add(&queries.select([0])),
                &[if first == i64::MAX { "give the rows ids" } else { "32-bit" }],
            );
            continue;
        }
        index.add(&queries.select([0]))?;
        assert_eq!(index.search(&queries.select([0]), 1, &every_list())?.ids.to_vec()?, [rows.rows() as i64]);
    }
    Ok(())
}

fn without_ids_a_result_is_a_place(device: &Device) -> Result<()> {
    let (rows, queries) = (rows_for(Codec::Sq8, row_count(device), 1), rows_for(Codec::Sq8, 12, 2));
    let numbered = built(device, &rows, &params(Codec::Sq8))?;
    let mut bare = built(device, &rows, &params(Codec::Sq8).id_storage(IdStorage::None))?;
    let (lists, places) = (contents(&numbered)?, assert_searches_decoded_rows(&bare, &queries, 10)?.ids);
    let ids =
        Vec::from_iter(places.iter().map(|place| lists[(place >> 32) as usize].ids[*place as u32 as usize]));
    assert_eq!(ids, numbered.search(&queries, 10, &every_list())?.ids.to_vec()?);
    assert!(bare.memory_bytes() < numbered.memory_bytes());
    assert_error(bare.add_with_ids(&queries, &row_numbers(12)), &["no ids"]);
    assert_error(bare.search_and_refine(&rows, &queries, 1, &every_list()), &["no ids"]);
    assert_error(bare.reconstruct(&[1 << 31]), &["2147483648"]);
    assert_error(bare.reconstruct(&[-1]), &["-1"]);
    Ok(())
}

fn an_id_that_does_not_fit_is_refused_before_anything_is_written(device: &Device) -> Result<()> {
    let rows = rows_for(Codec::Sq8, 30, 1);
    let mut index = built(device, &rows, &params(Codec::Sq8).id_storage(IdStorage::Device32))?;
    let (before, more) = (contents(&index)?, rows.select(0..3));
    assert_error(index.add_with_ids(&more, &[1, 2, 1 << 32]), &["row 2", "4294967296", "32-bit"]);
    assert_error(index.add_with_ids(&more, &[1, -2, 3]), &["row 1", "-2", "32-bit"]);
    assert_error(index.add_with_ids(&more, &[1, 2]), &["2 ids", "3 rows"]);
    index.add_with_ids(&rows.select(0..1), &[(1 << 32) - 3])?;
    index.remove(&[(1 << 32) - 3])?;
    assert_error(index.add(&more), &["4294967296", "32-bit"]);
    assert_eq!(contents(&index)?, before);
    Ok(())
}

fn ids_on_the_device_are_checked_be_they_few_or_many(device: &Device) -> Result<()> {
    for count in [40, 2100] {
        let rows = rows_for(Codec::Sq8, count, 1);
        let mut index = trained(device, &rows, &params(Codec::Sq8).id_storage(IdStorage::Device32))?;
        let mut add = |changes: &[(usize, i64)]| {
            let mut pairs = Vec::from_iter((0..count as i64).flat_map(|id| [-1, id]));
            changes.iter().for_each(|&(row, id)| pairs[2 * row + 1] = id);
            let pairs = Matrix::from_vec(device, pairs, [count, 2])?;
            index.add_with_ids(&rows, pairs.view().slice_columns(1..2)?)
        };
        assert_error(add(&[(33, 1 << 32), (count - 1, -1)]), &["row 33 ", "4294967296"]);
        assert_error(add(&[(count - 1, -1)]), &[&format!("row {} is -1", count - 1)]);
        add(&[(count - 2, 70_000)])?;
        assert_eq!((index.len(), index.next_id()), (count, 70_001));
    }
    Ok(())
}

on_devices!(given_ids_come_back_from_every_storage: cpu, simulator, cuda);
on_devices!(without_ids_a_result_is_a_place: cpu, simulator, cuda);
on_devices!(an_id_that_does_not_fit_is_refused_before_anything_is_written: cpu, simulator, cuda);
on_devices!(ids_on_the_device_are_checked_be_they_few_or_many: cpu, simulator, cuda);
