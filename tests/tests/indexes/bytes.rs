//! A card screens long matrices as bytes where that pays, and is exact either way.

use warpnear::flat::{Index, IndexParams, SearchParams};
use warpnear::{Filter, exact};
use warpnear_tests::{
    Device, Found, Metric, Reference, Result, Rows, assert_range, distance, on_devices, sized,
};

on_devices!(bytes_are_exact_under_each_metric: simulator, simulator_hopper, cuda);
on_devices!(the_worst_rounding_hides_no_row: simulator, simulator_hopper, cuda);
on_devices!(tight_clusters_and_uneven_columns_keep_halves: simulator_hopper, cuda);
on_devices!(queries_in_doubt_are_redone_until_the_index_turns_to_halves: simulator_hopper, cuda);
on_devices!(a_change_packs_only_its_segments: simulator_hopper, cuda);
on_devices!(exact_search_takes_bytes_for_a_large_batch: cuda);

const DIM: usize = 72;

/// A few more rows than a card needs to try bytes.
fn enough_rows(device: &Device, dim: usize) -> usize {
    (multiprocessors(device) << 17) / dim + 77
}

fn multiprocessors(device: &Device) -> usize {
    device.properties().expect("these tests run on cards").multiprocessors as usize
}

/// What `search` returns, and how often it packed bytes, finished on bytes and finished on halves.
fn watched<T>(device: &Device, search: impl FnOnce() -> Result<T>) -> Result<(T, [usize; 3])> {
    let (found, kernels) = device.ledger().time_kernels(search);
    let launches =
        |name| kernels.iter().filter(|kernel| kernel.name == name).map(|kernel| kernel.launches).sum();
    Ok((found?, ["pack_bytes", "finish_bytes", "finish_rows"].map(launches)))
}

/// Rows that vary in few directions, as embeddings do. Among a few long rows of noise, bytes would not pay.
fn embedded([rows, dim]: [usize; 2], seed: u64) -> Rows {
    let (causes, noise) = (Rows::gaussian([rows, 13], seed), Rows::gaussian([rows, dim], seed + 10));
    Rows::from_fn([rows, dim], |row, at| causes.row(row)[at % 13] + 0.1 * noise.row(row)[at])
}

fn bytes_are_exact_under_each_metric(device: &Device) -> Result<()> {
    let cases = [
        (Metric::L2, 130, 1.0, 1_000.0),
        (Metric::InnerProduct, 401, 1e-6, 0.0),
        (Metric::Cosine, 96, 1e5, 1e4),
        (Metric::Euclidean, 1_100, 1.0, 0.0),
    ];
    for (metric, dim, scale, offset) in cases {
        let (count, moved) =
            (enough_rows(device, dim), |rows: Rows| rows.map(|value| value * scale + offset));
        let mut rows = moved(embedded([count, dim], 1));
        // These have no direction, cannot be bounded, and have one value that sets their step.
        rows.row_mut(3).fill(0.0);
        rows.row_mut(5).fill(1e-25);
        rows.row_mut(count - 3)[dim - 1] += 300.0 * scale;
        let strangers = moved(embedded([sized(device, [9, 140, 140]), dim], 2)).spoiled([1]);
        let queries = rows.select([0, count - 1]).followed_by(&strangers);
        let index = Index::build(device, &rows, &IndexParams::new().metric(metric))?;
        let (found, [_, on_bytes, on_halves]) =
            watched(device, || index.search(&queries, 3, &SearchParams::new()))?;
        assert_eq!([on_bytes, on_halves], [2, 0], "a trial and a search, under {metric}");
        Reference::new(&rows, &queries, metric).assert_exact(found);
    }
    Ok(())
}

/// Each planted row rounds down in every column, by as much as a bound allows for or by more, and is its own query.
fn the_worst_rounding_hides_no_row(device: &Device) -> Result<()> {
    let mut rows = Rows::gaussian([enough_rows(device, DIM), DIM], 1).map(|value| value * 1e-3);
    let planted = [2, 11, 20, 29, 38];
    for (turn, (row, value)) in planted.into_iter().zip([39.33, 39.25, 39.4, 39.49, 20.49]).enumerate() {
        rows.row_mut(row).fill(value);
        rows.row_mut(row)[turn] = 127.0;
    }
    let queries = rows.select(planted.repeat(13));
    for metric in [Metric::L2, Metric::InnerProduct] {
        let index = Index::build(device, &rows, &IndexParams::new().metric(metric))?;
        let own = distance(metric, rows.row(2), rows.row(2)) as f32;
        let radius = if metric == Metric::L2 { 1.0 } else { own - 1.0 };
        let (found, [_, on_bytes, on_halves]) =
            watched(device, || index.range_search(&queries, radius, &SearchParams::new()))?;
        assert!(on_bytes > 1 && on_halves == 0 && found.ids[0] == 2, "{metric}");
        let named = Vec::from_iter(planted.map(|row| (row as i64, rows.row(row))));
        assert_range(&found, &named, &queries, metric, radius);
    }
    Ok(())
}

fn tight_clusters_and_uneven_columns_keep_halves(device: &Device) -> Result<()> {
    let count = enough_rows(device, DIM);
    let (noise, centres) = (Rows::gaussian([count + 64, DIM], 1), Rows::gaussian([7, DIM], 2));
    let clusters =
        Rows::from_fn([count + 64, DIM], |row, at| centres.row(row % 7)[at] + 0.1 * noise.row(row)[at]);
    let uneven =
        Rows::from_fn([count + 64, DIM], |row, at| noise.row(row)[at] * if at == 0 { 300.0 } else { 1.0 });
    for all in [clusters, uneven] {
        let (rows, queries) = (all.select(0..count), all.select(count..count + 64));
        let index = Index::build(device, &rows, &IndexParams::new())?;
        let (found, [_, on_bytes, on_halves]) =
            watched(device, || index.search(&queries, 2, &SearchParams::new()))?;
        assert_eq!([on_bytes, on_halves], [1, 1], "only the trial is on bytes");
        Reference::new(&rows, &queries, Metric::L2).assert_exact(found);
    }
    Ok(())
}

fn queries_in_doubt_are_redone_until_the_index_turns_to_halves(device: &Device) -> Result<()> {
    let (count, all) = (enough_rows(device, DIM).next_power_of_two(), SearchParams::new());
    let (plain, strangers) = (Rows::gaussian([count + 128, DIM], 1), Rows::gaussian([62, DIM], 2));
    let crowd = Rows::gaussian([count / 9, DIM], 3).map(|value| 2.0 + 0.1 * value);
    let mut index = Index::build(device, &plain.select(0..count), &IndexParams::new())?;
    // Once it has grown, the copy has room for the crowd, which so comes after the last trial.
    for more in [&plain.select(count..count + 128), &crowd] {
        index.search(&strangers, 2, &all)?;
        index.add(more)?;
    }
    let rows = plain.followed_by(&crowd);
    let queries = crowd.select([5]).followed_by(&strangers).followed_by(&crowd.select([9]));
    let reference = Reference::new(&rows, &queries, Metric::L2);
    // Most rows are within this radius of the origin.
    let wide = queries.select(0..5).followed_by(&Rows::from_fn([1, DIM], |_, _| 0.0));
    let named = Vec::from_iter((0..rows.rows()).map(|row| (row as i64, rows.row(row))));
    assert_range(&index.range_search(&wide, 85.0, &all)?, &named, &wide, Metric::L2, 85.0);

    let (expected, mut ways) = (index.search(&queries, 12, &all)?, Vec::new());
    reference.assert_exact(&expected);
    while ways.len() < 5 && ways.last() != Some(&0) {
        let (found, [_, on_bytes, _]) = watched(device, || index.search(&queries, 12, &all))?;
        assert!(Found::from(found) == Found::from(&expected));
        ways.push(on_bytes);
    }
    assert!(ways[0] == 1 && ways.ends_with(&[0]), "{ways:?}");
    Ok(())
}

fn a_change_packs_only_its_segments(device: &Device) -> Result<()> {
    let segment_tiles = 1 << (16 * multiprocessors(device)).ilog2();
    let (count, all) = (2 * 128 * segment_tiles + 300, SearchParams::new());
    // Only one segment's entries fit this.
    let device = &device.clone().with_scratch_budget(64 * 8 * segment_tiles * 5 / 2);
    let rows = Rows::gaussian([count, DIM], 1);
    let queries = rows.select((0..64).map(|query| (count - 1) * query / 63)).map(|value| 0.9 * value);
    let mut index = Index::build(device, &rows.select(0..count - 9), &IndexParams::new())?;
    let placed = queries.on(device)?;
    index.search(&placed, 1, &all)?;
    index.add(&rows.select(count - 9..count))?;
    index.remove(&[0])?;
    let (found, launches) = watched(device, || index.search(&placed, 1, &all))?;
    assert_eq!(launches, [3, 3, 0], "the first and last segments and the queries, in three chunks");
    Reference::new(&rows, &queries, Metric::L2).assert_exact_among(found, |_| 1..count);
    Ok(())
}

fn exact_search_takes_bytes_for_a_large_batch(device: &Device) -> Result<()> {
    let (count, dim) = (2_100 * multiprocessors(device), 128);
    let crowd = Rows::gaussian([count / 30, dim], 3).map(|value| 2.0 + 0.1 * value);
    let rows = Rows::gaussian([count, dim], 1).spoiled([7]).followed_by(&crowd);
    // The trial misses the one query that must be redone.
    let queries = rows.select([7, count + 4]).followed_by(&Rows::gaussian([16_000, dim], 2));
    let (placed, params) = (rows.on(device)?, exact::SearchParams::new().filter(&Filter::deny([0i64, 9])?));
    let (found, [_, on_bytes, _]) =
        watched(device, || exact::search(device, &placed, &queries, 10, &params))?;
    // Rows from the host are screened as halves.
    let (found, expected) =
        (Found::from(found), Found::from(exact::search(device, &rows, &queries, 10, &params)?));
    assert!(on_bytes > 1 && found == expected);
    let few = queries.select(0..20);
    let first = Found { ids: found.ids[..200].to_vec(), distances: found.distances[..200].to_vec(), k: 10 };
    Reference::new(&rows, &few, Metric::L2)
        .assert_exact_among(first, |_| (1..rows.rows()).filter(|&row| row != 9));
    Ok(())
}
