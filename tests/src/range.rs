//! Checking a search by radius.

use std::collections::HashMap;

use warpnear_search::RangeNeighbors;

use crate::{Metric, Rows, distance};

/// Asserts that each query has found, nearest first, those of `rows` that are within the radius, but for near
/// ties with it. A row is its id and its values.
#[track_caller]
pub fn assert_range(
    found: &RangeNeighbors,
    rows: &[(i64, &[f32])],
    queries: &Rows,
    metric: Metric,
    radius: f32,
) {
    assert_eq!((found.queries(), found.offsets[found.queries()]), (queries.rows(), found.ids.len()));
    let sign = if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
    let (limit, slack) = (sign * f64::from(radius), 1e-4 * f64::from(radius.abs().clamp(1.0, 1e30)));
    for query in 0..queries.rows() {
        let (ids, distances) = found.of(query);
        assert!(distances.is_sorted_by_key(|&given| sign * f64::from(given)));
        let (mut matched, places) = (0, HashMap::<_, _>::from_iter(ids.iter().zip(0usize..)));
        for &(id, row) in rows {
            let truth = distance(metric, queries.row(query), row);
            let Some(&at) = places.get(&id) else {
                let is_due = truth.is_finite() && sign * truth < limit - slack;
                assert!(!is_due, "{metric}: query {query} lacks id {id} at {truth}");
                continue;
            };
            let given = f64::from(distances[at]);
            assert!(sign * given <= limit && (given - truth).abs() <= 1e-4 * truth.abs().max(1.0));
            matched += 1;
        }
        assert_eq!(matched, ids.len(), "{metric}: query {query} has a repeated or unknown id");
    }
}
