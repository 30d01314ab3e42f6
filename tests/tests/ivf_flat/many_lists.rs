//! With tens of thousands of lists, a row meets only some of the centroids.

use warpnear_ivf::{Codec, Index, IndexParams, SearchParams};
use warpnear_tests::{Device, Found, Metric, Reference, Result, Rows, on_real_devices, sized};

const LISTS: usize = 32_768;
const DIM: usize = 12;

/// The share of some rows that are in the list of their nearest centroid, by f64.
fn share_at_home(index: &Index, rows: &Rows, metric: Metric) -> Result<f64> {
    let (centroids, some) =
        (Rows::from_values(index.centroids().to_vec()?, DIM), (5..rows.rows()).step_by(rows.rows() / 300));
    let nearest = Reference::new(&centroids, &rows.select(some.clone()), metric).nearest(1);
    let mut at_home = 0;
    for (row, &list) in some.zip(&nearest.ids) {
        at_home += usize::from(index.read_list(list as usize)?.ids.contains(&(row as i64)));
    }
    Ok(at_home as f64 / nearest.ids.len() as f64)
}

fn nearly_every_row_gets_its_nearest_centroid(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [0, 20_000, 400_000]), DIM], 1).spoiled([2, 1_000]);
    let distinct = Rows::gaussian([LISTS, DIM], 2);
    // Most of these are copies, and so are the centres of their districts.
    let copies = distinct.select((0..LISTS).map(|list| list % 40));
    for (centroids, metric) in [(&distinct, Metric::L2), (&distinct, Metric::Cosine), (&copies, Metric::L2)] {
        let mut index = Index::from_centroids(device, centroids, &IndexParams::new().metric(metric))?;
        assert_eq!(index.add(&rows)?.skipped, [2, 1_000]);
        let share = share_at_home(&index, &rows, metric)?;
        assert!(share >= 0.99, "{share} under {metric}");
        let found = Found::from(index.search(&rows.select(3..60), 1, &SearchParams::new().probes(64))?);
        assert_eq!(found.ids, Vec::from_iter(3..60));
    }
    Ok(())
}

/// Under the small budget, many batches of rotated rows are routed together.
fn rotated_rows_get_the_same_lists_under_any_budget(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [0, 20_000, 400_000]), 64], 1).spoiled([2, 19_000]);
    let (centroids, params) = (Rows::gaussian([LISTS, 64], 2), IndexParams::new().codec(Codec::rq(2)));
    let (trained, placed) = (Index::from_centroids(device, &centroids, &params)?, rows.on(device)?);
    let [whole, batched] =
        [device.clone(), device.clone().with_scratch_budget(100 * rows.rows())].map(|device| {
            let mut index = trained.to_device(&device)?;
            assert_eq!(index.add(&placed)?.skipped, [2, 19_000]);
            (0..LISTS).step_by(7).map(|list| Ok(index.read_list(list)?.ids)).collect::<Result<Vec<_>>>()
        });
    assert!(whole? == batched?);
    Ok(())
}

fn training_leaves_no_list_empty(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [0, 2, 16]) * LISTS, DIM], 1);
    // Under the small budget, a card is sent the rows anew for each iteration.
    for device in
        [device.clone(), device.clone().with_scratch_budget(16 << 20)].iter().take(sized(device, [0, 1, 2]))
    {
        let mut index = Index::train(device, &rows, &IndexParams::new().lists(LISTS).iterations(2))?;
        index.add(&rows)?;
        assert!(share_at_home(&index, &rows, Metric::L2)? >= 0.99);
        assert!(index.list_lengths().iter().filter(|&&size| size == 0).count() <= LISTS / 1_000);
    }
    Ok(())
}

on_real_devices!(
    nearly_every_row_gets_its_nearest_centroid,
    rotated_rows_get_the_same_lists_under_any_budget,
    training_leaves_no_list_empty
);
