//! Preparing rows and queries for the tensor cores.

use super::unit::{Sums, narrow};
use super::{ALWAYS, STEP_PIECES, Terms, first_piece, packed_dim, steps};
use crate::search::distance::Metric;
use crate::search::rows::{Format, Plain, Quad, Quads};
use crate::search::source::{Row, Source};
use crate::simt::thread::{self, block_dim_x, grid_dim_x, stepping, thread_idx_x};
use crate::simt::{Global, Shared, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pack<S> {
    /// Its positions for query 0 are packed.
    pub source: S,
    pub first: u32,
    pub metric: Metric,
    pub are_queries: bool,
    pub centre: Global<f32>,
    /// The lanes that share a row: 8, 16 or 32.
    pub lanes: u32,
    /// The rows of a team, at most one for each of its lanes.
    pub team_rows: u32,
    /// Where each thread keeps its [`turns`] until the norm is known; null for shared memory.
    pub spill: Global<Quad>,
    pub halves: Global<[u32; 2]>,
    pub terms: Global<Terms>,
}

/// How many times each of `lanes` lanes loads [`Quads`] of a row.
pub fn turns(dim: u32, lanes: u32) -> u32 {
    dim.div_ceil(16 * lanes)
}

impl<S: Source> Pack<S> {
    /// The row that belongs in a slot.
    pub fn row_in(&self, slot: u32) -> Row {
        self.source.row(0, self.first.saturating_add(self.source.deal().row(slot)))
    }

    fn spilled(&self, turn: u32, quad: usize) -> Global<Quad> {
        let threads = u64::from(grid_dim_x()) * u64::from(block_dim_x());
        self.spill.offset(u64::from(4 * turn + quad as u32) * threads + thread::index())
    }

    fn shared(turn: u32, quad: usize) -> Shared<Quad> {
        Shared::base().offset((4 * turn + quad as u32) * block_dim_x() + thread_idx_x())
    }

    fn keep(&self, turn: u32, values: &Quads) {
        if self.spill.is_null() {
            (0..4).for_each(|quad| Self::shared(turn, quad).store(0u32, values[quad]));
        } else {
            (0..4).for_each(|quad| self.spilled(turn, quad).store(0u32, values[quad]));
        }
    }

    pub(super) fn kept(&self, turn: u32) -> Quads {
        match self.spill.is_null() {
            true => [0, 1, 2, 3].map(|quad| Self::shared(turn, quad).load(0u32)),
            false => [0, 1, 2, 3].map(|quad| self.spilled(turn, quad).load(0u32)),
        }
    }

    /// One team reads a row once, and keeps it centred.
    fn keep_row(&self, row: Row) -> Sums {
        let (format, lanes, metric) = (self.source.format(), self.lanes, self.metric);
        let (own, width) = (4 * (warp::lane_id() & (lanes - 1)), packed_dim(format.dim()));
        let turns = || stepping(0, width, 16 * lanes).map(|first| first + own).zip(0..);
        let centre = |first| Plain::floats(format.dim()).quads(self.centre.cast(), first, 4 * lanes);

        let normalises = metric == Metric::Cosine && !S::Format::ESTIMATES;
        let mut sums = Sums::default();
        for (first, turn) in turns() {
            let mut values =
                if row.is_present() { row.quads(format, first, 4 * lanes) } else { [[0.0; 4]; 4] };
            match metric {
                _ if normalises => sums.add(&values),
                // Centring would make a short query as long as the centre, and its bounds as loose.
                Metric::InnerProduct if self.are_queries => sums.add_beside_centre(&values, &centre(first)),
                _ => sums.add_centred(&mut values, 1.0, &centre(first)),
            }
            self.keep(turn, &values);
        }
        if normalises {
            let scale;
            (scale, sums) = sums.of_team(lanes, Metric::Cosine).normalised();
            for (first, turn) in turns() {
                let mut values = self.kept(turn);
                sums.add_centred(&mut values, scale, &centre(first));
                self.keep(turn, &values);
            }
        }
        sums.of_team(lanes, metric)
    }

    /// One team writes the row that it has kept.
    fn write_halves(&self, sums: Sums, slot: u32) {
        let (dim, lanes) = (self.source.format().dim(), self.lanes);
        let (own, width) = (4 * (warp::lane_id() & (lanes - 1)), packed_dim(dim));
        let halves = self.halves.offset(2 * first_piece(slot, steps(dim)));
        for (first, turn) in stepping(0, width, 16 * lanes).map(|first| first + own).zip(0..) {
            let values = self.kept(turn);
            for quad in 0..4 {
                let column = first + 4 * lanes * quad as u32;
                if column < width {
                    let pairs = narrow(values[quad], sums.to_unit());
                    halves.store(column / 64 * 2 * STEP_PIECES + column % 64 / 4, pairs);
                }
            }
        }
    }
}

/// A team for each `team_rows` rows. Each lane looks one up and writes its terms; the team reads them in turn.
pub fn pack<S: Source, const BYTES: bool>(job: &Pack<S>) {
    let (lane, team_shift) = (warp::lane_id(), job.lanes.trailing_zeros());
    let (teams, member) = (warp::LANES >> team_shift, lane & (job.lanes - 1));
    let slot = |member: u32| (warp::index() * job.team_rows + member) * teams + (lane >> team_shift);
    let owns = member < job.team_rows;
    let row = if owns { job.row_in(slot(member)) } else { Row::ABSENT };
    let (mut own, mut own_step) = (Sums::default(), 0.0);
    for holder in stepping(0, job.team_rows, 1) {
        let (sums, mut step) =
            (job.keep_row(row.of_lane(lane - member + holder, job.source.has_origins())), 0.0);
        match BYTES {
            true => step = job.write_bytes(sums, slot(holder)),
            false => job.write_halves(sums, slot(holder)),
        }
        if holder == member {
            (own, own_step) = (sums, step);
        }
    }
    if owns {
        // A query without a direction is at 1 from every row, whatever that row's estimates.
        if job.are_queries && own.extra_bias != 0.0 {
            own.extra_bias = ALWAYS;
        }
        let mut terms = own.terms(job.metric, job.source.format().dim());
        if S::Format::ESTIMATES && row.is_present() {
            terms = terms.corrected(job.source.format().correction(row.values));
        }
        if BYTES {
            terms = terms.in_steps(own_step);
        }
        job.terms.store(slot(member), if row.is_present() { terms } else { Terms::ABSENT });
    }
}
