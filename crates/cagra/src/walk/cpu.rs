//! Walks on the CPU: a thread for each query.

use rayon::prelude::*;
use warpnear_core::internal::{try_reserve, try_vec};
use warpnear_kernels::cagra::beam::{FOLLOWED, beam_key, row_of};
use warpnear_kernels::cagra::doubt::{Blur, IN_DOUBT, Rivals, Scrutiny};
use warpnear_kernels::search::key::{NO_KEY, NOWHERE};
use warpnear_search::internal::Scan;
use warpnear_search::internal::cpu::{RowQuery, bits, distance_of, floats, simd};
use warpnear_tensor::{Result, Vectors};

use super::{Ends, Extras, Peers, Walk};
use crate::codes::CodedQuery;

/// How many rows ahead of the one being measured are on their way from memory.
const LEAD: usize = 4;

/// The state of a walk, which the next one reuses.
#[derive(Default)]
struct Beam {
    /// In order, as the kernels have them.
    keys: Vec<u64>,
    /// A bit for each row of the graph, set for those in `seen`.
    marks: Vec<u64>,
    seen: Vec<u32>,
    /// The first of those are never measured.
    skipped: usize,
}

impl Beam {
    /// Empties the beam, and makes room for a walk that starts from this many rows.
    fn clear(&mut self, walk: &Walk<'_>, starts: usize) -> Result<()> {
        if self.marks.is_empty() {
            self.marks = try_vec(walk.rows.rows().div_ceil(64))?;
        }
        self.keys.clear();
        self.seen.drain(..).for_each(|row| self.marks[row as usize / 64] = 0);
        try_reserve(&mut self.keys, walk.width)?;
        try_reserve(&mut self.seen, starts)
    }

    #[inline(always)]
    fn propose(&mut self, row: u32) {
        let (word, bit) = (row as usize / 64, 1 << (row % 64));
        if row != NOWHERE && self.marks[word] & bit == 0 {
            self.marks[word] |= bit;
            self.seen.push(row);
        }
    }

    /// Walks on from the proposed rows. `bytes` are what `score` will read of a row.
    #[inline(always)]
    fn settle<'a>(
        &mut self,
        walk: &Walk<'_>,
        bytes: impl Fn(u32) -> &'a [u8],
        mut score: impl FnMut(u32) -> f32,
    ) -> Result<()> {
        // The links of every row before the `waiting` one have been followed.
        let (mut measured, mut waiting) = (self.skipped, 0);
        loop {
            let fresh = &self.seen[measured..];
            fresh.iter().take(LEAD).for_each(|&row| simd::prefetch(bytes(row)));
            for (place, &row) in fresh.iter().enumerate() {
                if let Some(&later) = fresh.get(place + LEAD) {
                    simd::prefetch(bytes(later));
                }
                let key = beam_key(score(row), row);
                if key < self.keys.get(walk.width - 1).copied().unwrap_or(NO_KEY) {
                    let rank = self.keys.partition_point(|&other| other < key);
                    self.keys.truncate(walk.width - 1);
                    self.keys.insert(rank, key);
                    waiting = waiting.min(rank);
                    simd::prefetch(bytemuck::cast_slice(walk.links.host_row(row)));
                }
            }
            measured = self.seen.len();
            let Some(skipped) = self.keys[waiting..].iter().position(|key| key & FOLLOWED == 0) else {
                return Ok(());
            };
            waiting += skipped;
            self.keys[waiting] |= FOLLOWED;
            try_reserve(&mut self.seen, walk.links.columns)?;
            walk.links.host_row(row_of(self.keys[waiting])).iter().for_each(|&link| self.propose(link));
        }
    }

    /// Returns the error of the scores, unless they are exact.
    fn walk(&mut self, walk: &Walk<'_>, query: RowQuery<'_>) -> Result<Option<Blur>> {
        let bytes = |row: u32| walk.rows.bytes().host_row(row as usize);
        let query = match query {
            RowQuery::Numbers(query) => query,
            RowQuery::Bits(query) => {
                let settled = bits::counting(
                    #[inline(always)]
                    || {
                        self.settle(
                            walk,
                            bytes,
                            #[inline(always)]
                            |row| bits::distance(query, bytes(row)) as f32,
                        )
                    },
                );
                return settled.map(|()| None);
            }
        };
        let Some(codes) = walk.codes else {
            let mut buffer = Vec::new();
            let score = |row: u32| {
                distance_of(
                    walk.metric.ranking(),
                    query.key(floats(walk.rows, row as usize..row as usize + 1, &mut buffer)),
                ) * walk.metric.padding().signum()
            };
            return self.settle(walk, bytes, score).map(|()| None);
        };
        let query = CodedQuery::new(&codes.grid, walk.metric, query.values());
        simd::vectorized(
            #[inline(always)]
            || {
                self.settle(
                    walk,
                    |row| bytemuck::cast_slice(codes.table.host_row(row)),
                    #[inline(always)]
                    |row| query.score(codes.table.host_row(row)),
                )
            },
        )?;
        Ok(Some(query.blur(walk.rows.dim(), walk.scrutiny.lossless)))
    }

    /// Writes the best wanted rows as the kernels do, and returns the walk's count.
    fn write(&mut self, walk: &Walk<'_>, blur: Option<Blur>, candidates: &mut [u32]) -> u32 {
        let [least, rank, most] = {
            let Scrutiny { least, rank, most, .. } = walk.scrutiny;
            [least, rank, most].map(|count| count as usize)
        };
        let last = self.keys.get(walk.width - 1).copied().unwrap_or(NO_KEY);
        self.keys.retain(|&key| walk.wanted.is_none_or(|wanted| wanted.has(row_of(key))));
        let of_rank = rank.checked_sub(1).and_then(|place| self.keys.get(place));
        let rivals = blur.zip(of_rank).map_or(Rivals::NONE, |(blur, &key)| blur.rivals(key));
        let chosen = self.keys.partition_point(|&key| key < rivals.all);
        candidates.fill(NOWHERE);
        candidates
            .iter_mut()
            .zip(&self.keys)
            .take(chosen.max(least))
            .for_each(|(to, &key)| *to = row_of(key));
        if chosen > most || last < rivals.close { IN_DOUBT } else { self.keys.len() as u32 }
    }
}

pub(super) fn run(
    walk: &Walk<'_>,
    queries: Vectors<'_>,
    Extras { peers, left_out }: Extras<'_>,
    ends: &mut Ends,
) -> Result<()> {
    let entries = Scan::new(walk.entries.vectors(), walk.metric.ranking());
    let nearest = entries.nearest(walk.inner(), queries, walk.starts())?.ids;
    let results =
        ends.candidates.buffer.host_mut().par_chunks_exact_mut(walk.kept).zip(ends.counts.host_mut());
    let starts = walk.starts()
        + peers.map_or(0, |peers| peers.numbers.columns())
        + left_out.map_or(0, |rows| rows.columns());
    results.enumerate().try_for_each_init(
        <(Beam, Vec<f32>)>::default,
        |(beam, buffer), (number, (candidates, count))| {
            beam.clear(walk, starts)?;
            left_out.iter().flat_map(|rows| rows.host_row(number)).for_each(|&row| beam.propose(row));
            beam.skipped = beam.seen.len();
            let mut blur = None;
            if let Some(query) = RowQuery::new(walk.metric, queries, number, buffer) {
                let places = nearest.view().host_row(number).iter().filter(|&&place| place != -1);
                places.for_each(|&place| beam.propose(walk.entries.rows[place as usize]));
                if let Some(Peers { numbers, first }) = peers {
                    let peers = numbers.host_row(number).iter().filter(|&&peer| peer != NOWHERE);
                    peers.for_each(|peer| beam.propose(first as u32 + peer));
                }
                blur = beam.walk(walk, query)?;
            }
            *count = beam.write(walk, blur, candidates);
            Ok(())
        },
    )
}
