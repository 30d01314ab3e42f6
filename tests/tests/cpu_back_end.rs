//! The CPU's matrix product only filters, so neither batches, threads nor scale leave a trace in results.

use warpnear::{Filter, flat};
use warpnear_ivf::{Codec, Index, IndexParams, SearchParams};
use warpnear_search::exact;
use warpnear_tests::{Device, ElementType, Found, Metric, Result, Rows};

fn search(base: &Rows, queries: &Rows, metric: Metric) -> Result<Found> {
    exact::search(&Device::cpu(), base, queries, 7, &exact::SearchParams::new().metric(metric))
        .map(Found::from)
}

/// Data on which the rounding of a product is as large as the gaps between neighbours.
fn awkward_sets(dim: usize, seed: u64) -> [Rows; 6] {
    let plain = Rows::gaussian([700, dim], seed);
    let by_row = |change: fn(f32, usize) -> f32| {
        Rows::from_fn([700, dim], |row, column| change(plain.row(row)[column], row))
    };
    [
        plain.map(|value| value + 1e5),
        plain.map(|value| value * 1e-22),
        plain.map(f32::round),
        by_row(|value, row| value + [1e4, -1e4, 3e3][row % 3]),
        by_row(|value, row| value * 10f32.powi(row as i32 % 75 - 38)),
        by_row(|value, row| if row % 5 == 0 { 0.0 } else { value }).spoiled([1, 300]),
    ]
}

#[test]
fn a_batch_gives_the_bytes_of_its_queries_one_by_one() -> Result<()> {
    for dim in [1, 3, 31, 41, 300] {
        for (set, (base, queries)) in awkward_sets(dim, 1).iter().zip(awkward_sets(dim, 2)).enumerate() {
            let queries = queries.select((0..24).map(|row| row * 4)).followed_by(&base.select(0..4));
            for &metric in Metric::NUMERIC {
                let together = search(base, &queries, metric)?;
                for query in 0..queries.rows() {
                    let alone = search(base, &queries.select([query]), metric)?;
                    assert_eq!(together.row(query), alone.row(0), "set {set}, {dim} dimensions, {metric}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn sums_for_one_query_find_what_decoding_for_a_batch_does() -> Result<()> {
    for (set, (base, queries)) in awkward_sets(83, 1).iter().zip(awkward_sets(83, 2)).enumerate() {
        let queries = queries.select(0..200);
        for &metric in Metric::NUMERIC {
            let products = [(Codec::pq(9, 6), true), (Codec::pq(20, 4), false), (Codec::pq(41, 4), true)];
            for (codec, residual) in products.into_iter().chain([(Codec::Sq8, false), (Codec::Sq6, true)]) {
                let params = IndexParams::new().lists(2).metric(metric).codec(codec).residual(residual);
                let index = Index::build(&Device::cpu(), base, &params)?;
                let search = |queries: &Rows| index.search(queries, 7, &SearchParams::new()).map(Found::from);
                let together = search(&queries)?;
                for query in 0..40 {
                    assert_eq!(
                        together.row(query),
                        search(&queries.select([query]))?.row(0),
                        "set {set}, {index:?}"
                    );
                }
            }
        }
    }
    Ok(())
}

/// A search for all rows can rule none out.
#[test]
fn fast_scans_lose_none_of_the_rows_that_decoding_ranks_first() -> Result<()> {
    let filter = Filter::deny((0..700).step_by(3))?;
    let codecs = (1..=8).map(Codec::rq).chain([Codec::pq(33, 4)]);
    for (case, (codec, dim)) in codecs.zip([64, 33, 70, 130, 35, 96, 32, 67, 66]).enumerate() {
        for (set, (base, queries)) in awkward_sets(dim, 1).iter().zip(awkward_sets(dim, 2)).enumerate() {
            let metric = [Metric::L2, Metric::InnerProduct, Metric::Cosine][(case + set) % 3];
            let params =
                IndexParams::new().lists(2).metric(metric).codec(codec).residual((case + set) % 4 != 0);
            let (index, queries) = (Index::build(&Device::cpu(), base, &params)?, queries.select(0..23));
            let both = SearchParams::new().probes(2);
            for params in [both.clone().filter(&filter), both] {
                let all = Found::from(index.search(&queries, 700, &params)?);
                for some in [0..23, 2..3, 6..8, 11..14] {
                    let found = Found::from(index.search(&queries.select(some.clone()), 5, &params)?);
                    for (place, (ids, distances)) in some.map(|query| all.row(query)).enumerate() {
                        assert_eq!(found.row(place), (&ids[..5], &distances[..5]), "set {set}, {index:?}");
                    }
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_flat_index_finds_by_its_bytes_what_a_lone_query_does_without_them() -> Result<()> {
    for (set, (base, queries)) in awkward_sets(41, 1).iter().zip(awkward_sets(41, 2)).enumerate() {
        for (&metric, element) in
            Metric::NUMERIC.iter().zip([ElementType::F32, ElementType::Bf16].iter().cycle())
        {
            let (base, params) = (base.converted(*element), flat::IndexParams::new().metric(metric));
            let mut index = flat::Index::build(&Device::cpu(), &base.select(0..600), &params)?;
            for rows in [600, 700] {
                index.add(&base.select(600..rows))?;
                for few in [0..1, 3..4, 5..7, 10..13, 20..29].map(|some| queries.select(some)) {
                    let found = Found::from(index.search(&few, 7, &flat::SearchParams::new())?);
                    assert_eq!(found, search(&base.select(0..rows), &few, metric)?, "set {set}, {index:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn rows_are_assigned_to_the_centroid_that_a_search_finds() -> Result<()> {
    for (rows, centroids) in awkward_sets(40, 1).iter().zip(awkward_sets(40, 2)) {
        let centroids = centroids.select(2..90);
        for metric in [Metric::L2, Metric::Cosine] {
            let mut index =
                Index::from_centroids(&Device::cpu(), &centroids, &IndexParams::new().metric(metric))?;
            index.add(rows)?;
            let nearest = search(&centroids, rows, metric)?;
            for list in 0..index.lists() {
                let due = (0..rows.rows()).filter(|&row| nearest.row(row).0[0] == list as i64);
                assert_eq!(index.read_list(list)?.ids, Vec::from_iter(due.map(|row| row as i64)), "{metric}");
            }
        }
    }
    Ok(())
}

#[test]
fn neighbours_keep_their_order_where_f32_cannot_hold_their_distances() -> Result<()> {
    let (base, queries) = (Rows::gaussian([500, 20], 1), Rows::gaussian([30, 20], 2));
    for &metric in Metric::NUMERIC {
        for scale in [2f32.powi(-90), 2f32.powi(100)] {
            let scaled =
                search(&base.map(|value| value * scale), &queries.map(|value| value * scale), metric)?;
            assert_eq!(scaled.ids, search(&base, &queries, metric)?.ids, "{metric} × {scale}");
        }
    }
    Ok(())
}

#[test]
fn any_number_of_threads_gives_the_same_bytes() -> Result<()> {
    let (base, queries) =
        (Rows::clustered([6_000, 24], 9, 1).map(f32::round), Rows::clustered([300, 24], 9, 2));
    let work = || -> Result<_> {
        let index = Index::build(&Device::cpu(), &base, &IndexParams::new().lists(12))?;
        let found = Found::from(index.search(&queries, 20, &SearchParams::new().probes(3))?);
        Ok((index.centroids().to_vec()?, found, search(&base, &queries, Metric::L2)?))
    };
    let with = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work);
    assert_eq!(with(1)?, with(7)?);
    Ok(())
}
