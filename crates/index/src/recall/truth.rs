//! The true neighbours of the queries that an index is measured with.

use warpnear_core::internal::try_collect;

use crate::{Neighbors, Result};

/// An index of no more rows than this is not measured, and its searches for a recall are exact.
pub const FEW_ROWS: usize = 1024;

/// How many of its own rows an index searches for.
pub const SAMPLE_ROWS: usize = 512;

/// How many neighbours of each it looks at.
pub const NEIGHBORS: usize = 100;

/// A stored row stands for a new query only without itself and its copies, which would lead a search straight to their
/// neighbours. Where they are more than this, new queries are likely to be copies too.
pub const LEFT_OUT: usize = 8;

/// Results in host memory, nearest first and without padding.
#[derive(Default)]
pub struct Truth {
    /// For each query, the rows and their distances.
    pub neighbors: Vec<Vec<(i64, f32)>>,
    /// For each, the rows that were left out of those.
    pub left_out: Vec<Vec<i64>>,
}

impl Truth {
    /// Adds the first `k` of what was `found`. Query `i` is the stored row `own[i]`, unless `own` is empty.
    pub fn extend(&mut self, found: &Neighbors, own: &[i64], k: usize) -> Result<()> {
        let (ids, distances, columns) = (found.ids.to_vec()?, found.distances.to_vec()?, found.ids.columns());
        for (query, (ids, distances)) in ids.chunks(columns).zip(distances.chunks(columns)).enumerate() {
            let all = || ids.iter().copied().zip(distances.iter().copied()).take_while(|&(id, _)| id != -1);
            let own = own.get(query).copied();
            let own_distance = all().find(|&(id, _)| Some(id) == own).map(|(_, distance)| distance);
            let copies = all().filter(|&(id, distance)| Some(distance) == own_distance && Some(id) != own);
            let left_out = Vec::from_iter(own.into_iter().chain(copies.map(|(id, _)| id)).take(LEFT_OUT));
            self.neighbors.push(try_collect(all().filter(|(id, _)| !left_out.contains(id)).take(k))?);
            self.left_out.push(left_out);
        }
        Ok(())
    }
}
