//! Range search, as searches for ever more neighbours until the last is outside the radius.

use std::ops::Range;

use warpnear_core::{Device, Error, Metric, Result};

use crate::picked::Picked;
use crate::vectors::batches;
use crate::{Neighbors, NeighborsMut, Vectors};

/// The first search costs little more than one for a single neighbour.
const FIRST_K: usize = 32;

/// A query whose results are all within the radius is searched again for this many times more.
const WIDENING: usize = 8;

/// The rows within a radius of each query, nearest first, in host memory.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RangeNeighbors {
    /// Where each query's results start, and then where the last one's end.
    pub offsets: Vec<usize>,
    /// The ids, query after query.
    pub ids: Vec<i64>,
    /// The distance of each of those.
    pub distances: Vec<f32>,
}

impl RangeNeighbors {
    /// The number of queries.
    pub fn queries(&self) -> usize {
        self.offsets.len() - 1
    }

    /// One query's ids and distances. It panics if there is no such query.
    pub fn of(&self, query: usize) -> (&[i64], &[f32]) {
        let range = self.offsets[query]..self.offsets[query + 1];
        (&self.ids[range.clone()], &self.distances[range])
    }

    fn empty() -> Self {
        Self { offsets: vec![0], ids: Vec::new(), distances: Vec::new() }
    }

    fn push(&mut self, (ids, distances): (&[i64], &[f32])) -> Result<()> {
        if self.ids.try_reserve(ids.len()).and(self.distances.try_reserve(ids.len())).is_err() {
            let bytes = (self.ids.len() + ids.len()) * Neighbors::RESULT_BYTES;
            return Err(Error::OutOfMemory { device: Device::cpu().to_string(), bytes });
        }
        self.ids.extend_from_slice(ids);
        self.distances.extend_from_slice(distances);
        self.offsets.push(self.ids.len());
        Ok(())
    }
}

/// A range search that is made of searches for the nearest rows.
pub struct Widening<'a> {
    /// Where the searches run.
    pub device: &'a Device,
    /// What they rank by.
    pub metric: Metric,
    /// The greatest distance that is kept, or under `ip` the least product.
    pub radius: f32,
    /// No query has more results than this.
    pub most: usize,
}

impl Widening<'_> {
    /// The device for `run`'s searches, whose results and queries take the rest of the budget.
    pub fn searcher(device: &Device) -> Device {
        device.clone().with_scratch_budget(device.scratch_budget() / 4 * 3)
    }

    /// `search` writes the nearest rows of some queries on the device, and may only queue that work.
    pub fn run(
        &self,
        queries: Vectors<'_>,
        search: impl Fn(Vectors<'_>, NeighborsMut<'_>) -> Result<()>,
    ) -> Result<RangeNeighbors> {
        if self.radius.is_nan() {
            return Err(Error::InvalidInput("the radius is NaN; supply a number".into()));
        }
        let (mut settled, mut homes) = (RangeNeighbors::empty(), vec![0; queries.rows()]);
        let (mut open, mut k) = (Vec::from_iter(0..queries.rows() as i64), FIRST_K.min(self.most).max(1));
        while !open.is_empty() {
            let query_bytes = k * Neighbors::RESULT_BYTES + queries.bytes().columns() + size_of::<i64>();
            let mut still_open = Vec::new();
            for batch in batches(open.len(), self.device.scratch_budget() / 4 / query_bytes) {
                let found = self.nearest(queries, &open, batch.clone(), k, &search)?;
                let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
                for ((&query, ids), distances) in
                    open[batch].iter().zip(ids.chunks(k)).zip(distances.chunks(k))
                {
                    let inside = (0..k).take_while(|&at| ids[at] != -1 && self.holds(distances[at])).count();
                    if inside == k && k < self.most {
                        still_open.push(query);
                    } else {
                        homes[query as usize] = settled.queries();
                        settled.push((&ids[..inside], &distances[..inside]))?;
                    }
                }
            }
            (open, k) = (still_open, (k * WIDENING).min(self.most));
        }
        if homes.is_sorted() {
            return Ok(settled);
        }
        let mut ordered = RangeNeighbors::empty();
        homes.into_iter().try_for_each(|home| ordered.push(settled.of(home)))?;
        Ok(ordered)
    }

    fn holds(&self, distance: f32) -> bool {
        if self.metric == Metric::InnerProduct { distance >= self.radius } else { distance <= self.radius }
    }

    /// The `k` nearest rows of the queries that are named in a batch of `open`.
    fn nearest(
        &self,
        queries: Vectors<'_>,
        open: &[i64],
        batch: Range<usize>,
        k: usize,
        search: impl Fn(Vectors<'_>, NeighborsMut<'_>) -> Result<()>,
    ) -> Result<Neighbors> {
        let picked = (open.len() < queries.rows()).then(|| Picked::new(queries, &open[batch.clone()]));
        let picked = picked.transpose()?;
        let queries = match &picked {
            Some(picked) => picked.vectors(),
            None => queries.slice_rows(batch.clone())?,
        };
        Neighbors::filled_by(self.device, [batch.len(), k], |out| {
            out.fill_on(self.device, batch.len(), |out| search(queries, out))
        })
    }
}
