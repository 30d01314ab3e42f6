//! Ids, and where they are kept.

use warpnear_ivf::{IdStorage, IndexParams};
use warpnear_tests::{Device, Matrix, Metric, Reference, Result, Rows, assert_error, on_every_device};

use crate::{BATCHES, contents, every_list, state, untrained};

on_every_device!(
    each_storage_returns_the_callers_ids,
    without_storage_an_id_is_a_place,
    default_ids_count_every_row_ever_offered,
    add_does_not_look_for_an_existing_id,
    an_id_that_cannot_be_kept_is_refused_before_any_write,
);

fn each_storage_returns_the_callers_ids(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([200, 6], 1).spoiled([50]);
    let wide = [i64::MIN, i64::MAX, -2, u32::MAX.into(), 1 << 32, 0];
    let narrow = [u32::MAX.into(), 1 << 31, 0];
    for (storage, extremes) in
        [(IdStorage::Device64, &wide[..]), (IdStorage::Host, &wide), (IdStorage::Device32, &narrow)]
    {
        let ids = Vec::from_iter(extremes.iter().copied().chain((1..).map(|row| row * 7)).take(200));
        let mut index = untrained(device, [3, 6], &IndexParams::new().id_storage(storage))?;
        // The first ids are a slice; the others, a strided column on the device.
        index.add_with_ids(&rows.select(0..2), &ids[..2])?;
        let pairs = Matrix::from_vec(device, ids[2..].iter().flat_map(|&id| [-1, id]).collect(), [198, 2])?;
        index.add_with_ids(&rows.select(2..200), pairs.view().slice_columns(1..2)?)?;
        for count in BATCHES {
            let queries = rows.select(0..count);
            Reference::new(&rows, &queries, Metric::L2).ids(&ids).assert_exact(index.search(
                &queries,
                4,
                &every_list(),
            )?);
        }
    }
    Ok(())
}

fn without_storage_an_id_is_a_place(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([400, 6], 1);
    let [mut numbered, mut bare] = [IdStorage::Device64, IdStorage::None]
        .map(|storage| untrained(device, [3, 6], &IndexParams::new().id_storage(storage)).unwrap());
    numbered.add(&rows)?;
    bare.add(&rows)?;
    let mut places = vec![0; 400];
    for (list, contents) in (0..).zip(contents(&numbered)?) {
        (0..).zip(contents.ids).for_each(|(offset, row)| places[row as usize] = list << 32 | offset);
    }
    for count in BATCHES {
        let queries = Rows::gaussian([count, 6], 2);
        Reference::new(&rows, &queries, Metric::L2).ids(&places).assert_exact(bare.search(
            &queries,
            4,
            &every_list(),
        )?);
    }
    assert_error(bare.add_with_ids(&rows.select(0..1), &[5]), &["no ids"]);
    Ok(())
}

fn default_ids_count_every_row_ever_offered(device: &Device) -> Result<()> {
    let (rows, mut index) =
        (Rows::gaussian([6, 3], 1).spoiled([1]), untrained(device, [1, 3], &IndexParams::new())?);
    index.add(&rows.select(0..2))?;
    index.add_with_ids(&rows.select(2..4), &[900, 800])?;
    index.add(&rows.select(4..6))?;
    assert_eq!((index.read_list(0)?.ids, index.next_id()), (vec![0, 900, 800, 901, 902], 903));
    Ok(())
}

fn add_does_not_look_for_an_existing_id(device: &Device) -> Result<()> {
    let mut index = untrained(device, [2, 1], &IndexParams::new())?;
    index.add_with_ids(&Rows::from_values(vec![1.0, 2.0], 1), &[7, 8])?;
    index.add_with_ids(&Rows::from_values(vec![3.0], 1), &[7])?;
    assert_eq!(
        index.search(&Rows::from_values(vec![0.0], 1), 4, &every_list())?.ids.to_vec()?,
        [7, 8, 7, -1]
    );
    Ok(())
}

fn an_id_that_cannot_be_kept_is_refused_before_any_write(device: &Device) -> Result<()> {
    // With no budget, each row is a batch of its own.
    let (rows, device) = (Rows::gaussian([3, 4], 1), &device.clone().with_scratch_budget(0));
    for (storage, bad) in [
        (IdStorage::Device32, 1 << 32),
        (IdStorage::Device32, -2),
        (IdStorage::Device64, -1),
        (IdStorage::Host, -1),
    ] {
        let mut index = untrained(device, [2, 4], &IndexParams::new().id_storage(storage))?;
        index.add(&rows)?;
        let (before, ids) = (state(&index)?, Matrix::from_slice(device, &[10, 11, bad], [3, 1])?);
        assert_error(index.add_with_ids(&rows, &ids), &["row 2", &bad.to_string()]);
        assert!(state(&index)? == before);
    }
    Ok(())
}
