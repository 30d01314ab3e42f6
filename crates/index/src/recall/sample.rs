//! The rows that an index measures itself with.

use std::ops::Range;

use crate::Metric;

/// An index of no more rows than this is not measured, and its searches for a recall are exact.
pub const FEW_ROWS: usize = 1024;

/// How many of its own rows an index searches for.
pub const SAMPLE_ROWS: usize = 512;

/// How many neighbours of each it looks at.
pub const NEIGHBORS: usize = 100;

/// A stored row stands for a new query only without itself, its copies and its siblings, such as the other chunks of
/// its document. Those would lead a search straight to their neighbours. A larger group than this is a
/// [`Family`](super::Family), which new queries may fall into as well.
pub const LEFT_OUT: usize = 16;

/// Siblings end where the next row is this many times as far away.
const JUMP: f32 = 1.25;

/// Whether siblings end between two distances from a stored row, whose nearest row is at `first`.
#[inline]
pub(super) fn is_jump(metric: Metric, first: f32, distances: [f32; 2]) -> bool {
    // A count of bits is their squared distance. It rises in whole steps, and one of those is no jump.
    let is_squared = metric.has_product_bound() && !metric.is_root() || metric.reads_bits();
    let step = if metric.reads_bits() { 1.0 } else { 0.0 };
    // Among rows of one length, a product falls as the squared distance rises.
    let [inside, outside] =
        distances.map(|distance| if metric.is_similarity() { first - distance } else { distance });
    outside - step > inside * if is_squared { JUMP * JUMP } else { JUMP }
}

/// The results to leave out, of those with these distances from the stored row that is result number `own`.
pub fn group_around(metric: Metric, distances: &[f32], own: usize) -> Range<usize> {
    let mut ends = own + 1..distances.len().min(LEFT_OUT + 1);
    if let Some(end) = ends.rfind(|&end| is_jump(metric, distances[0], [distances[end - 1], distances[end]]))
    {
        return 0..end;
    }
    let is_copy = |&&distance: &&f32| distance == distances[own];
    let start = own - distances[..own].iter().rev().take(LEFT_OUT - 1).take_while(is_copy).count();
    start
        ..own + 1 + distances[own + 1..].iter().take(LEFT_OUT - 1 - (own - start)).take_while(is_copy).count()
}
