//! Searching some of the lists.

use warpnear_ivf::{Ids, Index, IndexParams, SearchParams};
use warpnear_search::NeighborsMut;
use warpnear_tests::{
    Device, ELEMENT_TYPES, Found, Metric, Neighbors, Reference, Result, Rows, on_every_device,
    on_real_devices, on_threads, sized,
};

use crate::{BATCHES, centroids, contents, every_list, ranked_lists, untrained, usual_rows};

on_every_device!(
    results_are_exact_over_the_probed_lists,
    short_lists_give_padding,
    lists_may_be_empty_or_hold_nearly_everything,
    a_list_may_be_far_from_its_centroid,
    most_rows_may_drift_into_one_tight_cluster,
    ties_go_to_the_nearer_list_and_then_the_earlier_row,
    results_may_go_to_the_callers_memory,
    candidates_are_refined_against_the_originals,
    threads_share_an_index,
);
on_real_devices!(there_may_be_thousands_of_probes);

/// Checks a search against f64 over the lists that f64 would probe. The index's ids are row numbers of `base`.
#[track_caller]
fn check_probed(index: &Index, base: &Rows, queries: &Rows, k: usize, probes: usize) -> Result<()> {
    let (centroids, lists) = (centroids(index)?, contents(index)?);
    let metric = match index.metric() {
        metric @ (Metric::InnerProduct | Metric::Cosine) => metric,
        _ => Metric::L2,
    };
    // Where the last probe is in a near tie with the next list, either is right; such queries are left out.
    let clear = |query| {
        let ranked = ranked_lists(&centroids, queries.row(query), metric);
        let scale = ranked[0].1.abs() + ranked[ranked.len() - 1].1.abs();
        let is_clear = ranked.get(probes).is_none_or(|next| next.1 - ranked[probes - 1].1 > 2e-5 * scale);
        is_clear.then(|| (query, ranked.into_iter().take(probes).map(|(list, _)| list).collect()))
    };
    let (kept, probed): (Vec<_>, Vec<Vec<_>>) = (0..queries.rows()).filter_map(clear).unzip();
    assert!(2 * kept.len() > queries.rows(), "too many near ties among the centroids");
    let queries = queries.select(kept);
    let found = index.search(&queries.on(index.device())?, k, &SearchParams::new().probes(probes))?;
    let rows = |query: usize| probed[query].iter().flat_map(|&list| &lists[list].ids).map(|&id| id as usize);
    Reference::new(base, &queries, index.metric()).assert_exact_among(found, rows);
    Ok(())
}

fn results_are_exact_over_the_probed_lists(device: &Device) -> Result<()> {
    let lists = sized(device, [6, 30, 100]);
    for (turn, (&metric, element)) in Metric::NUMERIC.iter().zip(ELEMENT_TYPES.into_iter().rev()).enumerate()
    {
        let generate = |rows, seed| Rows::gaussian([rows, 24], seed).converted(element);
        let (base, params) =
            (generate(usual_rows(device), 1), IndexParams::new().metric(metric).element_type(element));
        let mut index = Index::from_centroids(device, &generate(lists, 3), &params)?;
        index.add(&base)?;
        for probes in [1, 3, lists - 1, lists + 1] {
            check_probed(&index, &base, &generate(3, 2), 10, probes)?;
        }
        let all = [1, 2, 4, 9];
        for &probes in sized(device, [&all[turn % 2..][..1], &all, &all]) {
            check_probed(&index, &base, &generate(sized(device, [150, 150, 1_000]), 2), 10, probes)?;
        }
    }
    Ok(())
}

fn short_lists_give_padding(device: &Device) -> Result<()> {
    // The nearest list often has fewer than k rows, or none, so it sets no threshold for the others.
    let (base, mut index) = (Rows::gaussian([60, 5], 1), untrained(device, [30, 5], &IndexParams::new())?);
    index.add(&base)?;
    for (count, probes) in BATCHES.into_iter().flat_map(|count| [(count, 1), (count, 4)]) {
        check_probed(&index, &base, &Rows::gaussian([count, 5], 2), 6, probes)?;
    }
    Ok(())
}

fn lists_may_be_empty_or_hold_nearly_everything(device: &Device) -> Result<()> {
    let base = Rows::gaussian([sized(device, [700, 10_000, 200_000]), 8], 1);
    let lists =
        Vec::from_iter((0..base.rows() as u32).map(|row| if row % 10 == 0 { row % 7 * 5 } else { 17 }));
    let mut index = untrained(device, [40, 8], &IndexParams::new())?;
    index.add_to_lists(&base, &lists, Ids::NEXT)?;
    assert_eq!(index.list_lengths()[17], base.rows() / 10 * 9);
    for (count, probes) in [(3, 40), (3, 10), (140, 12)] {
        check_probed(&index, &base, &Rows::gaussian([count, 8], 2), 10, probes)?;
    }
    Ok(())
}

/// Later rows need not look like the training rows, nor like the rows already in their list.
fn a_list_may_be_far_from_its_centroid(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [100, 1_000, 10_000]), 8], 1);
    let changes = [|value| value * 1e-6, |value| value + 1e5, |value: f32| value * 1e9];
    let (mut index, mut base) = (untrained(device, [2, 8], &IndexParams::new())?, rows.select(0..0));
    for change in changes {
        index.add(&rows.map(change))?;
        base = base.followed_by(&rows.map(change));
    }
    let queries = changes.map(|change| Rows::gaussian([47, 8], 2).map(change));
    let queries = queries[0].followed_by(&queries[1]).followed_by(&queries[2]);
    check_probed(&index, &base, &queries, 5, 2)?;
    check_probed(&index, &base, &queries.select([0, 50, 100]), 5, 2)
}

fn most_rows_may_drift_into_one_tight_cluster(device: &Device) -> Result<()> {
    let drifted = |[spread, tight]: [usize; 2], seed| {
        Rows::gaussian([spread, 16], seed)
            .followed_by(&Rows::gaussian([tight, 16], seed + 2).map(|value| 1.0 + value / 16.0))
    };
    let base = drifted(sized(device, [[300, 2_500], [1_000, 4_000], [20_000, 80_000]]), 1);
    for metric in sized(device, [&[Metric::L2, Metric::Cosine][..], Metric::NUMERIC, Metric::NUMERIC]) {
        let mut index = untrained(device, [24, 16], &IndexParams::new().metric(*metric))?;
        index.add(&base)?;
        // On a Hopper card, the larger batch is packed before it is multiplied.
        for &count in sized(device, [&[40][..], &[40], &[40, 600]]) {
            check_probed(&index, &base, &drifted([count; 2], 2), 10, 3)?;
        }
    }
    Ok(())
}

fn ties_go_to_the_nearer_list_and_then_the_earlier_row(device: &Device) -> Result<()> {
    let mut index =
        Index::from_centroids(device, &Rows::from_values(vec![9.0, 2.0, 5.0], 1), &IndexParams::new())?;
    index.add_to_lists(
        &Rows::from_values(vec![1.0; 6], 1),
        &[0, 1, 2, 0, 1, 2],
        &[60, 50, 40, 30, 20, 10],
    )?;
    for count in BATCHES {
        let found = index.search(&Rows::from_values(vec![0.0; count], 1), 5, &every_list())?;
        assert_eq!(found.ids.to_vec()?, [50, 20, 40, 10, 60].repeat(count));
    }
    Ok(())
}

fn results_may_go_to_the_callers_memory(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([5, 7], 1), Rows::gaussian([4, 7], 2));
    let mut index = untrained(device, [2, 7], &IndexParams::new())?;
    index.add(&base)?;
    let (mut ids, mut distances, mut on_device) =
        (vec![7; 24], vec![7.0; 24], Neighbors::zeros(device, 4, 6)?);
    index.search_into(
        &queries,
        &every_list(),
        NeighborsMut::from_slices(&mut ids, &mut distances, [4, 6])?,
    )?;
    index.search_into(&queries, &every_list(), on_device.as_mut()?)?;
    Reference::new(&base, &queries, Metric::L2).assert_exact(&on_device);
    assert_eq!(Found { ids, distances, k: 6 }, on_device.into());
    Ok(())
}

fn candidates_are_refined_against_the_originals(device: &Device) -> Result<()> {
    let (originals, queries) = (Rows::gaussian([200, 8], 1), Rows::gaussian([5, 8], 2));
    let mut index = untrained(device, [3, 8], &IndexParams::new())?;
    index.add(&originals.map(f32::round))?;
    let candidates = Found::from(index.search(&queries, 12, &every_list())?);
    for input in [originals.on(device)?.vectors(), originals.vectors()] {
        let found = index.search_and_refine(input, &queries, 4, &every_list().oversample(3.0))?;
        let rows = |query| candidates.row(query).0.iter().map(|&id| id as usize);
        Reference::new(&originals, &queries, Metric::L2).assert_exact_among(found, rows);
    }
    Ok(())
}

fn threads_share_an_index(device: &Device) -> Result<()> {
    let base = Rows::gaussian([usual_rows(device), 12], 1);
    let mut index = untrained(device, [10, 12], &IndexParams::new())?;
    std::thread::scope(|scope| scope.spawn(|| index.add(&base)).join().unwrap())?;
    on_threads(sized(device, [3, 8, 16]), |thread| {
        (0..sized(device, [1, 3, 10])).try_for_each(|round| {
            let queries = Rows::gaussian([BATCHES[(thread + round) % 2], 12], (100 * thread + round) as u64);
            check_probed(&index, &base, &queries, 5, 2)
        })
    })
}

fn there_may_be_thousands_of_probes(device: &Device) -> Result<()> {
    let (base, mut index) =
        (Rows::gaussian([10_000, 4], 1), untrained(device, [3_000, 4], &IndexParams::new())?);
    index.add(&base)?;
    for count in BATCHES {
        let queries = Rows::gaussian([count, 4], 2);
        check_probed(&index, &base, &queries, 20, 2_900)?;
        check_probed(&index, &base, &queries, 5_000, 3_000)?;
    }
    Ok(())
}
