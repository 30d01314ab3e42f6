//! The rows that an index measures itself with.

use std::ops::Range;

/// An index of no more rows than this is not measured, and its searches for a recall are exact.
pub const FEW_ROWS: usize = 1024;

/// How many of its own rows an index searches for.
pub const SAMPLE_ROWS: usize = 512;

/// How many neighbours of each it looks at.
pub const NEIGHBORS: usize = 100;

/// A stored row stands for a new query only without itself and its copies, which would lead a search straight to their
/// neighbours. Where they are more than this, new queries are likely to be copies too.
pub const LEFT_OUT: usize = 8;

/// The results to leave out: the query's `own` row, and others at its distance.
pub fn copies_around(distances: &[f32], own: usize) -> Range<usize> {
    let is_copy = |&&distance: &&f32| distance == distances[own];
    let start = own - distances[..own].iter().rev().take(LEFT_OUT - 1).take_while(is_copy).count();
    start
        ..own + 1 + distances[own + 1..].iter().take(LEFT_OUT - 1 - (own - start)).take_while(is_copy).count()
}
