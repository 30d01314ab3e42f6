//! One thread's walks, with buffers that last from call to call.

use std::cell::Cell;

use bytemuck::cast_slice;
use warpnear_core::internal::try_reserve;
use warpnear_kernels::cagra::beam::row_of;
use warpnear_kernels::cagra::doubt::Blur;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::Neighbors;
use warpnear_search::internal::cpu::isa::Isa;
use warpnear_search::internal::cpu::simd::prefetch;
use warpnear_search::internal::cpu::{RowQuery, bits, distance_of, floats};
use warpnear_tensor::{Result, Vectors};

use super::beam::Beam;
use super::keep_sorted;
use super::screened::{Reading, Screener};
use crate::codes::CodedQuery;
use crate::walk::{Extras, Peers, Walk};

/// A thread keeps buffers of up to this many bytes, and a byte for every few rows of the graph that it walked last.
const KEPT_BYTES: usize = 1 << 20;
const ROWS_PER_KEPT_BYTE: usize = 4;

/// About this many bytes of candidates are on their way from memory, ahead of the one being measured.
const LEAD_BYTES: usize = 3072;

/// The walks of a batch.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub walk: &'a Walk<'a>,
    pub queries: Vectors<'a>,
    pub extras: Extras<'a>,
    /// The places of each query's nearest entries, unless its walk finds them.
    pub nearest: Option<&'a Neighbors>,
}

#[derive(Default)]
pub(super) struct Walker {
    pub path: Path,
    query: Vec<f32>,
    /// The exact keys of the candidates, with their rows.
    ranked: Vec<(f64, u32)>,
}

/// What a walk itself needs.
#[derive(Default)]
pub(super) struct Path {
    pub beam: Beam,
    coded: CodedQuery,
    screener: Screener,
    row: Vec<f32>,
    /// The keys and places of the nearest entries.
    starts: Vec<(f64, usize)>,
    rows: usize,
}

thread_local! {
    static IDLE: Cell<Option<Box<Walker>>> = const { Cell::new(None) };
}

impl Walker {
    /// Lends `work` this thread's own.
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let mut walker = IDLE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let outcome = work(&mut walker);
        let Self { path: Path { beam, screener, rows, .. }, ranked, .. } = &*walker;
        if beam.bytes() + screener.bytes() + 16 * ranked.capacity() <= KEPT_BYTES + rows / ROWS_PER_KEPT_BYTE
        {
            _ = IDLE.try_with(|idle| idle.set(Some(walker)));
        }
        outcome
    }

    /// Writes the candidates of one of the job's queries, padded, and returns its walk's count.
    pub fn list(&mut self, job: Job<'_>, number: usize, candidates: &mut [u32]) -> Result<u32> {
        let query = RowQuery::new(job.walk.metric, job.queries, number, &mut self.query);
        let blur = self.path.walk(job, number, query)?;
        let count = self.path.beam.finish(job.walk, blur);
        candidates.fill(NOWHERE);
        candidates.iter_mut().zip(&self.path.beam.keys).for_each(|(to, &key)| *to = row_of(key));
        Ok(count)
    }

    /// The same, but writes the nearest of those rows, and their exact distances.
    pub fn answer(&mut self, job: Job<'_>, number: usize, result: (&mut [i64], &mut [f32])) -> Result<u32> {
        let (Self { path, query, ranked }, Walk { rows, metric, .. }) = (self, *job.walk);
        let query = RowQuery::new(metric, job.queries, number, query);
        ranked.clear();
        let blur = path.walk(job, number, query)?;
        let count = path.beam.finish(job.walk, blur);
        if let Some(query) = query {
            // Under `ip` the codes' error is known too roughly.
            if let Some(blur) = blur.filter(|_| !metric.is_similarity()) {
                path.beam.keep_rivals(result.0.len(), blur);
            }
            let (keys, bytes) = (&path.beam.keys, rows.bytes());
            try_reserve(ranked, keys.len())?;
            let mut upcoming = keys.iter().map(|&key| bytes.host_row(row_of(key) as usize));
            let mut ask = |count| {
                upcoming.by_ref().take(count).for_each(|row| prefetch(&row[..row.len().min(LEAD_BYTES)]))
            };
            ask(LEAD_BYTES.div_ceil(bytes.columns()));
            for row in keys.iter().copied().map(row_of) {
                ask(1);
                ranked.push((query.key(rows, row as usize, &mut path.row), row));
            }
            ranked.sort_unstable_by(|a, b| a.partial_cmp(b).expect("finite vectors have a key"));
        }
        let found =
            ranked.iter().map(|&(key, row)| (key, row.into())).chain(std::iter::repeat((f64::INFINITY, -1)));
        for ((id, distance), (key, row)) in result.0.iter_mut().zip(result.1).zip(found) {
            (*id, *distance) = (row, distance_of(metric, key));
        }
        Ok(count)
    }
}

impl Path {
    /// Fills the beam, if the query is finite. Returns the error of the scores, unless they are exact.
    fn walk(&mut self, job: Job<'_>, number: usize, query: Option<RowQuery<'_>>) -> Result<Option<Blur>> {
        let Job { walk, extras: Extras { peers, left_out }, nearest, .. } = job;
        let Self { beam, coded, screener, row: buffer, starts, rows } = self;
        let left_out = left_out.map_or(&[][..], |rows| rows.host_row(number));
        *rows = walk.rows.rows();
        beam.clear(walk, walk.starts() + peers.map_or(0, |peers| peers.numbers.columns()) + left_out.len())?;
        left_out.iter().for_each(|&row| _ = beam.propose(row));
        beam.measured = beam.seen.len();
        let Some(query) = query else { return Ok(None) };
        let places = nearest.iter().flat_map(|nearest| nearest.ids.view().host_row(number));
        places
            .filter(|&&place| place != -1)
            .for_each(|&place| _ = beam.propose(walk.entries.rows[place as usize]));
        if nearest.is_none() && walk.screen.is_none() {
            starts.clear();
            starts.resize(walk.starts(), (f64::INFINITY, usize::MAX));
            query.each_key(walk.entries.vectors(), buffer, |key, place| keep_sorted(starts, (key, place)));
            let rows = starts.iter().filter_map(|&(_, place)| walk.entries.rows.get(place));
            rows.for_each(|&row| _ = beam.propose(row));
        }
        if let Some(Peers { numbers, first }) = peers {
            let peers = numbers.host_row(number).iter().filter(|&&peer| peer != NOWHERE);
            peers.for_each(|peer| _ = beam.propose(first as u32 + peer));
        }

        let bytes = |row: u32| walk.rows.bytes().host_row(row as usize);
        let query = match query {
            RowQuery::Numbers(query) => query,
            RowQuery::Bits(query) => {
                let settled = bits::counting(
                    #[inline(always)]
                    || {
                        beam.settle(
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
            let score = |row: u32| {
                let key = query.key(floats(walk.rows, row as usize..row as usize + 1, buffer));
                distance_of(walk.metric.ranking(), key) * walk.metric.padding().signum()
            };
            return beam.settle(walk, bytes, score).map(|()| None);
        };
        Isa::best(
            #[inline(always)]
            |isa| {
                coded.load(&codes.grid, walk.metric, query.values());
                let blur = coded.blur(walk.rows.dim(), walk.scrutiny.lossless);
                let settled = match walk.screen {
                    Some(screen) => {
                        let reading = Reading { isa, query: coded, codes, screen };
                        screener.start(walk, reading, blur, beam);
                        screener.settle(reading, beam)
                    }
                    None => beam.settle(
                        walk,
                        |row| cast_slice(codes.table.host_row(row)),
                        #[inline(always)]
                        |row| coded.score(isa, codes.table.host_row(row)),
                    ),
                };
                settled.map(|()| Some(blur))
            },
        )
    }
}
