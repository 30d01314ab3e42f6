//! Many threads, little memory, and more bytes than 32 bits can count.

use std::thread;

use warpnear_quant::kmeans::{KMeans, KMeansParams};
use warpnear_search::exact;
use warpnear_simulator::Simulator;
use warpnear_tests::{HugeRows, MatrixView, on_large_devices, on_threads};

use super::*;

fn eight_threads_find_what_one_does(device: &Device) -> Result<()> {
    let (count, queries, rounds) = sized(device, [(150, 2, 1), (4_000, 40, 3), (200_000, 500, 10)]);
    let (rows, queries) = (Rows::gaussian([count, 8], 1), Rows::gaussian([queries, 8], 2));
    let index = built(device, &rows, &params(sized(device, [3, 16, 64]), KINDS[2]))?;
    let filters = || [3, 50].map(|step| Filter::allow((0..count as i64).step_by(step)).expect("it is small"));
    let search = |thread: usize, filters: &[Filter; 2]| -> Result<_> {
        let (plain, filter) = (SearchParams::new().probes(2), &filters[thread / 4]);
        let (queries, filtered) =
            (queries.map(|value| value + thread as f32 / 8.0), plain.clone().filter(filter));
        let nearest = |found: Result<_>| found.map(Found::from).map(|found| (found.ids, found.distances));
        match thread % 4 {
            0 => nearest(index.search(&queries, 5, &filtered)),
            1 => nearest(index.search_and_refine(&rows, &queries, 5, &plain)),
            2 => {
                nearest(exact::search(device, &rows, &queries, 5, &exact::SearchParams::new().filter(filter)))
            }
            _ => index.range_search(&queries, 2.0, &filtered).map(|found| (found.ids, found.distances)),
        }
    };
    let alone = (0..8).map(|thread| search(thread, &filters())).collect::<Result<Vec<_>>>()?;
    for _ in 0..rounds {
        // The threads race to prepare these.
        let shared = filters();
        on_threads(8, |thread| search(thread, &shared).map(|found| assert!(found == alone[thread])))?;
    }
    Ok(())
}

fn things_are_dropped_in_any_order_on_any_thread(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([60, 4], 1);
    for first in 0..4 {
        let (handle, filter) = (device.clone(), Filter::deny([0])?);
        let index = built(&handle, &rows, &params(2, KINDS[0]))?;
        let search = || index.search(&rows.select([7]), 1, &every_list().filter(&filter));
        let (kept, found) = thread::scope(|scope| (search(), scope.spawn(search).join().expect("no panic")));
        let mut things: [Box<dyn Send>; 4] =
            [Box::new(handle), Box::new(index), Box::new(filter), Box::new(found?)];
        things.rotate_left(first);
        things.into_iter().for_each(|thing| thread::spawn(move || drop(thing)).join().expect("no panic"));
        assert_eq!(kept?.ids.to_vec()?, [7]);
    }
    Ok(())
}

/// Each new thread takes over what an ended one had on the card, while others load kernels and allocate.
fn threads_come_and_go(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([60, 6], 1);
    let reference = Reference::new(&rows, &rows, Metric::L2);
    on_threads(8, |thread| {
        (0..sized(device, [1, 3, 100])).try_for_each(|round| {
            on_threads(1, |_| {
                let index = built(device, &rows, &params(2, KINDS[(thread + round) % KINDS.len()]))?;
                reference.assert_exact(index.search_and_refine(
                    &rows,
                    &rows,
                    1,
                    &every_list().oversample(60.0),
                )?);
                Ok(())
            })
        })
    })
}

/// The most memory that `call` holds at once beyond what there is before it or after it.
fn scratch_of<T>(device: &Device, call: impl FnOnce() -> Result<T>) -> Result<(usize, T)> {
    let before = device.ledger().used();
    device.ledger().take_peak();
    let made = call()?;
    Ok((device.ledger().take_peak() - before.max(device.ledger().used()), made))
}

fn scratch_keeps_to_its_budget(device: &Device) -> Result<()> {
    let (count, queries, budget) =
        sized(device, [(1_200, 12, 128 << 10), (20_000, 200, 2 << 20), (300_000, 3_000, 8 << 20)]);
    let (rows, queries) = (Rows::clustered([count, 64], 9, 1), Rows::clustered([queries, 64], 9, 2));
    let (tight, ids) = (device.clone().with_scratch_budget(budget), row_numbers(count));
    for kind in [KINDS[0], KINDS[1], KINDS[3]].into_iter().skip(sized(device, [1, 0, 0])) {
        let check = |what: &str, call: &mut dyn FnMut() -> Result<()>| {
            let (scratch, ()) = scratch_of(device, call)?;
            assert!(scratch <= budget, "{kind:?}: {what} took {scratch} bytes of {budget}");
            Ok(())
        };
        let mut index = trained(&tight, &rows, &params(sized(device, [4, 16, 64]), kind))?;
        check("add", &mut || index.add(&rows).map(drop))?;
        let mut found = warpnear_search::Neighbors::zeros(device, queries.rows(), 10)?;
        for step in [1, 12] {
            let params = SearchParams::new().probes(2).filter(&Filter::allow(ids.iter().step_by(step))?);
            check("search", &mut || index.search_and_refine_into(&rows, &queries, &params, found.as_mut()?))?;
            check("range search", &mut || index.range_search(&queries, 6.0, &params).map(drop))?;
        }
        check("remove", &mut || index.remove(&ids[..count / 20]).map(drop))?;
    }
    Ok(())
}

#[test]
fn rows_that_outsize_the_card_are_streamed() -> Result<()> {
    let (rows, queries) = (Rows::clustered([2_100, 64], 4, 1), Rows::clustered([2, 64], 4, 2));
    let card = Simulator::ampere().memory_limit(4 * rows.values().len() * 3 / 4).device();
    let (device, reference) =
        (card.with_scratch_budget(128 << 10), Reference::new(&rows, &queries, Metric::L2));
    assert_error(rows.on(&device), &["out of memory"]);
    reference.assert_exact(exact::search(&device, &rows, &queries, 5, &exact::SearchParams::new())?);
    let index = Index::build(&device, &rows, &IndexParams::new().lists(2).iterations(2).codec(Codec::Sq4))?;
    reference.assert_exact(index.search_and_refine(&rows, &queries, 5, &every_list().oversample(30.0))?);
    Ok(())
}

fn streamed_training_finds_the_same_clusters(device: &Device) -> Result<()> {
    let (count, budget) = sized(device, [(600, 64 << 10), (20_000, 1 << 20), (200_000, 4 << 20)]);
    let (rows, tight) =
        (Rows::clustered([count, 32], 6, 1).spoiled([5]), device.clone().with_scratch_budget(budget));
    for spherical in [false, true] {
        let params = KMeansParams::new(6).iterations(2).spherical(spherical);
        let (scratch, streamed) = scratch_of(device, || KMeans::train(&tight, &rows, &params))?;
        assert!(scratch <= budget, "{scratch} bytes of {budget}");
        let (ours, whole) = (streamed.centroids().to_vec()?, KMeans::train(&Device::cpu(), &rows, &params)?);
        approx::assert_abs_diff_eq!(ours[..], whole.centroids().to_vec()?[..], epsilon = 1e-3);
    }
    Ok(())
}

fn four_gigabytes_are_filtered_changed_and_merged(device: &Device) -> Result<()> {
    let ([count, _], landmarks) = (HugeRows::SHAPE, HugeRows::landmarks(100));
    let (huge, queries) = (HugeRows::on(device)?, HugeRows::select(&landmarks));
    let ids = Vec::from_iter(landmarks.iter().map(|&row| row as i64));
    let filters = [Filter::deny([1, 2])?, Filter::allow(ids.iter().copied().chain(1_000..2_000))?];
    for filter in &filters {
        let params = exact::SearchParams::new().filter(filter);
        HugeRows::assert_found(&landmarks, exact::search(device, &huge.matrix, &queries, 3, &params)?);
    }
    let mut index = Index::train(device, &huge.matrix, &IndexParams::new().lists(16).iterations(2))?;
    let mut whole = index.to_device(device)?;
    whole.add(&huge.matrix)?;
    drop(huge);
    index.merge(&whole)?;
    drop(whole);
    for filter in &filters {
        HugeRows::assert_found(&landmarks, index.search(&queries, 3, &every_list().filter(filter))?);
    }
    assert_eq!(index.range_search(&queries, 0.0, &every_list())?.ids, ids);

    let others = Vec::from_iter((0..count as i64).step_by(3).filter(|id| !ids.contains(id)));
    assert_eq!(index.remove(&others)?, others.len());
    HugeRows::assert_found(&landmarks, index.search(&queries, 3, &every_list())?);
    let reversed = Vec::from_iter(ids.iter().rev().copied());
    let bytes = Vec::from_iter(queries.values().iter().map(|&value| value as u8));
    let rows = MatrixView::from_slice(&bytes, [queries.rows(), queries.dim()])?;
    assert_eq!(index.upsert(rows, &reversed)?.replaced, ids.len());
    assert_eq!(index.range_search(&queries, 0.0, &every_list())?.ids, reversed);
    Ok(())
}

on_devices!(eight_threads_find_what_one_does: cpu, simulator, cuda);
on_devices!(things_are_dropped_in_any_order_on_any_thread: cpu, simulator, cuda);
on_devices!(threads_come_and_go: cpu, cuda);
on_devices!(scratch_keeps_to_its_budget: simulator, cuda);
on_devices!(streamed_training_finds_the_same_clusters: simulator, cuda);
on_large_devices!(four_gigabytes_are_filtered_changed_and_merged);
