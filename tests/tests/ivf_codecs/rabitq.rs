//! RaBitQ in an index: its distances are the published estimates, whichever way they are found.

use std::collections::HashMap;

use warpnear_ivf::{IdStorage, Originals};
use warpnear_search::Filter;
use warpnear_tests::rabitq::{Code, dot, minus, prepared};
use warpnear_tests::{assert_error, fail_each_allocation, on_devices, on_every_device, on_real_devices};

use super::*;

const METRICS: [Metric; 4] = [Metric::L2, Metric::InnerProduct, Metric::Cosine, Metric::Euclidean];

/// A distance as a score, of which the least is best. Euclidean ones are squared, as their rounding is.
fn score(metric: Metric, distance: f64) -> f64 {
    match metric {
        Metric::InnerProduct => -distance,
        Metric::Euclidean => distance * distance,
        _ => distance,
    }
}

/// For each query and id, the least and the greatest score that rounding may make of the estimate.
struct Estimates {
    metric: Metric,
    scores: Vec<HashMap<i64, [f64; 2]>>,
}

impl Estimates {
    /// The index's ids are row numbers of `rows`.
    fn new(index: &Index, rows: &Rows, queries: &Rows) -> Result<Self> {
        let (metric, dim, quantizer) =
            (index.metric(), index.dim(), index.quantizer()?.expect("it has codes"));
        let prepare = |row| prepared(metric, quantizer.parameters(), row);
        let queries = Vec::from_iter((0..queries.rows()).map(|query| prepare(queries.row(query))));
        let (mut scores, length) =
            (vec![HashMap::new(); queries.len()], |vector: &[f64]| dot(vector, vector).sqrt());
        let centroids = Vec::from_iter(index.centroids().to_vec()?.into_iter().map(f64::from));
        let typical = length(&centroids) / (index.lists() as f64).sqrt();
        for (list, centroid) in contents(index)?.into_iter().zip(centroids.chunks(dim)) {
            let weight = f64::from(index.is_residual());
            let centroid = Vec::from_iter(centroid.iter().map(|value| weight * value));
            for (code, id) in list.codes.chunks(index.code_bytes()).zip(list.ids) {
                let (code, row) =
                    (Code::read(code, dim, index.codec().bits() as usize), prepare(rows.row(id as usize)));
                for (query, scores) in queries.iter().zip(&mut scores) {
                    let ratio = typical / length(query);
                    let is_short = metric == Metric::InnerProduct && index.is_residual() && ratio > 2.0;
                    let factor = if is_short { ratio.log2().ceil().exp2() } else { 1.0 };
                    let longer = Vec::from_iter(query.iter().map(|value| value * factor));
                    let estimate = score(metric, code.estimate(metric, &longer, [&row, &centroid]) / factor);
                    // A rotation moves a vector by a few roundings of its length.
                    let (whole, apart) = (
                        length(query) + length(&row),
                        length(&minus(query, &centroid)) + length(&minus(&row, &centroid)),
                    );
                    let moved = 2e-6 * whole;
                    let slack = moved * if metric == Metric::InnerProduct { whole } else { apart + moved };
                    scores.insert(id, [estimate - slack, estimate + slack]);
                }
            }
        }
        Ok(Self { metric, scores })
    }

    fn among(mut self, filter: &Filter) -> Self {
        self.scores.iter_mut().for_each(|scores| scores.retain(|&id, _| filter.allows(id)));
        self
    }

    /// Asserts that a query has found, in order and each once, all the rows that score below `limit`.
    #[track_caller]
    fn assert_all_below(&self, query: usize, (ids, distances): (&[i64], &[f32]), limit: f64) {
        let (metric, mut left) = (self.metric, self.scores[query].clone());
        let scores = Vec::from_iter(distances.iter().map(|&distance| score(metric, distance.into())));
        assert!(
            scores.is_sorted()
                && (metric == Metric::InnerProduct || distances.iter().all(|&given| given >= 0.0))
        );
        for (id, score) in ids.iter().zip(scores) {
            let [least, most] = left.remove(id).expect("an id is repeated or unknown");
            assert!(
                (least..=most).contains(&score),
                "{metric}, query {query}, id {id}: {score} is not {least} to {most}"
            );
        }
        let missed = left.iter().find(|(_, [_, most])| *most < limit);
        assert!(missed.is_none(), "{metric}: query {query} lacks {missed:?}, below {limit}");
    }

    #[track_caller]
    fn assert_nearest(&self, found: impl Into<Found>) {
        let found = found.into();
        for query in 0..found.ids.len() / found.k {
            let ((ids, distances), count) = (found.row(query), found.k.min(self.scores[query].len()));
            assert!(ids[count..].iter().all(|&id| id == -1));
            let limit = score(self.metric, distances[found.k - 1].into());
            self.assert_all_below(query, (&ids[..count], &distances[..count]), limit);
        }
    }
}

/// One query takes the direct scan, and many are screened.
fn distances_are_the_estimates(device: &Device) -> Result<()> {
    for (bits, dim) in (1..).zip([70, 33, 160, 16, 3, 40, 13, 1]) {
        let rows = Rows::clustered([sized(device, [150, 500, 2_000]), dim], 6, 1);
        let queries = Rows::clustered([sized(device, [64, 64, 130]), dim], 6, 2);
        for &metric in METRICS.iter().cycle().skip(bits as usize - 1).take(sized(device, [1, 4, 4])) {
            let index = built(device, &rows, &params(Codec::rq(bits)).metric(metric).residual(bits != 6))?;
            let (estimates, all) = (
                Estimates::new(&index, &rows, &queries)?,
                Found::from(index.search(&queries, 10, &every_list())?),
            );
            estimates.assert_nearest(all.clone());
            assert_eq!(
                Found::from(index.search(&queries.select([3]), 10, &every_list())?).row(0),
                all.row(3)
            );
        }
    }
    Ok(())
}

/// One bit has the largest corrections, and a screen that left them out would lose rows.
fn filters_radii_and_removals_keep_the_corrections(device: &Device) -> Result<()> {
    let count = sized(device, [200, 600, 5_000]);
    let (rows, queries) =
        (Rows::clustered([count, 24], 6, 1), Rows::clustered([sized(device, [64, 64, 200]), 24], 6, 2));
    for metric in METRICS {
        let mut index =
            built(device, &rows, &params(Codec::rq(1)).metric(metric).id_storage(IdStorage::Device32))?;
        index.remove(&Vec::from_iter((1..count as i64).step_by(5)))?;
        let index = Index::from_bytes(device, &index.to_bytes()?)?;
        let estimates = Estimates::new(&index, &rows, &queries)?;
        let radius = Found::from(index.search(&queries.select([0]), 12, &every_list())?).distances[11];
        let within = index.range_search(&queries, radius, &every_list())?;
        assert!(within.of(0).0.len() >= 12);
        (0..queries.rows()).for_each(|query| {
            estimates.assert_all_below(query, within.of(query), score(metric, radius.into()))
        });
        let few = Filter::allow((0..count as i64).step_by(count / 6))?;
        estimates.among(&few).assert_nearest(index.search(
            &queries.select(0..8),
            7,
            &SearchParams::new().filter(&few),
        )?);
    }
    Ok(())
}

fn scale_and_offset_change_no_estimate(device: &Device) -> Result<()> {
    let cases = [
        (1e5, 0.0, Metric::L2),
        (1e-6, 0.0, Metric::Euclidean),
        (1.0, 1e3, Metric::L2),
        (1.0, 30.0, Metric::Cosine),
        (1e-25, 0.0, Metric::Cosine),
    ];
    for (scale, offset, metric) in cases {
        let shifted = |count, seed| Rows::clustered([count, 20], 6, seed).map(|value| value * scale + offset);
        let (rows, queries) = (shifted(row_count(device), 1), shifted(64, 2));
        let index = built(device, &rows, &params(Codec::rq(2)).metric(metric))?;
        Estimates::new(&index, &rows, &queries)?.assert_nearest(index.search(&queries, 5, &every_list())?);
    }
    Ok(())
}

/// A CPU sums a lone query's products row by row, in runs of 32 dimensions.
#[test]
fn a_lone_query_gets_the_estimates_at_any_scale_or_offset() -> Result<()> {
    let ways = [(1.0, 0.0), (1e5, 0.0), (1e-6, 0.0), (1.0, 30.0)];
    for (bits, dim) in (1..).zip([128, 33, 300, 161, 256, 32, 95]) {
        for (&metric, (scale, offset)) in METRICS.iter().cycle().skip(bits as usize).zip(ways) {
            let shifted =
                |count, seed| Rows::clustered([count, dim], 6, seed).map(|value| value * scale + offset);
            let (rows, filter) = (shifted(1_500, 1), Filter::deny((0..1_500).step_by(7))?);
            let index = built(&Device::cpu(), &rows, &params(Codec::rq(bits)).metric(metric))?;
            for query in [shifted(1, 2), rows.select([8])] {
                let estimates = Estimates::new(&index, &rows, &query)?;
                estimates.assert_nearest(index.search(&query, 20, &every_list())?);
                estimates.among(&filter).assert_nearest(index.search(
                    &query,
                    3,
                    &every_list().filter(&filter),
                )?);
            }
        }
    }
    Ok(())
}

/// Their corrections, which are squares, are beyond f32.
fn euclidean_distances_survive_extreme_scales(device: &Device) -> Result<()> {
    for scale in [1e-25, 1e25] {
        let rows = Rows::gaussian([40, 20], 1).map(|value| value * scale);
        let index = built(device, &rows, &params(Codec::rq(8)).metric(Metric::Euclidean))?;
        let found = Found::from(index.search(&rows.select([7]), 2, &every_list())?);
        let truth = warpnear_tests::distance(Metric::Euclidean, rows.row(7), rows.row(found.ids[1] as usize));
        assert!(found.ids[0] == 7 && (f64::from(found.distances[1]) / truth - 1.0).abs() < 0.01, "{found:?}");
    }
    Ok(())
}

fn zero_and_spoiled_vectors_keep_their_promises(device: &Device) -> Result<()> {
    let (mut rows, mut queries) = (Rows::clustered([100, 20], 6, 1), Rows::clustered([64, 20], 6, 2));
    rows.row_mut(5).fill(0.0);
    queries.row_mut(1).fill(0.0);
    let index = built(device, &rows, &params(Codec::rq(1)).metric(Metric::Cosine))?;
    Estimates::new(&index, &rows, &queries)?.assert_nearest(index.search(&queries, 100, &every_list())?);
    assert_eq!(index.range_search(&queries, 1.0, &every_list())?.of(1).1, [1.0; 100]);
    for metric in METRICS {
        let index = built(device, &rows, &params(Codec::rq(1)).metric(metric))?;
        let found = Found::from(index.search(&queries.select(0..3).spoiled(0..3), 2, &every_list())?);
        assert_eq!((found.ids, found.distances), (vec![-1; 6], vec![metric.padding(); 6]));
    }
    Ok(())
}

fn a_row_that_is_its_centroid_is_measured_exactly(device: &Device) -> Result<()> {
    let (centroids, queries) = (Rows::gaussian([LISTS, 50], 1), Rows::gaussian([3, 50], 2));
    let mut index = Index::from_centroids(device, &centroids, &params(Codec::rq(1)).seed(5))?;
    index.add(&centroids)?;
    Reference::new(&centroids, &queries, Metric::L2).assert_exact(index.search(
        &queries,
        LISTS,
        &every_list(),
    )?);

    let copies = centroids.select(vec![0; sized(device, [200, 2_000, 2_000])]);
    let found = Found::from(built(device, &copies, &params(Codec::rq(3)))?.search(
        &copies.select([0]),
        30,
        &every_list(),
    )?);
    assert_eq!((found.ids, found.distances), (row_numbers(30), vec![0.0; 30]));
    Ok(())
}

fn the_longest_rows_are_searched(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([20, 65_536], 1), Rows::gaussian([12, 65_536], 2));
    let index = built(device, &rows, &params(Codec::rq(5)))?;
    Estimates::new(&index, &rows, &queries)?.assert_nearest(index.search(&queries, 3, &every_list())?);
    Ok(())
}

/// The first search finds a few of many rows that their codes cannot tell apart, and the bound has it go on.
fn the_error_bound_finds_each_near_copy(device: &Device) -> Result<()> {
    let (count, copies) = sized(device, [(1_500, 22), (4_000, 60), (40_000, 600)]);
    let near = Rows::gaussian([copies, 32], 3).map(|value| 1.0 + value / 10_000.0);
    let rows = Rows::gaussian([count, 32], 1).followed_by(&near);
    let asked = Vec::from_iter((count + copies - 8..count + copies).chain([9]));
    let (queries, own) =
        (rows.select(asked.iter().copied()), Vec::from_iter(asked.iter().map(|&row| row as i64)));
    for (metric, place) in [
        (Metric::L2, Originals::Host),
        (Metric::Cosine, Originals::Device),
        (Metric::Euclidean, Originals::Device),
    ] {
        // The index measures itself before it has the copies, and they are too few for it to do so again.
        let params = params(Codec::rq(8)).metric(metric).originals(place);
        let mut index = Index::build(&Device::cpu(), &rows.select(0..count), &params)?.to_device(device)?;
        index.add(&near)?;
        let search = SearchParams::new().probes(LISTS - 1);
        assert_ne!(index.search(&queries, 1, &search.clone().oversample(8.0))?.ids.to_vec()?, own);
        assert_eq!(index.search(&queries, 1, &search)?.ids.to_vec()?, own, "{metric}");
    }
    Ok(())
}

/// Unless it is lengthened, a short query's products drown in errors that are of the centroids' size.
fn short_queries_keep_their_products(device: &Device) -> Result<()> {
    let shifted = |count, seed| Rows::gaussian([count, 24], seed).map(|value| value + 1.0);
    let (rows, usual) = (shifted(row_count(device), 1), shifted(16, 2));
    let factor = |query: usize| [1.0, 1e-3, 1e-3, 1e-20, 0.0][query % 5];
    let queries = Rows::from_fn([16, 24], |query, column| factor(query) * usual.row(query)[column]);
    let index = built(device, &rows, &params(Codec::rq(7)).metric(Metric::InnerProduct))?;
    let (found, within) = (
        Found::from(index.search(&queries, rows.rows(), &every_list())?),
        index.range_search(&queries, 0.03, &every_list())?,
    );
    for query in 0..queries.rows() {
        let (ids, products) = found.row(query);
        for (&id, &product) in ids.iter().zip(products) {
            let truth =
                warpnear_tests::distance(Metric::InnerProduct, queries.row(query), rows.row(id as usize));
            assert!(
                (f64::from(product) - truth).abs() <= 0.7 * f64::from(factor(query)) + 1e-30,
                "query {query}"
            );
        }
        assert_eq!(within.of(query).1, &products[..products.partition_point(|&product| product >= 0.03)]);
    }
    assert!((1..rows.rows()).contains(&within.of(1).0.len()));
    Ok(())
}

fn a_failed_append_changes_nothing(device: &Device) -> Result<()> {
    let rows = rows_for(Codec::rq(3), 40, 1);
    let mut index = built(device, &rows, &params(Codec::rq(3)))?;
    let before = contents(&index)?;
    fail_each_allocation(
        device,
        &mut index,
        |index| index.add(&rows),
        |index| {
            assert_eq!(contents(index)?, before);
            Ok(())
        },
    )?;
    assert_eq!(index.len(), 80);
    Ok(())
}

#[test]
fn other_rotations_and_l1_are_refused() -> Result<()> {
    let (cpu, rows) = (Device::cpu(), rows_for(Codec::rq(2), 40, 1));
    assert_error(Index::train(&cpu, &rows, &params(Codec::rq(2)).metric(Metric::L1)), &["rq2", "l1"]);
    let seeded = |seed| {
        Index::from_centroids(&cpu, &rows.select([0]).map(|_| 0.0), &params(Codec::rq(2)).lists(1).seed(seed))
    };
    assert_error(seeded(1)?.merge(&seeded(2)?), &["differ", "training"]);
    Ok(())
}

on_every_device!(
    distances_are_the_estimates,
    filters_radii_and_removals_keep_the_corrections,
    scale_and_offset_change_no_estimate,
    zero_and_spoiled_vectors_keep_their_promises
);
on_devices!(euclidean_distances_survive_extreme_scales: cpu, simulator, cuda);
on_devices!(a_row_that_is_its_centroid_is_measured_exactly: cpu, simulator, cuda);
on_devices!(the_error_bound_finds_each_near_copy: cpu, simulator, cuda);
on_devices!(short_queries_keep_their_products: cpu, simulator, cuda);
on_devices!(a_failed_append_changes_nothing: cpu, simulator, cuda);
on_real_devices!(the_longest_rows_are_searched);
