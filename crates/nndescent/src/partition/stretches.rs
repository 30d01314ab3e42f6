//! Cutting up a part that has too many rows. Mostly those are copies, which k-means cannot tell apart.

use rayon::prelude::*;
use warpnear_core::internal::try_collect;
use warpnear_tensor::Result;
use warpnear_tensor::internal::batches;

use super::Part;
use super::overlap::Nearest;

/// Stretches of at most `most` rows, given the `nearest` cell of each.
///
/// Rows that are equally far from one centroid count as copies. The first `k + 1` of them stay with the other rows, which
/// come last and cell by cell, so that those still meet each other.
pub(super) fn cut(part: &Part, nearest: &Nearest, most: usize, k: usize) -> Result<Vec<Part>> {
    let mut order =
        try_collect((0..part.members.len()).map(|place| (true, nearest.home(place), place as u32)))?;
    order.par_sort_unstable();
    for copies in order.chunk_by_mut(|a, b| a.1 == b.1) {
        copies.iter_mut().skip(k + 1).for_each(|(stays, ..)| *stays = false);
    }
    order.par_sort_unstable();
    let stretch = |range: std::ops::Range<usize>| {
        let mut places = try_collect(order[range].iter().map(|&(.., place)| place as usize))?;
        places.par_sort_unstable();
        Ok(Part {
            members: try_collect(places.iter().map(|&place| part.members[place]))?,
            turns: try_collect(places.iter().map(|&place| part.turns[place]))?,
        })
    };
    batches(part.members.len(), most).map(stretch).collect()
}
