//! The `hamming` metric, in all that takes it.

mod cagra;
mod exact;
mod graphs;
mod refusals;

use rand::Rng;
use warpnear_tests::{Found, Metric, Reference, Rows, random};

const HAMMING: Metric = Metric::Hamming;

/// Rows of `bytes` random bytes.
fn noise([rows, bytes]: [usize; 2], seed: u64) -> Rows {
    let mut random = random(seed);
    Rows::from_bytes([rows, bytes], |_, _| random.random())
}

/// Codes as hashing makes them: the signs of fixed projections of points in 12 dimensions.
fn hashes([rows, bytes]: [usize; 2], seed: u64) -> Rows {
    let (points, planes) = (Rows::gaussian([rows, 12], seed), Rows::gaussian([8 * bytes, 12], !0));
    let product = |row, bit| points.row(row).iter().zip(planes.row(bit)).map(|(a, b)| a * b).sum();
    Rows::from_fn([rows, 8 * bytes], product).signs()
}

/// Distances are whole numbers and ties go to the lower row, so there is only one right answer.
#[track_caller]
fn assert_nearest(base: &Rows, queries: &Rows, found: impl Into<Found>) {
    let found = found.into();
    let due = Reference::new(base, queries, HAMMING).nearest(found.k);
    assert_eq!(found.ids.len(), due.ids.len());
    for query in 0..queries.rows() {
        assert_eq!(found.row(query), due.row(query), "query {query}, {} × {} bytes", base.rows(), base.dim());
    }
}
