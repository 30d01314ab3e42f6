//! An id that an index makes up is never another row's.

use warpnear_tests::Matrix;

use super::*;

on_devices!(made_up_ids_go_past_every_id_ever_held: cpu, simulator, cuda);
on_devices!(a_graph_index_numbers_its_rows_alike: cpu, simulator, cuda);
on_devices!(a_merge_numbers_made_up_ids_on: cpu, simulator, cuda);
on_devices!(a_merge_refuses_a_shared_id_that_may_have_been_made_up: cpu, simulator, cuda);

fn made_up_ids_go_past_every_id_ever_held(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([70, 6], 1);
    let one = rows.select([69]);
    for kind in KINDS {
        let mut index = trained(device, &rows, &params(2, kind))?;
        index.add_with_ids(&rows.select(0..3), &[1, 2, 3])?;
        index.add(&one)?;
        assert_eq!((index.remove(&[3])?, sorted_ids(&index)?), (1, vec![1, 2, 4]));

        // On the device, with the highest in the middle of a second warp; and gone before the next is made up.
        let ids = Vec::from_iter((0..70).map(|row| if row == 40 { 9_000 } else { 100 + row }));
        index.upsert(&rows, &Matrix::from_slice(device, &ids, [70, 1])?)?;
        index.remove(&ids)?;
        let mut loaded = Index::from_bytes(device, &index.to_bytes()?)?;
        loaded.add(&one)?;
        assert_eq!(sorted_ids(&loaded)?, [1, 2, 4, 9_001]);
    }
    let mut index = trained(device, &rows, &params(2, KINDS[0]))?;
    index.add_with_ids(&rows.select(0..2), &Matrix::from_slice(device, &[-7, i64::MIN], [2, 1])?)?;
    assert_eq!(index.next_id(), 2);
    index.add_with_ids(&one, &[i64::MAX])?;
    assert_error(index.add(&one), &["give the rows ids"]);
    assert_error(Index::from_bytes(device, &index.to_bytes()?)?.add(&one), &["give the rows ids"]);
    assert_eq!(index.add_with_ids(&one, &[5])?.added, 1);
    Ok(())
}

fn a_graph_index_numbers_its_rows_alike(device: &Device) -> Result<()> {
    use warpnear_cagra::{Index, IndexParams};
    let rows = Rows::gaussian([4, 6], 1);
    let one = rows.select([3]);
    let mut index = Index::build_with_ids(device, &rows.select(0..3), &[1, 2, 3], &IndexParams::new())?;
    index.add(&one)?;
    assert_eq!((index.remove(&[3])?, index.reconstruct(&[4])?.to_vec()?), (1, one.values().to_vec()));
    index.upsert(&one, &[9_000])?;
    index.remove(&[9_000])?;
    index.compact()?;
    assert_eq!(Index::from_bytes(device, &index.to_bytes()?)?.next_id(), 9_001);
    index.add_with_ids(&one, &[i64::MAX])?;
    assert_error(index.add(&one), &["give the rows ids"]);
    Ok(())
}

fn a_merge_numbers_made_up_ids_on(device: &Device) -> Result<()> {
    let count = sized(device, [60, 2_000, 2_000]);
    let rows = Rows::gaussian([2 * count, 6], 1).spoiled([count - 1]);
    for kind in KINDS {
        let empty = trained(device, &rows, &params(3, kind))?;
        let [mut first, mut second, mut whole] = [(); 3].map(|()| empty.to_device(device).unwrap());
        first.add(&rows.select(0..count))?;
        second.add(&rows.select(count..2 * count))?;
        first.merge(&Index::from_bytes(device, &second.to_bytes()?)?)?;
        whole.add(&rows)?;
        assert_eq!(state(&first)?, state(&whole)?);
    }
    Ok(())
}

fn a_merge_refuses_a_shared_id_that_may_have_been_made_up(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([20, 6], 1);
    let (empty, three) = (trained(device, &rows, &params(2, KINDS[0]))?, rows.select(0..3));
    let with = |ids: Option<[i64; 3]>| {
        let mut index = empty.to_device(device)?;
        ids.map_or(Ok(()), |ids| index.add_with_ids(&three, &ids).map(drop))?;
        if ids.is_none() { index.add(&three).map(|_| index) } else { Ok(index) }
    };
    for [ours, theirs] in [[None, Some([9, 2, 8])], [Some([9, 2, 8]), None]] {
        let mut index = with(ours)?;
        let before = state(&index)?;
        assert_error(index.merge(&with(theirs)?), &["1 rows", "such as 2"]);
        assert_eq!(state(&index)?, before);
    }
    let mut mixed = with(Some([9, 7, 8]))?;
    mixed.merge(&with(None)?)?;
    assert_eq!((sorted_ids(&mixed)?, mixed.next_id()), (vec![0, 1, 2, 7, 8, 9], 10));
    let mut given = with(Some([0, 1, 2]))?;
    given.merge(&with(Some([2, 3, 4]))?)?;
    assert_eq!((sorted_ids(&given)?, given.next_id()), (vec![0, 1, 2, 2, 3, 4], 6));
    Ok(())
}
