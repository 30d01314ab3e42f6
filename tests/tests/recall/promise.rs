//! Queries that the index has never seen get the recall that they name.

use warpnear::{Filter, Request, cagra, ivf};
use warpnear_tests::{Device, Found, Metric, Reference, Result, Rows, on_devices, on_real_devices, sized};

use crate::{SLACK, assert_recalls, both_kinds, curved, recall, search};

const QUERIES: usize = 1_500;
const KS: &[usize] = &[1, 10, 100];

fn rows_for(device: &Device) -> usize {
    sized(device, [1_500, 10_000, 60_000])
}

fn holds_on(device: &Device, metric: Metric, make: impl Fn(usize, u64) -> Rows) -> Result<()> {
    let (rows, queries) = (make(rows_for(device), 1), make(QUERIES, 2));
    let truth = Reference::new(&rows, &queries, metric).nearest(100);
    for index in both_kinds(device, &rows, metric)? {
        assert_recalls(&*index, (&queries, &truth), KS, &Request::new())?;
        // One query at a time is never worth an exact search of a card, so this walks there too.
        let few = (0..300).map(|query| search(&*index, &queries.select([query]), 10, &Request::new()));
        let ids = few.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|found| found.ids).collect();
        assert!(recall(&Found { ids, distances: vec![0.0; 3_000], k: 10 }, &truth) >= 0.95 - SLACK);
    }
    Ok(())
}

fn on_a_curved_surface(device: &Device) -> Result<()> {
    holds_on(device, Metric::Cosine, |rows, seed| curved([rows, 32], 10, seed))
}

fn on_noise(device: &Device) -> Result<()> {
    holds_on(device, Metric::L2, |rows, seed| Rows::gaussian([rows, 48], seed))
}

fn on_tight_clusters_that_are_smaller_than_k(device: &Device) -> Result<()> {
    holds_on(device, Metric::Euclidean, |rows, seed| Rows::clustered([rows, 32], rows_for(device) / 40, seed))
}

fn under_l1(device: &Device) -> Result<()> {
    holds_on(device, Metric::L1, |rows, seed| curved([rows, 16], 8, seed))
}

fn under_ip_with_log_normal_lengths(device: &Device) -> Result<()> {
    holds_on(device, Metric::InnerProduct, |count, seed| {
        let (rows, lengths) = (Rows::gaussian([count, 24], seed), Rows::gaussian([count, 1], seed + 10));
        Rows::from_fn([count, 24], |row, column| rows.row(row)[column] * (0.5 * lengths.row(row)[0]).exp())
    })
}

/// A stored row would find its copies, and through them its neighbours.
fn where_each_row_is_there_thrice(device: &Device) -> Result<()> {
    let count = rows_for(device) / 3;
    let (distinct, queries) = (Rows::gaussian([count, 32], 1), Rows::gaussian([QUERIES, 32], 2));
    let (rows, ids) = (
        distinct.select((0..3 * count).map(|row| row % count)),
        Vec::from_iter((0..3 * count as i64).map(|row| row % count as i64)),
    );
    let truth = Reference::new(&distinct, &queries, Metric::L2).nearest(1);
    let graph = cagra::Index::build_with_ids(device, &rows, &ids, &cagra::IndexParams::new().degree(12))?;
    let width = graph.effort_for(1, 0.9)?.expect("walks reach that");
    assert!(recall(&search(&graph, &queries, 1, &Request::new().width(width))?, &truth) >= 0.9 - SLACK);
    let lists = ivf::Index::build_with_ids(device, &rows, &ids, &ivf::IndexParams::new())?;
    assert_recalls(&lists, (&queries, &truth), &[1], &Request::new())
}

/// So would its siblings, which a new query does not have.
fn where_rows_come_in_families(device: &Device) -> Result<()> {
    let (count, queries) = (rows_for(device), curved([QUERIES, 64], 24, 2));
    for (size, spread) in [(2, 0.01), (12, 0.15), (24, 0.05), (60, 0.15), (count / 70, 0.1)] {
        let (parents, noise) = (curved([count / size + 1, 64], 24, 1), Rows::gaussian([count, 64], 3));
        let rows = Rows::from_fn([count, 64], |row, column| {
            parents.row(row / size)[column] + spread * noise.row(row)[column]
        });
        let truth = Reference::new(&rows, &queries, Metric::L2).nearest(10);
        for index in both_kinds(device, &rows, Metric::L2)? {
            assert_recalls(&*index, (&queries, &truth), &[1, 10], &Request::new())?;
        }
    }
    Ok(())
}

/// Most siblings are too loose to stand out, as a token's are in overlapping windows of a text.
fn where_few_families_stand_out(device: &Device) -> Result<()> {
    let (count, size, latent) = (rows_for(device), 10, 24);
    let family = |count: usize, size: usize, seed| {
        let (parents, noise) =
            (Rows::gaussian([count / size, latent], seed), Rows::gaussian([count, latent], seed + 2));
        Rows::from_fn([count, latent], |row, column| {
            let spread = if (row / size).is_multiple_of(4) { 0.2 } else { 0.1 + 0.09 * (row % size) as f32 };
            parents.row(row / size)[column] + spread * noise.row(row)[column]
        })
    };
    let (rows, queries) = (family(count, size, 1), family(QUERIES, 1, 2));
    let truth = Reference::new(&rows, &queries, Metric::L2).nearest(10);
    both_kinds(device, &rows, Metric::L2)?
        .iter()
        .try_for_each(|index| assert_recalls(&**index, (&queries, &truth), &[1, 10], &Request::new()))
}

fn under_ip_once_a_few_long_rows_have_come_and_gone(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([rows_for(device), 64], 12, 1), curved([QUERIES, 64], 12, 2));
    let long = curved([rows.rows() / 80, 64], 12, 3).map(|value| 3.0 * value);
    let mut index = ivf::Index::build(device, &rows, &ivf::IndexParams::new().metric(Metric::InnerProduct))?;
    (0..long.rows())
        .step_by(25)
        .try_for_each(|first| index.add(&long.select(first..first + 25)).map(drop))?;
    let all = rows.followed_by(&long);
    assert_recalls(
        &index,
        (&queries, &Reference::new(&all, &queries, Metric::InnerProduct).nearest(10)),
        &[1, 10],
        &Request::new(),
    )?;
    index.remove(&Vec::from_iter(rows.rows() as i64..all.rows() as i64))?;
    assert_recalls(
        &index,
        (&queries, &Reference::new(&rows, &queries, Metric::InnerProduct).nearest(10)),
        &[1, 10],
        &Request::new(),
    )
}

/// Lists mix those, so a query's list has allowed rows though its own cluster has none.
fn where_a_filter_takes_whole_small_clusters(device: &Device) -> Result<()> {
    let (count, clusters) = (rows_for(device), rows_for(device) / 25);
    let (centres, noise) = (Rows::gaussian([clusters, 32], 1), Rows::gaussian([count + QUERIES, 32], 2));
    let all = Rows::from_fn([count + QUERIES, 32], |row, column| {
        centres.row(row % clusters)[column] + 0.1 * noise.row(row)[column]
    });
    let (rows, queries) = (all.select(0..count), all.select(count..count + QUERIES));
    let indexes = both_kinds(device, &rows, Metric::L2)?;
    for tenths in [3, 9] {
        let ids = Vec::from_iter((0..count).filter(|row| row % clusters % 10 < tenths).map(|row| row as i64));
        let allowed = rows.select(ids.iter().map(|&id| id as usize));
        let truth = Reference::new(&allowed, &queries, Metric::L2).ids(&ids).nearest(10);
        let request = Request::new().filter(&Filter::allow(&ids)?);
        indexes
            .iter()
            .try_for_each(|index| assert_recalls(&**index, (&queries, &truth), &[1, 10], &request))?;
    }
    Ok(())
}

fn for_many_neighbours(device: &Device) -> Result<()> {
    let make = |rows, seed| Rows::clustered([rows, 32], rows_for(device) / 150, seed);
    let (rows, queries) = (make(rows_for(device), 1), make(200, 2));
    let truth = Reference::new(&rows, &queries, Metric::L2).nearest(1_500);
    both_kinds(device, &rows, Metric::L2)?.iter().try_for_each(|index| {
        assert_recalls(&**index, (&queries, &truth), &[13, 260, 1_500], &Request::new())
    })
}

fn among_the_rows_of_a_filter(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([rows_for(device), 32], 10, 1), curved([600, 32], 10, 2));
    let indexes = both_kinds(device, &rows, Metric::L2)?;
    // The last two forbid whole regions, with the queries that lie there.
    let tests: [&dyn Fn(usize) -> bool; 5] = [
        &|row| row % 20 != 0,
        &|row| row % 3 == 0,
        &|row| row % 30 == 0,
        &|row| rows.row(row)[0] > 0.0,
        &|row| rows.row(row)[0] + rows.row(row)[1] < 1.0,
    ];
    for allows in tests {
        let ids = Vec::from_iter((0..rows.rows()).filter(|&row| allows(row)).map(|row| row as i64));
        let allowed = rows.select(ids.iter().map(|&id| id as usize));
        let truth = Reference::new(&allowed, &queries, Metric::L2).ids(&ids).nearest(10);
        let request = Request::new().filter(&Filter::allow(&ids)?);
        indexes.iter().try_for_each(|index| assert_recalls(&**index, (&queries, &truth), &[10], &request))?;
    }
    Ok(())
}

fn within_a_radius_that_holds_many_rows(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([rows_for(device), 32], 10, 1), curved([200, 32], 10, 2));
    let truth = Reference::new(&rows, &queries, Metric::L2).nearest(600);
    let index = ivf::Index::build(device, &rows, &ivf::IndexParams::new())?;
    for rank in [5, 599] {
        let radius = truth.row(0).1[rank];
        let inside = |query| {
            (0..rows.rows())
                .filter(|&row| {
                    warpnear_tests::distance(Metric::L2, queries.row(query), rows.row(row)) <= radius.into()
                })
                .count()
        };
        let found = index.range_search(&queries, radius, &ivf::SearchParams::new().recall(0.97))?;
        let share = found.ids.len() as f64 / (0..queries.rows()).map(inside).sum::<usize>() as f64;
        assert!((0.97 - SLACK..1.001).contains(&share), "{share} within the distance of rank {rank}");
    }
    Ok(())
}

fn of_the_rows_as_a_rough_codec_stores_them(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([rows_for(device), 96], 20, 1), curved([QUERIES, 96], 20, 2));
    for (codec, residual) in [("pq4x4", true), ("rpq16x4", true), ("pq24x4", false), ("sq4", true)] {
        let index = ivf::Index::build(
            device,
            &rows,
            &ivf::IndexParams::new().codec(codec.parse()?).residual(residual),
        )?;
        let stored =
            Rows::from_values(index.reconstruct(&Vec::from_iter(0..rows.rows() as i64))?.to_vec()?, 96);
        let truth = Reference::new(&stored, &queries, Metric::L2).nearest(100);
        // Rows with the same code tie, and any of them will do.
        for (k, asked) in [(1, 0.9), (10, 0.95), (100, 0.99)] {
            let found = search(&index, &queries, k, &Request::new().recall(asked))?;
            let near = |query| {
                found
                    .row(query)
                    .1
                    .iter()
                    .filter(|&&distance| distance <= 1.0001 * truth.row(query).1[k - 1])
                    .count()
            };
            let reached = (0..QUERIES).map(near).sum::<usize>() as f64 / (k * QUERIES) as f64;
            assert!(reached >= asked - SLACK, "{reached} for {asked} at k = {k} under {codec}");
        }
    }
    Ok(())
}

/// The promise could be kept by reading everything.
fn effort_is_small_where_the_data_has_structure(device: &Device) -> Result<()> {
    let rows = curved([rows_for(device), 16], 4, 1);
    let [lists, graph] = both_kinds(device, &rows, Metric::L2)?;
    assert!(lists.effort_for(10, 0.95)?.is_some_and(|probes| probes <= 8));
    assert!(graph.effort_for(10, 0.95)?.is_some_and(|width| width <= 32));
    let noise =
        ivf::Index::build(device, &Rows::gaussian([rows_for(device), 256], 1), &ivf::IndexParams::new())?;
    assert_eq!((noise.effort_for(10, 0.99)?, lists.effort_for(1, 1.0)?), (None, None));
    Ok(())
}

/// An index that was measured on the CPU gives the same results from the card's kernels.
fn a_card_cuts_probes_as_the_cpu_does(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([1_100, 8], 5, 1), curved([40, 8], 5, 2));
    let params = ivf::IndexParams::new().lists(24);
    let on_cpu = ivf::Index::build(&Device::cpu(), &rows, &params)?;
    let index = on_cpu.to_device(device)?;
    for (count, k) in [(40, 10), (2, 10), (3, 300)] {
        let (queries, request) = (queries.select(0..count), Request::new().recall(0.9));
        assert_eq!(search(&index, &queries, k, &request)?.ids, search(&on_cpu, &queries, k, &request)?.ids);
    }
    Ok(())
}

on_real_devices!(
    on_a_curved_surface,
    on_noise,
    on_tight_clusters_that_are_smaller_than_k,
    under_l1,
    under_ip_with_log_normal_lengths,
    where_each_row_is_there_thrice,
    where_rows_come_in_families,
    where_few_families_stand_out,
    under_ip_once_a_few_long_rows_have_come_and_gone,
    where_a_filter_takes_whole_small_clusters,
    for_many_neighbours,
    among_the_rows_of_a_filter,
    within_a_radius_that_holds_many_rows,
    of_the_rows_as_a_rough_codec_stores_them,
    effort_is_small_where_the_data_has_structure,
);
on_devices!(a_card_cuts_probes_as_the_cpu_does: simulator, simulator_hopper, cuda);
