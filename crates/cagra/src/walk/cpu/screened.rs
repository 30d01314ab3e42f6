//! The walk that measures only the neighbours whose link codes promise well.
//!
//! Following a row gives each neighbour a *floor*: its estimate less a margin for the error. Those whose floors are within the
//! beam's limit wait in a queue. Each turn measures only the best few, so most are ruled out by a later limit and never read.

use bytemuck::cast_slice;
use warpnear_core::internal::try_reserve;
use warpnear_kernels::cagra::beam::{beam_key, row_of, score_of};
use warpnear_kernels::cagra::doubt::Blur;
use warpnear_kernels::search::key::NO_KEY;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa};
use warpnear_search::internal::cpu::simd::prefetch;
use warpnear_tensor::Result;

use super::beam::Beam;
use super::queue::Queue;
use crate::codes::{CodedQuery, Codes};
use crate::link_codes::{Draft, Estimator, Screen};
use crate::walk::Walk;

/// Margins, in standard deviations: for a row that may join the beam, for one that may be a result, and for an entry.
const BEAM_MARGIN: f32 = 0.3;
const RESULT_MARGIN: f32 = 1.5;
const ENTRY_MARGIN: f32 = 2.0;

/// How many rows are measured for each that is followed.
const MEASURED_EACH_TURN: usize = 4;

/// How many rows, and how many entries, are on their way from memory ahead of the one being measured.
const LEAD: usize = 3;
const ENTRY_LEAD: usize = 2;

const CACHE_LINE: usize = 64;

/// One thread's buffers.
#[derive(Default)]
pub(super) struct Screener {
    estimator: Estimator,
    draft: Draft,
    /// A row may be there more than once.
    queue: Queue,
    entry_floors: Vec<[f32; BLOCK_ROWS]>,
    /// The keys of the floors of the entries that are to be measured, and those of the best so far.
    hopefuls: Vec<u64>,
    nearest_entries: Vec<u64>,
}

/// What a walk reads.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub isa: Isa,
    pub query: &'a CodedQuery,
    pub codes: &'a Codes,
    pub screen: Screen<'a>,
}

impl Reading<'_> {
    /// Measures the earliest proposed row, and returns true, if more than `lead` are waiting.
    #[inline(always)]
    fn measure_next(self, beam: &mut Beam, lead: usize) -> bool {
        let is_due = beam.seen.len() - beam.measured > lead;
        if is_due {
            let row = beam.seen[beam.measured];
            beam.offer(beam_key(self.query.score(self.isa, self.codes.table.host_row(row)), row));
            beam.measured += 1;
        }
        is_due
    }

    #[inline(always)]
    fn prefetch(self, row: u32) {
        prefetch(cast_slice(self.codes.table.host_row(row)));
    }
}

/// The score below which a key is less than this one.
#[inline(always)]
fn score_limit(key: u64) -> f32 {
    if key == NO_KEY { f32::INFINITY } else { score_of(key) }
}

#[inline(always)]
fn lanes(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros() as usize % BLOCK_ROWS)?;
        bits &= bits - 1;
        Some(lane)
    })
}

impl Screener {
    pub fn bytes(&self) -> usize {
        self.queue.bytes() + 8 * self.hopefuls.capacity() + 4 * BLOCK_ROWS * self.entry_floors.capacity()
    }

    /// Readies it for a query, and proposes the nearest entries.
    #[inline(always)]
    pub fn start(&mut self, walk: &Walk<'_>, reading: Reading<'_>, blur: Blur, beam: &mut Beam) {
        let Self { estimator, entry_floors, hopefuls, nearest_entries: nearest, .. } = self;
        let Reading { isa, query, screen, .. } = reading;
        estimator.load(screen.codes, query, blur);
        let (score, mut minima) = (query.score(isa, screen.codes.hub().0), [f32::INFINITY; BLOCK_ROWS]);
        entry_floors.clear();
        for block in screen.codes.hub().1 {
            let floors = estimator.floors(isa, block, score, |deviation| ENTRY_MARGIN * deviation);
            for lane in 0..BLOCK_ROWS {
                minima[lane] = if floors[lane] < minima[lane] { floors[lane] } else { minima[lane] };
            }
            entry_floors.push(floors);
        }
        nearest.clear();
        nearest.resize(walk.starts(), NO_KEY);
        // The likeliest go first, so that their scores rule out most of the others.
        let last = nearest.len() - 1;
        let likely =
            *minima.select_nth_unstable_by((2 * nearest.len()).min(BLOCK_ROWS - 1), f32::total_cmp).1;
        for is_first in [true, false] {
            let [from, to] =
                if is_first { [f32::NEG_INFINITY, likely] } else { [likely, score_limit(nearest[last])] };
            hopefuls.clear();
            for (floors, first) in entry_floors.iter().zip((0..).step_by(BLOCK_ROWS)) {
                let passed = isa.below(floors, to) & !isa.below(floors, from);
                hopefuls.extend(lanes(passed).map(|lane| beam_key(floors[lane], first + lane as u32)));
            }
            let codes_of = |key: u64| screen.codes.entry(row_of(key));
            hopefuls.iter().take(ENTRY_LEAD).for_each(|&floor| prefetch(cast_slice(codes_of(floor))));
            for (turn, &floor) in hopefuls.iter().enumerate() {
                if let Some(&later) = hopefuls.get(turn + ENTRY_LEAD) {
                    prefetch(cast_slice(codes_of(later)));
                }
                super::keep_sorted(nearest, beam_key(query.score(isa, codes_of(floor)), row_of(floor)));
            }
        }
        for &key in nearest.iter().filter(|&&key| key != NO_KEY) {
            let row = walk.entries.rows[row_of(key) as usize];
            beam.propose(row);
            reading.prefetch(row);
        }
    }

    /// Walks on from the proposed rows.
    ///
    /// A core can wait for only so many cache lines, and then stops. So it asks for a few at a time, between other work.
    #[inline(always)]
    pub fn settle(&mut self, reading: Reading<'_>, beam: &mut Beam) -> Result<()> {
        while reading.measure_next(beam, 0) {}
        self.queue.clear(beam.keys.first().map_or(0.0, |&key| score_of(key)));
        let piece_bytes =
            reading.screen.codes.row_bytes().div_ceil(MEASURED_EACH_TURN + 1).next_multiple_of(CACHE_LINE);
        loop {
            let followed = beam.follow();
            let mut unasked = followed.map_or(&[][..], |key| reading.screen.codes.bytes_of(row_of(key)));
            let mut ask_for_piece =
                || prefetch(unasked.split_off(..piece_bytes.min(unasked.len())).unwrap_or_default());
            let mut has_measured = false;
            ask_for_piece();
            try_reserve(&mut beam.seen, MEASURED_EACH_TURN)?;
            for _ in 0..MEASURED_EACH_TURN {
                let taken = self.queue.take(score_limit(beam.limit()), |row| beam.propose(row));
                if let Some(row) = taken {
                    reading.prefetch(row);
                }
                ask_for_piece();
                has_measured |= reading.measure_next(beam, if taken.is_some() { LEAD } else { 0 });
            }
            match followed {
                Some(key) => self.screen(reading, beam, key)?,
                None if has_measured || beam.measured < beam.seen.len() => {}
                None => return Ok(()),
            }
        }
    }

    /// Queues the neighbours of the row with this key, unless they are ruled out.
    #[inline(always)]
    fn screen(&mut self, Reading { isa, screen, .. }: Reading<'_>, beam: &Beam, key: u64) -> Result<()> {
        let score_at = |rank: usize| score_of(beam.keys[rank.min(beam.keys.len()) - 1]);
        // The rest of the beam is itself a margin for the results.
        let (limit, room) = (score_limit(beam.limit()), score_at(usize::MAX) - score_at(screen.results));
        let margin = |deviation: f32| {
            let (usual, careful) = (BEAM_MARGIN * deviation, RESULT_MARGIN * deviation - room);
            if careful > usual { careful } else { usual }
        };
        for block in screen.blocks_of(row_of(key), &mut self.draft) {
            let (floors, links) =
                (self.estimator.floors(isa, block, score_of(key), margin), &block.head().links);
            let passed = lanes(isa.below(&floors, limit));
            self.queue.extend(
                BLOCK_ROWS,
                passed.map(|lane| (links[lane], floors[lane], !beam.has_seen(links[lane]))),
            )?;
        }
        Ok(())
    }
}
