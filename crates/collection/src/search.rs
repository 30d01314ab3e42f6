//! Searching a collection.

use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_reserve, try_vec};
use warpnear_index::{NeighborsMut, Request};
use warpnear_tensor::MAX_ROWS;

use crate::collection::State;
use crate::{Collection, Condition, Error, Key, Result, StoredRow, Vectors, Where};

/// Each key is a cache miss or two, which is most of a large batch's time on a card.
const KEYS_FOR_A_THREAD: usize = 2048;

/// The `k` nearest rows of each query, nearest first, in host memory.
///
/// A query with fewer is padded with `None` and [`Metric::padding`](crate::Metric::padding).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Matches {
    /// How many results each query has.
    pub k: usize,
    /// Their keys, query after query.
    pub keys: Vec<Option<Key>>,
    /// The distance of each of those.
    pub distances: Vec<f32>,
}

impl Matches {
    /// One query's keys and distances, without the padding. It panics if there is no such query.
    pub fn of(&self, query: usize) -> impl Iterator<Item = (&Key, f32)> {
        let own = query * self.k..(query + 1) * self.k;
        self.keys[own.clone()].iter().flatten().zip(self.distances[own].iter().copied())
    }
}

impl Collection {
    /// Finds the `k` nearest rows of each query, at the collection's recall. The queries may be on any device.
    pub fn search<'a>(&self, queries: impl Into<Vectors<'a>>, k: usize) -> Result<Matches> {
        self.search_where(queries.into(), k, &Condition::always())
    }

    /// The same among the rows that pass one condition, or each query's own. It gives `k` rows whenever that many pass.
    pub fn search_where<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        conditions: impl Into<Where<'a>>,
    ) -> Result<Matches> {
        let state = self.state.read()?;
        let (slots, distances) = self.nearest(&state, queries.into(), k, conditions.into())?;
        let (catalog, mut keys) = (&state.catalog, Vec::new());
        try_reserve(&mut keys, slots.len())?;
        let key_at = |&slot: &i64| catalog.record(slot).map(|record| record.key.clone());
        slots.par_iter().with_min_len(KEYS_FOR_A_THREAD).map(key_at).collect_into_vec(&mut keys);
        Ok(Matches { k, keys, distances })
    }

    /// Like [`search_where`](Self::search_where), with the rows themselves and their distances, and no padding.
    ///
    /// Between a search and a [`get`](Self::get), another thread could replace a row with one that does not pass.
    pub fn retrieve<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        conditions: impl Into<Where<'a>>,
    ) -> Result<Vec<Vec<(StoredRow, f32)>>> {
        let (state, queries) = (self.state.read()?, queries.into());
        let k = k.min(state.catalog.len());
        let (slots, distances) = self.nearest(&state, queries, k, conditions.into())?;
        let found = try_collect(slots.iter().copied().filter(|&slot| slot != -1))?;
        let mut rows = state.rows_in(&found)?;
        let mut all = try_collect((0..queries.rows()).map(|_| Vec::new()))?;
        for (query, own) in all.iter_mut().enumerate() {
            let results = (query * k..(query + 1) * k).take_while(|&result| slots[result] != -1);
            *own =
                try_collect(results.map(|result| (rows.next().expect("each was read"), distances[result])))?;
        }
        Ok(all)
    }

    fn nearest(
        &self,
        state: &State,
        queries: Vectors<'_>,
        k: usize,
        conditions: Where<'_>,
    ) -> Result<(Vec<i64>, Vec<f32>)> {
        Error::check_range("k", k, 0..=MAX_ROWS)?;
        let filters = state.filters.filters(&state.catalog, conditions, queries.rows())?;
        let results = queries.rows().saturating_mul(k);
        let (mut slots, mut distances) = (try_vec(results)?, try_vec(results)?);
        let out = NeighborsMut::from_slices(&mut slots, &mut distances, [queries.rows(), k])?;
        state.kept.index.search_into(
            queries,
            &Request::new().recall(self.recall()).filters(&filters),
            out,
        )?;
        Ok((slots, distances))
    }
}
