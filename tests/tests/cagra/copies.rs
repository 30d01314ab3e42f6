//! Rows that the 8-bit copy cannot tell apart.

use warpnear_cagra::internal::Parts;
use warpnear_cagra::{Filter, Ids, Index, IndexParams, MatrixView, SearchParams};
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, is_simulated, on_devices, on_real_devices,
    sized,
};

use crate::{assert_recall, assert_sound, index_of, on_each_back_end, surface, width};

/// `count` near copies of the first row.
fn near_copies(base: &Rows, count: usize, noise: f32) -> Rows {
    let shifts = Rows::gaussian([count, base.dim()], 5);
    Rows::from_fn([count, base.dim()], |row, column| base.row(0)[column] + noise * shifts.row(row)[column])
}

/// The first row is made the longest, so that its copies have the largest products with each other too.
fn normal_rows(shape: [usize; 2]) -> Rows {
    let mut rows = Rows::gaussian(shape, 1);
    rows.row_mut(0).fill(2.5);
    rows
}

/// The index, with codes on a grid that holds all of its rows, whatever a trial would say of that.
fn with_codes(device: &Device, index: &Index) -> Result<Index> {
    let centre = vec![0.0; index.dim()];
    let step = if index.metric() == Metric::Cosine { 1.0 } else { 5.5 } / 127.0;
    let coded = crate::with_parts(device, index, Parts { grid: Some((&centre, step)), ..index.parts() })?;
    assert_eq!(coded.parts().grid.map(|(_, step)| step), Some(step));
    Ok(coded)
}

fn walks_of(index: &Index, queries: &Rows, k: usize, params: &SearchParams) -> Result<(Found, Vec<String>)> {
    let (found, kernels) = index.device().ledger().time_kernels(|| index.search(queries, k, params));
    Ok((found?.into(), kernels.iter().map(|kernel| kernel.name.to_string()).collect()))
}

/// Fewer than a search measures, more than that, and more than its beam holds.
fn added_near_copies_are_found_by_their_own_vectors(device: &Device) -> Result<()> {
    let (rows, crowds) = sized(device, [(300, &[60][..]), (3_000, &[40, 100]), (3_000, &[20, 50, 100, 700])]);
    let base = normal_rows([rows, 8]);
    for &metric in sized(device, [&[Metric::L2], Metric::NUMERIC, Metric::NUMERIC]) {
        let params = IndexParams::new().metric(metric).degree(sized(device, [8, 32, 32]));
        let older = with_codes(device, &Index::build(&Device::cpu(), &base, &params)?)?;
        for &crowd in crowds {
            let (mut index, copies) = (older.to_device(device)?, near_copies(&base, crowd, 1e-3));
            index.add(&copies)?;
            assert_sound(&index)?;
            // So many may have had the graph built again, and its codes dropped.
            let coded = with_codes(device, &index)?;
            let (all, queries) =
                (base.followed_by(&copies), copies.select(0..sized(device, [6, crowd.min(100), crowd])));
            let reference = Reference::new(&all, &queries, metric);
            for (k, params) in
                [(1, SearchParams::new()), (10, width(32)), (1, width(sized(device, [100, 1_024, 1_024])))]
            {
                for index in [&coded].into_iter().chain(index.parts().grid.is_none().then_some(&index)) {
                    let found = Found::from(index.search(&queries, k, &params)?);
                    reference.assert_exact(found.clone());
                    let own = rows as i64..(rows + queries.rows()) as i64;
                    assert!(metric == Metric::InnerProduct || found.ids.iter().copied().step_by(k).eq(own));
                }
            }
        }
    }
    Ok(())
}

/// Long codes have a kernel of their own, and most of their values differ between copies.
fn near_copies_at_build_are_found_under_every_metric(device: &Device) -> Result<()> {
    let (rows, crowd) = sized(device, [(300, 50), (1_200, 200), (30_000, 300)]);
    for (&metric, dim) in Metric::NUMERIC.iter().zip([8, 300, 20, 8, 300]) {
        let mut base = surface([rows, dim], 1);
        base.row_mut(0).iter_mut().for_each(|value| *value = 2.0 * value.signum());
        let copies = near_copies(&base, crowd, 2e-3);
        let (all, queries) = (base.followed_by(&copies), copies.select(0..sized(device, [3, 60, crowd])));
        let index = with_codes(device, &index_of(device, &all, metric)?)?;
        let reference = Reference::new(&all, &queries, metric);
        reference.assert_exact(index.search(&queries, 3, &width(16))?);
        let odd = Filter::allow((1..all.rows() as i64).step_by(2))?;
        let found = index.search(&queries, 3, &width(16).filter(&odd))?;
        reference.assert_exact_among(found, |_| (1..all.rows()).step_by(2));
    }
    Ok(())
}

/// Among so many rows that a wider walk is quicker than an exact search. The other queries keep their results.
fn a_query_in_doubt_is_walked_again(device: &Device) -> Result<()> {
    let (rows, degree) = sized(device, [(2_000, 8), (9_000, 16), (30_000, 16)]);
    let base = surface([rows, 8], 1);
    let all = base.followed_by(&near_copies(&base, 24, 1e-3));
    let params = IndexParams::new().metric(Metric::L1).degree(degree).intermediate_degree(32);
    let index = with_codes(device, &Index::build(&Device::cpu(), &all, &params)?)?;
    let (copies, others) = (all.select(rows..rows + sized(device, [4, 24, 24])), surface([3, 8], 2));
    let found = Found::from(index.search(&others.followed_by(&copies), 1, &width(12))?);
    assert_eq!(found.ids[..3], index.search(&others, 1, &width(12))?.ids.to_vec()?);
    assert!(found.ids[3..].iter().copied().eq(rows as i64..(rows + copies.rows()) as i64));
    Ok(())
}

/// A little outside the grid, and only in one column, in which alone they differ.
fn rows_outside_the_grid_are_told_apart(device: &Device) -> Result<()> {
    let (rows, more) = sized(device, [(270, 40), (2_100, 300), (17_000, 3_000)]);
    for &metric in sized(device, [&[Metric::L1], Metric::NUMERIC, Metric::NUMERIC]) {
        let base = surface([rows, 12], 1);
        let outside = Rows::from_fn([more, 12], |row, column| match column {
            0 => 2.1 + 0.8 * row as f32 / more as f32,
            _ => base.row(0)[column],
        });
        let all = base.followed_by(&outside);
        let queries = outside.select((0..more).step_by(more / sized(device, [4, 50, 50])));
        let params = IndexParams::new().metric(metric).degree(sized(device, [8, 32, 32]));
        let mut index = Index::build(&Device::cpu(), &base, &params)?.to_device(device)?;
        let tight = index.parts().grid.map(|(centre, step)| (centre.to_vec(), step));
        index.add(&outside)?;
        assert_recall(&index, [&all, &queries], 5, &width(32), 0.99)?;
        // A file may hold rows that its grid does not.
        let grid = tight.as_ref().map(|(centre, step)| (&centre[..], *step));
        let loaded = crate::with_parts(device, &index, Parts { grid, ..index.parts() })?;
        assert_recall(&loaded, [&all, &queries], 5, &width(32), 0.99)?;
    }
    Ok(())
}

on_each_back_end!(
    added_near_copies_are_found_by_their_own_vectors,
    near_copies_at_build_are_found_under_every_metric,
    a_query_in_doubt_is_walked_again,
    rows_outside_the_grid_are_told_apart,
);

/// Without the codes, only the links lead to the right copy.
fn added_near_copies_are_linked_to_their_nearest(device: &Device) -> Result<()> {
    let base = normal_rows([3_000, 8]);
    let (mut index, copies) =
        (Index::build(device, &base, &IndexParams::new())?, near_copies(&base, 1_000, 1e-3));
    for first in (0..1_000).step_by(50) {
        index.add(&copies.select(first..first + 50))?;
    }
    assert!(index.parts().grid.is_some());
    let index = crate::with_parts(device, &index, Parts { grid: None, ..index.parts() })?;
    assert_recall(
        &index,
        [&base.followed_by(&copies), &copies.select((0..1_000).step_by(5))],
        10,
        &width(32),
        0.99,
    )
    .map(drop)
}

/// Too rare to make NN-Descent round finely. An outlier leaves the index without codes.
fn a_rare_crowd_is_linked_to_its_nearest(device: &Device) -> Result<()> {
    let mut base = surface([sized(device, [9_000, 9_000, 100_000]), 40], 1);
    base.row_mut(17)[3] = -1e4;
    let crowd = sized(device, [100, 100, 400]);
    let copies = near_copies(&base, crowd, 1e-4);
    let all = base.followed_by(&copies);
    let index = Index::build(device, &all, &IndexParams::new().degree(16))?;
    assert!(index.parts().grid.is_none());
    assert_recall(&index, [&all, &copies], 3, &SearchParams::new(), 0.99).map(drop)
}

/// One stray link leads into the crowd, from the far end of a line of rows.
fn a_rare_crowd_gets_an_entry(device: &Device) -> Result<()> {
    let (line, crowd) = (40_000, 14);
    let all = Rows::from_fn([line + crowd, 1], |row, _| match row.checked_sub(line) {
        None => row as f32,
        Some(copy) => -9.0 + copy as f32 * 1e-4,
    });
    let graph = (0..line + crowd).flat_map(|row| match row.checked_sub(line) {
        None => [row.max(1) - 1, row + 1, row.max(2) - 2, (row + 2).min(line - 1)],
        Some(copy) => [1, 2, 3, 4].map(|ahead| line + (copy + ahead) % crowd),
    });
    let graph = Vec::from_iter(graph.map(|row| row as i64));
    let graph = MatrixView::from_slice(&graph, [line + crowd, 4])?;
    let index = Index::from_graph(device, &all, graph, Ids::NEXT, &IndexParams::new().degree(8))?;
    assert_recall(&index, [&all, &all.select(line..line + crowd)], 1, &SearchParams::new(), 1.0).map(drop)
}

/// In so many dimensions that walks on the rows themselves would miss some.
fn a_crowd_does_not_cost_an_index_its_codes(device: &Device) -> Result<()> {
    let base = surface([2_500, 100], 1);
    let copies = near_copies(&base, 1_000, 1e-3);
    let index = Index::build(device, &base.followed_by(&copies), &IndexParams::new())?;
    assert!(index.parts().grid.is_some());
    assert!(index.search(&copies, 1, &SearchParams::new())?.ids.to_vec()?.into_iter().eq(2_500..3_500));
    Ok(())
}

on_real_devices!(
    added_near_copies_are_linked_to_their_nearest,
    a_rare_crowd_is_linked_to_its_nearest,
    a_rare_crowd_gets_an_entry,
    a_crowd_does_not_cost_an_index_its_codes
);

/// The crowds need more places than a search always measures, and more than the beam has.
fn a_spread_walk_measures_what_is_in_doubt(device: &Device) -> Result<()> {
    let base = normal_rows([sized(device, [500, 3_000, 20_000]), 8]);
    for (&metric, crowd) in Metric::NUMERIC.iter().zip([20, 120, 25, 120, 45]) {
        let copies = near_copies(&base, crowd, 1e-3);
        let all = base.followed_by(&copies);
        let index = with_codes(device, &index_of(device, &all, metric)?)?;
        for copy in crowd - sized(device, [1, 2, 20])..crowd {
            let query = copies.select([copy]);
            let (found, kernels) = walks_of(&index, &query, 2, &width(64))?;
            assert!(kernels.iter().any(|name| name == "walk_spread"));
            Reference::new(&all, &query, metric).assert_exact(found);
        }
    }
    Ok(())
}
on_devices!(a_spread_walk_measures_what_is_in_doubt: simulator_roomy, cuda);

/// Bytes tie often, but their codes are exact.
fn ordinary_queries_are_not_searched_twice(device: &Device) -> Result<()> {
    let (rows, count) = if is_simulated(device) { (500, 8) } else { (50_000, 2_000) };
    let bits = |rows: &Rows| rows.map(|value| f32::from(value > 0.0)).converted(ElementType::U8);
    let (base, queries) = (surface([rows, 24], 1), surface([count, 24], 2));
    let (base_bits, query_bits) = (bits(&base), bits(&queries));
    let cases = Metric::NUMERIC.iter().map(|&metric| (metric, &base, &queries));
    for (metric, base, queries) in cases.chain([(Metric::L2, &base_bits, &query_bits)]) {
        let (_, kernels) = walks_of(&index_of(device, base, metric)?, queries, 10, &width(64))?;
        assert!(kernels.iter().all(|name| name != "copy_rows"), "{metric}: {kernels:?}");
    }
    Ok(())
}
on_devices!(ordinary_queries_are_not_searched_twice: simulator, cuda);
