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

/// Siblings that stand out for one row in this many are taken to be the rule.
const CLEAR: usize = 8;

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

/// The results to leave out for each of some stored rows, given their distances, and its own place if it is among them.
///
/// In a dense region no jump shows where siblings end. So every row is taken to have as many as some rows clearly do.
pub fn groups_around<'a>(
    metric: Metric,
    each: impl Iterator<Item = (&'a [f32], Option<usize>)> + Clone,
) -> Vec<Range<usize>> {
    let clear = |(distances, own): (&[f32], Option<usize>)| {
        own.map_or(0..0, |own| group_around(metric, distances, own))
    };
    let groups = Vec::from_iter(each.clone().map(clear));
    let mut sizes = Vec::from_iter(groups.iter().map(Range::len));
    sizes.sort_unstable();
    let usual = sizes.iter().rev().nth(sizes.len() / CLEAR).copied().unwrap_or(0);
    let widened = groups.into_iter().zip(each).map(|(group, (distances, _))| match group.contains(&0) {
        true => 0..group.end.max(usual.min(distances.len() / 2)),
        false => group,
    });
    widened.collect()
}

/// The siblings that stand out around result number `own`.
fn group_around(metric: Metric, distances: &[f32], own: usize) -> Range<usize> {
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
