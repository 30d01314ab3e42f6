//! Range search. A first search has little room for each query, and those whose rows did not fit get another.

use std::cmp::Reverse;

use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_extend, try_reserve};
use warpnear_core::{Error, Metric, Result};
use warpnear_kernels::simt::math::ordered_bits;
use warpnear_tensor::internal::finished;

use crate::goal::Goal;
use crate::picked::Picked;
use crate::scratch::Scratch;
use crate::{Neighbors, Vectors};

/// The first search's room for each query. A card sends it all to the host; the CPU is slower to search again.
const FIRST_ROOM_ON_CARD: usize = 64;
const FIRST_ROOM_ON_CPU: usize = 512;

/// A batch may have this many empty places, and one more for each result, before it is split.
const SPARE_ROOM: usize = 1 << 18;

/// The rows within a radius of each query, in host memory: nearest first, and then by id.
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

    /// The results of all queries, from those of groups that have each query's number once.
    #[doc(hidden)]
    pub fn of_groups(queries: usize, groups: &[(&[u32], Self)]) -> Result<Self> {
        let mut lists = try_collect((0..queries).map(|_| Vec::new()))?;
        for (numbers, found) in groups {
            for (query, &number) in numbers.iter().enumerate() {
                let (ids, distances) = found.of(query);
                lists[number as usize] =
                    try_collect(ids.iter().zip(distances).map(|(&id, &distance)| Hit { distance, id }))?;
            }
        }
        Self::of_lists(lists)
    }

    fn of_lists(lists: Vec<Vec<Hit>>) -> Result<Self> {
        let total = lists.iter().map(Vec::len).sum();
        let (mut offsets, mut ids, mut distances) = (vec![0], Vec::new(), Vec::new());
        try_reserve(&mut offsets, lists.len())?;
        try_reserve(&mut ids, total)?;
        try_reserve(&mut distances, total)?;
        for list in lists {
            ids.extend(list.iter().map(|hit| hit.id));
            distances.extend(list.iter().map(|hit| hit.distance));
            offsets.push(ids.len());
        }
        Ok(Self { offsets, ids, distances })
    }
}

#[derive(Clone, Copy)]
struct Hit {
    distance: f32,
    id: i64,
}

/// A query that is still to be answered, and the results that it gets room for.
#[derive(Clone, Copy)]
struct Open {
    query: usize,
    room: usize,
    /// The most results that its search looks hard enough for.
    ranks: usize,
}

impl Open {
    /// The next try, unless this one was fit for `count` results.
    fn after(self, count: usize) -> Option<Self> {
        if count <= self.ranks {
            return (count > self.room).then_some(Self { room: count, ..self });
        }
        let ranks = self.ranks << (2 * count.div_ceil(self.ranks).ilog2().div_ceil(2).max(1));
        Some(Self { room: ranks.max(count), ranks, ..self })
    }
}

/// A search for all rows within a radius.
pub struct RangeSearch<'a> {
    /// Where it runs. Its results and queries take a quarter of this.
    pub scratch: Scratch<'a>,
    /// What it measures.
    pub metric: Metric,
    /// The greatest distance that is kept, or under `ip` the least product.
    pub radius: f32,
}

/// Results with the same room for each query, and the room that each needs.
type Attempt = (Neighbors, Vec<u32>);

impl RangeSearch<'_> {
    /// For a search that can count the rows within a radius. It may only queue the work.
    ///
    /// If its effort grows with the results, it is told how many to expect: `first`, and more where it finds more.
    pub fn by_counts(
        &self,
        queries: Vectors<'_>,
        first: Option<usize>,
        search: impl Fn(Scratch<'_>, Vectors<'_>, usize, Goal<'_>) -> Result<()>,
    ) -> Result<RangeNeighbors> {
        let device = self.scratch.device;
        self.run(
            queries,
            [
                if device.is_cpu() { FIRST_ROOM_ON_CPU } else { FIRST_ROOM_ON_CARD },
                first.unwrap_or(usize::MAX),
            ],
            |queries, Open { room, ranks, .. }| {
                let (mut found, mut counts) = Goal::room_within(device, [queries.rows(), room])?;
                let goal = Goal::within(self.radius, found.as_mut()?, &mut counts);
                finished(device, search(self.inner(), queries, ranks, goal))?;
                Ok((found, counts.to_vec()?))
            },
        )
    }

    /// For one that can only find about the k nearest of `rows` rows: k grows from `first` until half of those are
    /// outside the radius, which leaves the others as well found as any nearest rows.
    pub fn by_ranks(
        &self,
        queries: Vectors<'_>,
        [first, rows]: [usize; 2],
        search: impl Fn(Scratch<'_>, Vectors<'_>, usize) -> Result<Neighbors>,
    ) -> Result<RangeNeighbors> {
        self.run(queries, [first.min(rows).max(1), usize::MAX], |queries, Open { room, .. }| {
            let found = search(self.inner(), queries, room)?;
            let middles = found.distances.view().slice_columns(room / 2..room / 2 + 1)?.to_vec()?;
            let needed =
                |middle: f32| if self.holds(middle) { rows.min(4 * room).max(room) } else { room } as u32;
            Ok((found, try_collect(middles.into_iter().map(needed))?))
        })
    }

    fn inner(&self) -> Scratch<'_> {
        self.scratch.less(self.scratch.bytes / 4)
    }

    fn holds(&self, distance: f32) -> bool {
        let sign = self.metric.sign();
        sign * distance <= sign * self.radius
    }

    fn run(
        &self,
        queries: Vectors<'_>,
        [room, ranks]: [usize; 2],
        search: impl Fn(Vectors<'_>, Open) -> Result<Attempt>,
    ) -> Result<RangeNeighbors> {
        if self.radius.is_nan() {
            return Err(Error::InvalidInput("the radius is NaN; supply a number".into()));
        }
        let mut open = try_collect((0..queries.rows()).map(|query| Open { query, room, ranks }))?;
        let mut lists = try_collect((0..queries.rows()).map(|_| Vec::new()))?;
        while !open.is_empty() {
            let (mut rest, mut crowded) = (open.as_slice(), Vec::new());
            while !rest.is_empty() {
                let batch;
                (batch, rest) = rest.split_at(self.batch_length(queries, rest));
                let (found, counts) = self.gather(queries, batch, &search)?;
                let room = batch[0].room;
                for ((&open, count), list) in batch.iter().zip(counts).zip(found) {
                    match (Open { room, ..open }).after(count as usize) {
                        Some(again) => try_extend(&mut crowded, [again])?,
                        None => lists[open.query] = list,
                    }
                }
            }
            crowded.sort_unstable_by_key(|open| (open.ranks, Reverse(open.room), open.query));
            open = crowded;
        }
        RangeNeighbors::of_lists(lists)
    }

    /// How many of the `open` queries, which need ever less room, are searched with the first.
    fn batch_length(&self, queries: Vectors<'_>, open: &[Open]) -> usize {
        let Open { room, ranks, .. } = open[0];
        let bytes = room * Neighbors::RESULT_BYTES + queries.bytes().columns() + 2 * size_of::<i64>();
        let (affordable, mut needed) = (self.scratch.bytes / 4 / bytes, 0);
        let is_dense = |&(before, open): &(usize, &Open)| {
            needed += open.room;
            open.ranks == ranks && (before + 1) * room <= 2 * needed + SPARE_ROOM
        };
        open.iter().take(affordable.max(1)).enumerate().take_while(is_dense).count()
    }

    /// The results of each query of the batch that had room for them all, and how many each has met.
    fn gather(
        &self,
        queries: Vectors<'_>,
        batch: &[Open],
        search: impl Fn(Vectors<'_>, Open) -> Result<Attempt>,
    ) -> Result<(Vec<Vec<Hit>>, Vec<u32>)> {
        let Open { query: first, room, .. } = batch[0];
        let numbers = try_collect(batch.iter().map(|open| open.query as i64))?;
        let is_run = numbers.is_sorted_by(|a, b| a + 1 == *b);
        let picked = (!is_run).then(|| Picked::new(queries, &numbers)).transpose()?;
        let queries = match &picked {
            Some(picked) => picked.vectors(),
            None => queries.slice_rows(first..first + batch.len())?,
        };
        let (found, counts) = search(queries, batch[0])?;
        let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
        let mut lists = try_collect(batch.iter().map(|_| Vec::new()))?;
        let rows = ids.par_chunks(room).zip(distances.par_chunks(room)).zip(&counts).zip(&mut lists);
        rows.try_for_each(|(((ids, distances), &count), list)| {
            self.sorted(ids.get(..count as usize).unwrap_or_default(), distances).map(|hits| *list = hits)
        })?;
        Ok((lists, counts))
    }

    /// Nearest first, and then by id.
    fn sorted(&self, ids: &[i64], distances: &[f32]) -> Result<Vec<Hit>> {
        let (mut hits, sign) = (Vec::new(), self.metric.sign());
        try_reserve(&mut hits, ids.len())?;
        let inside = ids.iter().zip(distances).filter(|&(&id, &distance)| id != -1 && self.holds(distance));
        hits.extend(inside.map(|(&id, &distance)| Hit { distance, id }));
        hits.sort_unstable_by_key(|hit| (ordered_bits(sign * hit.distance), hit.id));
        Ok(hits)
    }
}
