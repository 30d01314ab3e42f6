//! Long rows, of which a card walks a 4-bit copy.

use warpnear_cagra::internal::Parts;
use warpnear_cagra::{Filter, Index, IndexParams, MatrixView, SearchParams};
use warpnear_search::internal::gpu::multiprocessors;
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, assert_error, fail_each_allocation,
    on_devices, sized,
};

use crate::{checked_recall, on_each_back_end, surface, width, with_parts};

/// So few links that a walk which is led astray misses rows, and that even one query's walk is not spread.
const DEGREE: usize = 12;
const K: usize = 8;
const WIDTH: usize = 32;

fn index_of(device: &Device, rows: &Rows, metric: Metric) -> Result<Index> {
    let builder = sized(device, [Device::cpu(), Device::cpu(), device.clone()]);
    Index::build(&builder, rows, &IndexParams::new().metric(metric).degree(DEGREE))?.to_device(device)
}

fn rows_and_queries(device: &Device, dim: usize) -> [Rows; 2] {
    let (rows, queries) = sized(device, [(800, 4), (2_000, 40), (20_000, 100)]);
    [surface([rows, dim], 1), surface([queries, dim], 2)]
}

/// The results of a search, which on a card must read the sketch.
#[track_caller]
fn sketched(index: &Index, queries: &Rows, params: &SearchParams) -> Result<Found> {
    let (found, kernels) = index.device().ledger().time_kernels(|| index.search(queries, K, params));
    assert!(
        index.device().is_cpu() || kernels.iter().any(|kernel| kernel.name == "walk_sketch"),
        "{index:?}"
    );
    found.map(Found::from)
}

/// Asserts that the sketch costs next to no recall, and returns that.
#[track_caller]
fn recall_as_without(
    index: &Index,
    reference: &Reference<'_>,
    queries: &Rows,
    params: &SearchParams,
) -> Result<f64> {
    let plain = with_parts(index.device(), index, Parts { levels: None, ..index.parts() })?;
    let without = checked_recall(reference, index.metric(), plain.search(queries, K, params)?);
    let with = checked_recall(reference, index.metric(), sketched(index, queries, params)?);
    assert!(with >= without - 0.005, "{index:?}: {with} with a sketch, and {without} without");
    Ok(with)
}

fn a_sketch_costs_no_recall(device: &Device) -> Result<()> {
    let cases = [
        (Metric::L2, ElementType::F32, 384),
        (Metric::Cosine, ElementType::F16, 131),
        (Metric::InnerProduct, ElementType::Bf16, 200),
        (Metric::Euclidean, ElementType::U8, 450),
    ];
    for (metric, element, dim) in cases {
        let [base, queries] = rows_and_queries(device, dim).map(|rows| rows.converted(element));
        let (index, reference) = (index_of(device, &base, metric)?, Reference::new(&base, &queries, metric));
        let recall = recall_as_without(&index, &reference, &queries, &width(WIDTH))?;
        assert!(recall >= 0.95, "{metric}: {recall}");
    }
    Ok(())
}

/// An index in which only the first row has links, to all others. Once that has left the beam, no walk can make up for
/// a wrong sketch.
fn star(device: &Device, rows: &Rows, metric: Metric, levels: Option<(&[f32], f32)>) -> Result<Index> {
    let (index, others) = (index_of(&Device::cpu(), rows, metric)?, rows.rows() - 1);
    let links = Vec::from_iter((1..=others as u32).chain(std::iter::repeat_n(u32::MAX, others * others)));
    let (links, parts) = (MatrixView::from_slice(&links, [others + 1, others])?, index.parts());
    let levels = levels.or(parts.levels);
    with_parts(device, &index, Parts { links, entries: &[0], intermediate_degree: others, levels, ..parts })
}

/// Too many for a card to spread the walks of a star.
fn unspread_queries(device: &Device) -> usize {
    sized(device, [3, 40, 40]).max(multiprocessors(device) / 3)
}

fn a_sketch_alone_keeps_the_nearest_rows(device: &Device) -> Result<()> {
    for (metric, dim) in [(Metric::L2, 137), (Metric::InnerProduct, 384), (Metric::Cosine, 520)] {
        let (base, queries) = (surface([200, dim], 1), surface([unspread_queries(device), dim], 2));
        let found = sketched(&star(device, &base, metric, None)?, &queries, &width(WIDTH))?;
        Reference::new(&base, &queries, metric).assert_exact(found);
    }
    Ok(())
}

/// Four rows and the queries have a value that the levels clamp to the bulk of its column.
fn a_query_far_outside_the_levels_walks_without_them(device: &Device) -> Result<()> {
    let (mut base, mut queries) = (surface([200, 144], 1), surface([unspread_queries(device), 144], 2));
    (100..104).for_each(|row| base.row_mut(row)[0] = 24.0);
    (0..queries.rows()).for_each(|query| queries.row_mut(query)[0] = 24.0);
    let origins = Vec::from_iter((0..144).map(|column| if column == 0 { -108.0 } else { 0.0 }));
    let index = star(device, &base, Metric::L2, Some((&origins, 3.0)))?;
    Reference::new(&base, &queries, Metric::L2).assert_exact(sketched(&index, &queries, &width(WIDTH))?);
    Ok(())
}

/// With the first levels all rows have one sketch, and with the second a few columns decide.
fn a_walk_that_its_sketch_misleads_goes_on_without(device: &Device) -> Result<()> {
    let [base, queries] = rows_and_queries(device, 144);
    let (index, reference) =
        (index_of(device, &base, Metric::L2)?, Reference::new(&base, &queries, Metric::L2));
    for sound_columns in [0, 3] {
        let origins = Vec::from_iter((0..144).map(|column| if column < sound_columns { 0.0 } else { 300.0 }));
        let misled = with_parts(device, &index, Parts { levels: Some((&origins, 16.0)), ..index.parts() })?;
        assert!(recall_as_without(&misled, &reference, &queries, &width(WIDTH))? >= 0.95);
    }
    Ok(())
}

/// Sixty rows differ by less than a level, but by several steps of the 8-bit grid.
fn rows_that_share_a_sketch_are_told_apart(device: &Device) -> Result<()> {
    let ([base, _], noise) = (rows_and_queries(device, 160), Rows::gaussian([64, 160], 3));
    let near = Rows::from_fn([64, 160], |row, column| base.row(0)[column] + 0.04 * noise.row(row)[column]);
    let (base, queries) = (base.followed_by(&near.select(0..60)), near.select(60..64));
    let (index, reference) =
        (index_of(device, &base, Metric::L2)?, Reference::new(&base, &queries, Metric::L2));
    recall_as_without(&index, &reference, &queries, &width(WIDTH)).map(drop)
}

fn a_sketch_follows_changes_and_is_saved(device: &Device) -> Result<()> {
    let [base, queries] = rows_and_queries(device, 150);
    let (rows, older) = (base.rows(), base.rows() - sized(device, [6, 300, 3_000]));
    let mut index = index_of(device, &base.select(0..older), Metric::L2)?;
    index.add(&base.select(older..rows))?;
    index.remove(&[1, 3])?;
    let queries = queries.followed_by(&base.select(rows - 2..rows));
    let left = Vec::from_iter((0..rows).filter(|row| row % 3 != 2 && ![1, 3].contains(row)));
    let (allowed, ids) =
        (base.select(left.iter().copied()), Vec::from_iter(left.iter().map(|&row| row as i64)));
    let params = width(WIDTH).filter(&Filter::deny((2..rows as i64).step_by(3))?);
    let reference = Reference::new(&allowed, &queries, Metric::L2).ids(&ids);
    assert!(recall_as_without(&index, &reference, &queries, &params)? >= 0.95);

    let loaded = Index::from_bytes(device, &index.to_bytes()?)?;
    assert_eq!(loaded.parts().levels, index.parts().levels);
    assert!(sketched(&loaded, &queries, &params)? == sketched(&index, &queries, &params)?);
    Ok(())
}

fn results_do_not_depend_on_the_batch(device: &Device) -> Result<()> {
    let count = sized(device, [35, 200, 9_000]);
    let (base, queries) =
        (Rows::gaussian([sized(device, [300, 1_000, 20_000]), 12], 1), Rows::gaussian([count, 12], 2));
    let [base, queries] = [base, queries].map(|rows| {
        Rows::from_fn([rows.rows(), 140], |row, column| {
            rows.row(row)[column % 12] * (1.0 + column as f32 / 140.0)
        })
    });
    let (index, queries) = (index_of(device, &base, Metric::L2)?, queries.spoiled([1]));
    let all = sketched(&index, &queries, &width(WIDTH))?;
    assert_eq!(all.row(1).0, [-1; K]);
    for part in [0..1, count - count / 10..count] {
        let found = sketched(&index, &queries.select(part.clone()), &width(WIDTH))?;
        assert_eq!(found.ids, all.ids[K * part.start..K * part.end]);
    }
    Ok(())
}

fn only_rows_that_gain_by_one_get_a_sketch(device: &Device) -> Result<()> {
    let has_levels = |rows: &Rows, metric| {
        Ok::<_, warpnear_cagra::Error>(index_of(device, rows, metric)?.parts().levels.is_some())
    };
    assert!(has_levels(&surface([600, 129], 1), Metric::L2)?);
    assert!(!has_levels(&surface([600, 128], 1), Metric::L2)?);
    assert!(!has_levels(&surface([600, 129], 1), Metric::L1)?);
    // A few long rows have the largest products of many queries.
    let mut uneven = surface([2_000, 129], 1);
    (0..3).for_each(|row| uneven.row_mut(row).iter_mut().for_each(|value| *value *= 8.0));
    let index = index_of(device, &uneven, Metric::InnerProduct)?;
    assert!(index.parts().grid.is_some() && index.parts().levels.is_none());
    // The rows of each group are within a level of each other.
    let (centres, noise) = (Rows::gaussian([6, 129], 1), Rows::gaussian([600, 129], 2));
    let groups =
        Rows::from_fn([600, 129], |row, column| centres.row(row % 6)[column] + 0.15 * noise.row(row)[column]);
    let index = index_of(device, &groups, Metric::L2)?;
    assert!(index.parts().grid.is_some() && index.parts().levels.is_none());
    Ok(())
}

fn levels_are_checked_and_memory_may_be_short(device: &Device) -> Result<()> {
    let (base, queries) = (surface([200, 130], 1), surface([2, 130], 2));
    let mut index = index_of(&Device::cpu(), &base, Metric::L2)?;
    for levels in [(&[0.0; 129][..], 8.0), (&[f32::NAN; 130], 8.0), (&[0.0; 130], 0.0)] {
        assert_error(
            with_parts(device, &index, Parts { levels: Some(levels), ..index.parts() }),
            &["levels"],
        );
    }
    let copy = fail_each_allocation(device, &mut index, |index| index.to_device(device), |_| Ok(()))?;
    Reference::new(&base, &queries, Metric::L2).assert_exact(sketched(&copy, &queries, &width(64))?);
    // A row's 130 columns are padded to 192.
    let plain = with_parts(device, &index, Parts { levels: None, ..index.parts() })?;
    assert_eq!((copy.memory_bytes() - plain.memory_bytes()) / 200 / 32, 96 / 32);
    Ok(())
}

on_each_back_end!(a_sketch_follows_changes_and_is_saved);
on_devices!(only_rows_that_gain_by_one_get_a_sketch: cpu, cuda);

macro_rules! on_cards {
    ($($body:ident),+ $(,)?) => { $(on_devices!($body: simulator, cuda);)+ };
}

on_cards!(
    a_sketch_costs_no_recall,
    a_query_far_outside_the_levels_walks_without_them,
    a_sketch_alone_keeps_the_nearest_rows,
    a_walk_that_its_sketch_misleads_goes_on_without,
    rows_that_share_a_sketch_are_told_apart,
    results_do_not_depend_on_the_batch,
    levels_are_checked_and_memory_may_be_short,
);
