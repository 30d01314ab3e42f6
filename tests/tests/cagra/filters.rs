//! Filters, and rows that are removed.

use warpnear_cagra::{Filter, Index, IndexParams};
use warpnear_tests::{Device, Metric, Reference, Result, Rows, on_real_devices, sized};

use crate::{assert_recall, checked_recall, index_of, on_each_back_end, surface, width};

/// The recall among the rows with these ids, which are all that the search may find.
#[track_caller]
fn recall_among(
    index: &Index,
    [base, queries]: [&Rows; 2],
    ids: &[i64],
    filter: Option<&Filter>,
) -> Result<f64> {
    let allowed = base.select(ids.iter().map(|&id| id as usize));
    let params = filter.into_iter().fold(width(24), |params, filter| params.filter(filter));
    let found = index.search(queries, 5, &params)?;
    Ok(checked_recall(&Reference::new(&allowed, queries, Metric::L2).ids(ids), Metric::L2, found))
}

fn filters_and_removals_hide_rows(device: &Device) -> Result<()> {
    let rows = sized(device, [600, 3_000, 30_000]);
    let (base, queries) = (surface([rows, 12], 1), surface([sized(device, [4, 50, 50]), 12], 2));
    let mut index = index_of(device, &base, Metric::L2)?;
    let ids = |keep: fn(i64) -> bool| Vec::from_iter((0..rows as i64).filter(|&id| keep(id)));
    let (even, rare) = (Filter::deny(ids(|id| id % 2 == 1))?, Filter::allow(ids(|id| id % 50 == 0))?);
    assert!(recall_among(&index, [&base, &queries], &ids(|id| id % 2 == 0), Some(&even))? >= 0.99);
    assert!(recall_among(&index, [&base, &queries], &ids(|id| id % 50 == 0), Some(&rare))? == 1.0);

    // The same filters, which must forget what they knew of the index.
    index.remove(&ids(|id| id % 3 == 0))?;
    assert!(recall_among(&index, [&base, &queries], &ids(|id| id % 3 != 0), None)? >= 0.99);
    assert!(
        recall_among(&index, [&base, &queries], &ids(|id| id % 3 != 0 && id % 2 == 0), Some(&even))? >= 0.99
    );
    assert!(
        recall_among(&index, [&base, &queries], &ids(|id| id % 3 != 0 && id % 50 == 0), Some(&rare))? == 1.0
    );

    let reference = Reference::new(&base, &queries, Metric::L2);
    for (named, left) in [(vec![], vec![]), (vec![1, 3, 4, -9], vec![1, 4])] {
        let found = index.search(&queries, 5, &width(24).filter(&Filter::allow(named)?))?;
        reference.assert_exact_among(found, |_| left.clone());
    }
    Ok(())
}

/// All the rows around half of the queries are hidden, so their walks end among those.
fn fills_k_where_a_whole_region_is_hidden(device: &Device) -> Result<()> {
    let (rows, count) = sized(device, [(500, 6), (3_000, 60), (30_000, 200)]);
    let apart = |rows: Rows| {
        Rows::from_fn([rows.rows(), 12], |row, column| rows.row(row)[column] + (row % 2 * 4) as f32)
    };
    let (base, queries) = (apart(surface([rows, 12], 1)), apart(surface([count, 12], 2)));
    let (even, odd): (Vec<i64>, Vec<i64>) = (0..rows as i64).partition(|id| id % 2 == 0);
    let mut index = index_of(device, &base, Metric::L2)?;
    assert!(recall_among(&index, [&base, &queries], &odd, Some(&Filter::allow(&odd)?))? >= 0.99);
    index.remove(&odd)?;
    assert!(recall_among(&index, [&base, &queries], &even, None)? >= 0.99);
    Ok(())
}

on_each_back_end!(filters_and_removals_hide_rows, fills_k_where_a_whole_region_is_hidden);

fn a_filter_costs_no_recall(device: &Device) -> Result<()> {
    let rows = sized(device, [7_000, 7_000, 50_000]);
    let (base, queries) = (Rows::gaussian([rows, 20], 1), Rows::gaussian([200, 20], 2));
    let index = Index::build(device, &base, &IndexParams::new())?;
    let unfiltered = assert_recall(&index, [&base, &queries], 5, &width(24), 0.8)?;
    for one_in in [2, 3, 100, 1_000] {
        let ids = Vec::from_iter((0..rows as i64).step_by(one_in));
        let recall = recall_among(&index, [&base, &queries], &ids, Some(&Filter::allow(&ids)?))?;
        assert!(recall >= unfiltered - 0.02, "{recall} for one row in {one_in}, and {unfiltered} for all");
    }
    Ok(())
}

on_real_devices!(a_filter_costs_no_recall);
