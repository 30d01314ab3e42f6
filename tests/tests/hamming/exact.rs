//! Exact search, refinement and the flat index.

use rand::Rng;
use warpnear::exact::{SearchParams, range_search, search};
use warpnear::refine::{RefineParams, refine};
use warpnear::{Filter, flat};
use warpnear_search::internal::gpu::{choose_group, tile_threads, worth_screening};
use warpnear_tests::{
    Device, Found, Layout, MatrixView, Reference, Result, Rows, assert_range, fail_each_allocation,
    on_devices, on_every_device, on_real_devices, random, sized,
};

use crate::{HAMMING, assert_nearest, hashes, noise};

on_every_device!(
    rows_may_have_any_length_and_alignment,
    ties_go_to_the_lower_row,
    the_longest_rows_keep_every_bit,
    filters_and_radii_are_exact,
    refinement_ranks_each_candidate_once,
    a_flat_index_is_exact_through_changes,
);
on_real_devices!(large_counts_and_small_budgets_change_nothing);
on_devices!(k_may_be_thousands: cpu, simulator, cuda);
on_devices!(wide_blocks_take_long_rows: simulator_hopper, cuda);
on_devices!(a_search_fails_cleanly_without_memory: simulator);

/// Few take the direct scan, and many the screen.
const BATCHES: [usize; 2] = [3, 70];

fn params() -> SearchParams {
    SearchParams::new().metric(HAMMING)
}

fn rows_may_have_any_length_and_alignment(device: &Device) -> Result<()> {
    let layouts = [&[Layout::CONTIGUOUS, Layout { before: 4, after: 4 }][..], &Layout::GAPPED].concat();
    let lengths = [1, 7, 16, 33, 36, 64, 96, 128, 129, 144, 272, 515];
    for (turn, bytes) in lengths.into_iter().enumerate() {
        let base = noise([sized(device, [131, 1_100, 5_003]), bytes], 1);
        for (shift, count) in
            (0..sized(device, [1, 6, 6])).flat_map(|shift| BATCHES.map(|count| (shift, count)))
        {
            let queries = noise([count, bytes], 2);
            let rows = base.laid_out(device, layouts[(turn + shift) % layouts.len()])?;
            let asked = queries.laid_out(device, layouts[(turn + 2 * shift) % layouts.len()])?;
            assert_nearest(&base, &queries, search(device, &rows, &asked, 4, &params())?);
        }
    }
    Ok(())
}

fn ties_go_to_the_lower_row(device: &Device) -> Result<()> {
    let (count, mut random) = (sized(device, [700, 9_000, 300_000]), random(1));
    let queries = noise([BATCHES[1], 2], 2);
    assert!(device.is_cpu() || worth_screening(device, queries.rows(), count, 2));
    // Few of these are near a query, so the last result ties with very many rows, and not at zero.
    let crowded = Rows::from_bytes([count, 2], |_, _| random.random::<u8>() & 0x13);
    let copies = crowded.select(vec![5; count]);
    for (base, k) in [(&crowded, 1), (&crowded, 9), (&crowded, 40), (&copies, 12), (&noise([count, 2], 3), 3)]
    {
        for queries in BATCHES.map(|count| queries.select(0..count)) {
            assert_nearest(base, &queries, search(device, &base.on(device)?, &queries, k, &params())?);
        }
    }
    // The two largest groups share one path through the bounds, and the small ones another.
    assert!([1, 40].map(|k| choose_group(k, 700, 700, 2)) == [128, 4]);
    Ok(())
}

fn the_longest_rows_keep_every_bit(device: &Device) -> Result<()> {
    // The rows are one bit apart, at either end of the range of bounds.
    let bytes = sized(device, [1_100, 65_536, 65_536]);
    let byte = |row: usize, column| {
        (if column == bytes - 1 { (1 << (row / 2 % 4)) - 1 } else { 0 }) ^ [0, 0xff][row % 2]
    };
    let base = Rows::from_bytes([8, bytes], byte);
    for queries in [2, 64].map(|count| Rows::from_bytes([count, bytes], byte)) {
        let found = Found::from(search(device, &base, &queries, 9, &params())?);
        assert_eq!(found.row(0).1[6..], [8.0 * bytes as f32 - 1.0, 8.0 * bytes as f32, f32::INFINITY]);
        assert_nearest(&base, &queries, found);
    }
    Ok(())
}

fn k_may_be_thousands(device: &Device) -> Result<()> {
    let base = noise([sized(device, [5_100, 12_000, 60_000]), 4], 1);
    for count in sized(device, [&[1, 4][..], &BATCHES, &BATCHES]) {
        let queries = noise([*count, 4], 2);
        assert_nearest(&base, &queries, search(device, &base, &queries, 5_000, &params())?);
    }
    Ok(())
}

fn wide_blocks_take_long_rows(device: &Device) -> Result<()> {
    let (base, queries) = (noise([sized(device, [20, 300, 3_000]), 530], 1), noise([1_030, 530], 2));
    assert_eq!(
        tile_threads(device, 265, 1_030) == 256,
        device.properties().unwrap().shared_bytes >= 160 << 10
    );
    assert_nearest(&base, &queries, search(device, &base, &queries, 1, &params())?);
    Ok(())
}

fn large_counts_and_small_budgets_change_nothing(device: &Device) -> Result<()> {
    let (base, queries) = (noise([sized(device, [300, 30_000, 200_000]), 24], 1), noise([90, 24], 2));
    let frugal = device.clone().with_scratch_budget(256 << 10);
    let found = Found::from(search(device, &base, &queries, 10, &params())?);
    assert!(found == search(&frugal, &base, &queries, 10, &params())?.into());
    assert_nearest(&base, &queries, found);

    let (base, queries) = (noise([50, 3], 1), noise([70_000, 3], 2));
    assert_nearest(&base, &queries, search(device, &base, &queries, 2, &params())?);
    let none = base.select([]);
    assert_nearest(&none, &base, search(device, &none, &base, 2, &params())?);
    assert_nearest(&base, &none, search(device, &base, &none, 2, &params())?);
    Ok(())
}

fn filters_and_radii_are_exact(device: &Device) -> Result<()> {
    let base = hashes([sized(device, [300, 4_000, 20_000]), 5], 1);
    let named = Vec::from_iter((0..base.rows()).map(|row| (row as i64, base.row(row))));
    for queries in BATCHES.map(|count| hashes([count, 5], 2)) {
        let reference = Reference::new(&base, &queries, HAMMING);
        for step in [2, 100, base.rows()] {
            let allowed = || (1..base.rows()).step_by(step).skip(1);
            let among = params().filter(&Filter::allow(allowed().map(|row| row as i64))?);
            reference.assert_exact_among(search(device, &base, &queries, 5, &among)?, |_| allowed());
        }
        for radius in [-1.0, 0.0, 9f32.next_down(), 9.0, f32::INFINITY] {
            let found = range_search(device, &base, &queries, radius, &params())?;
            assert_range(&found, &named, &queries, HAMMING, radius);
            // Rows at the radius itself count, which the kit leaves open.
            let all = reference.nearest(base.rows()).distances;
            assert_eq!(
                found.ids.len(),
                all.iter().filter(|&&distance| distance <= radius).count(),
                "{radius}"
            );
        }
    }
    Ok(())
}

fn refinement_ranks_each_candidate_once(device: &Device) -> Result<()> {
    for (bytes, layout) in [3, 32, 48, 150].into_iter().zip(Layout::GAPPED.into_iter().rev()) {
        let (base, queries, mut random) = (noise([90, bytes], 1), noise([6, bytes], 2), random(3));
        let candidates = Vec::from_iter((0..6 * 40).map(|_| random.random_range(-1..90i64)));
        let (view, rows) = (MatrixView::from_slice(&candidates, [6, 40])?, base.laid_out(device, layout)?);
        for k in [5, 40] {
            let found = refine(device, &rows, &queries, view, k, &RefineParams::new().metric(HAMMING))?;
            Reference::new(&base, &queries, HAMMING).assert_exact_among(found, |query| {
                candidates[40 * query..][..40].iter().filter_map(|&row| usize::try_from(row).ok())
            });
        }
    }
    Ok(())
}

fn a_flat_index_is_exact_through_changes(device: &Device) -> Result<()> {
    let (count, all) = (sized(device, [280, 2_300, 20_000]), flat::SearchParams::new());
    let (rows, queries) = (hashes([count, 13], 1), hashes([BATCHES[1], 13], 2));
    let reference = Reference::new(&rows, &queries, HAMMING);
    let (mut index, mut held) =
        (flat::Index::new(device, 13, &flat::IndexParams::new().metric(HAMMING))?, Vec::new());
    // Rows are added, hidden and compacted.
    for (added, removed) in [(0..count / 2, 0), (count / 2..count, count / 20), (0..0, count / 3)] {
        index.add(&rows.select(added.clone()))?;
        held.extend(added);
        assert_eq!(index.remove(&Vec::from_iter(held.drain(9..9 + removed).map(|row| row as i64)))?, removed);
        reference.assert_exact_among(index.search(&queries, 6, &all)?, |_| held.clone());
    }
    let loaded = flat::Index::from_bytes(device, &index.to_bytes()?)?;
    assert!(Found::from(loaded.search(&queries, 6, &all)?) == index.search(&queries, 6, &all)?.into());
    assert_eq!(loaded.reconstruct(&[3])?.to_vec()?, rows.row(3));
    let named = Vec::from_iter(held.iter().map(|&row| (row as i64, rows.row(row))));
    assert_range(&loaded.range_search(&queries, 25.5, &all)?, &named, &queries, HAMMING, 25.5);
    Ok(())
}

fn a_search_fails_cleanly_without_memory(device: &Device) -> Result<()> {
    let (base, queries) = (noise([40, 9], 1), noise([64, 9], 2));
    let found = fail_each_allocation(
        device,
        &mut (),
        |()| search(device, &base, &queries, 2, &params()),
        |()| Ok(()),
    )?;
    assert_nearest(&base, &queries, found);
    Ok(())
}
