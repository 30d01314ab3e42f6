//! Listing ids and looking them up, through changes of a few rows and of many.

use rand::Rng;
use warpnear_tests::{assert_error, fail_each_allocation, on_devices, random, sized};

use super::*;

on_devices!(every_kind_follows_a_model: cpu, simulator, cuda);
on_devices!(a_failed_change_leaves_the_map_right: cpu, simulator, cuda);

fn every_kind_follows_a_model(device: &Device) -> Result<()> {
    let (count, steps) = sized(device, [(200, 10), (1_500, 80), (1_500, 80)]);
    let (rows, first) = (
        Rows::gaussian([count + 60 * steps, 5], 1),
        Vec::from_iter((0..count as i64).map(|row| 3 * row - 50)),
    );
    for mut index in every_kind(device, &rows.select(0..count), (&first).into(), Metric::L2)? {
        let (mut model, mut random, mut next) =
            (Vec::from_iter(first.iter().copied().zip(0..)), random(3), count);
        for _ in 0..steps {
            let size = [1, 1, 2, 3, 60][random.random_range(0..5)];
            let mut ids =
                Vec::from_iter((0..size).map(|_| 3 * random.random_range(0..count as i64 + 99) - 50));
            ids[size - 1] = ids[size / 2];
            let (new, before) = (rows.select(next..next + size), model.len());
            match random.random_range(0..3) {
                0 => {
                    index.add_with_ids(new.vectors(), (&ids).into())?;
                    model.extend(ids.iter().copied().zip(next..));
                }
                1 => {
                    index.upsert(new.vectors(), (&ids).into())?;
                    for (&id, row) in ids.iter().zip(next..) {
                        model.retain(|&(other, _)| other != id);
                        model.push((id, row));
                    }
                }
                _ => {
                    model.retain(|(id, _)| !ids.contains(id));
                    assert_eq!(index.remove((&ids).into())?, before - model.len());
                }
            }
            next += size;
            let (mut listed, mut expected) = (index.ids()?, Vec::from_iter(model.iter().map(|&(id, _)| id)));
            listed.sort_unstable();
            expected.sort_unstable();
            assert!(listed == expected, "{index:?}");
            for id in [
                ids[0],
                ids[0] + 1,
                -1,
                model[model.len() - 1].0,
                model[random.random_range(0..model.len())].0,
            ] {
                let mut own = model.iter().filter(|&&(other, _)| other == id).peekable();
                assert_eq!(index.contains(id)?, own.peek().is_some(), "{index:?}");
                match index.reconstruct((&[id]).into()) {
                    Ok(row) => assert!(
                        own.any(|&(_, number)| rows.row(number) == row.to_vec().unwrap()),
                        "{index:?}"
                    ),
                    missing if own.peek().is_none() => _ = assert_error(missing, &["no row"]),
                    Err(error) => return Err(error),
                }
            }
        }
    }
    Ok(())
}

fn a_failed_change_leaves_the_map_right(device: &Device) -> Result<()> {
    let (rows, new) = (Rows::gaussian([200, 5], 1), Rows::gaussian([2, 5], 2));
    for mut index in every_kind(device, &rows, Ids::NEXT, Metric::L2)? {
        assert!(index.contains(7)?);
        let check = |index: &dyn Index| {
            assert!(index.contains(7)? && !index.contains(900)?);
            assert_eq!(index.reconstruct((&[7, 199]).into())?.to_vec()?, rows.select([7, 199]).values());
            Ok(())
        };
        fail_each_allocation(
            device,
            &mut index,
            |index| index.upsert(new.vectors(), (&[7, 900]).into()),
            |index| check(&**index),
        )?;
        assert_eq!(index.reconstruct((&[7, 900]).into())?.to_vec()?, new.values());
    }
    Ok(())
}
