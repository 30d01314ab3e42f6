//! Preparing rows and queries for the tensor cores.

use super::{ALWAYS, ENTRY_ERROR, NEVER, STEP_PIECES, Terms, first_piece, packed_dim, steps, weight};
use crate::simt::math::{mul_add, narrow_f16_pair, sqrt};
use crate::simt::thread::{self, block_share, stepping, sync_threads};
use crate::simt::{Global, Shared, warp};
use crate::tensor::distance::Metric;
use crate::tensor::rows::{Format, Plain, Quads, Rows};
use crate::tensor::source::{Row, Source};

/// How many rows a centre is the mean of. Any centre gives right results; a good one rules more rows out.
pub const CENTRE_SAMPLE: u32 = 64;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Centre {
    pub rows: Rows,
    pub count: u32,
    pub metric: Metric,
    pub centre: Global<f32>,
}

/// One block, with a shared f32 for each sampled row.
pub fn centre(job: &Centre) {
    let (format, weights) = (job.rows.format, Shared::<f32>::base());
    let sampled = job.count.min(CENTRE_SAMPLE);
    let row = |sample: u32| job.rows.row(sample * (job.count / sampled));
    for sample in stepping(warp::warp_id(), sampled, thread::block_dim_x() / warp::LANES) {
        let mut squares = 0.0;
        for column in stepping(4 * warp::lane_id(), format.dim, 4 * warp::LANES) {
            squares += format.quad(row(sample), column).iter().map(|value| value * value).sum::<f32>();
        }
        let squares = warp::group_sum(squares, warp::LANES);
        let scale = if job.metric == Metric::Cosine { 1.0 / sqrt(squares) } else { 1.0 };
        if warp::lane_id() == 0 {
            weights.store(sample, if squares < LARGEST && scale.is_finite() { scale } else { 0.0 });
        }
    }
    sync_threads();
    for column in block_share(format.dim) {
        let (mut sum, mut count) = (0.0, 0.0f32);
        for sample in 0..sampled {
            let (weight, value) = (weights.load(sample), format.value(row(sample), column));
            if weight > 0.0 {
                (sum, count) = (mul_add(weight, value, sum), count + 1.0);
            }
        }
        job.centre.store(column, sum / count.max(1.0));
    }
}

/// Sums of squares outside this range are not trusted.
const SMALLEST: f32 = 1e-30;
const LARGEST: f32 = 1e35;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pack<S> {
    /// Its positions for query 0 are packed.
    pub source: S,
    pub first: u32,
    pub count: u32,
    pub metric: Metric,
    pub centre: Global<f32>,
    /// The lanes that share a row: 8, 16 or 32.
    pub lanes: u32,
    /// The rows of a warp: a multiple of its teams, up to 32.
    pub warp_rows: u32,
    pub halves: Global<[u32; 2]>,
    pub terms: Global<Terms>,
}

/// Sums over a row's values, of which the meaning depends on the pass.
#[derive(Clone, Copy, Default)]
struct Sums {
    squares: f32,
    magnitudes: f32,
    along_centre: f32,
    centre_squares: f32,
}

impl<S: Source> Pack<S> {
    /// The terms of a centred row.
    fn terms(&self, sums: Sums) -> Terms {
        let norm = sqrt(sums.squares);
        let dim = self.source.format().dim() as f32;
        let error = ENTRY_ERROR + dim / (1 << 28) as f32;
        let bias = match self.metric {
            Metric::InnerProduct => {
                let rounding = error * (sums.centre_squares + norm * sqrt(sums.centre_squares));
                -sums.along_centre - 0.5 * sums.centre_squares - rounding
            }
            Metric::L1 => -sums.magnitudes * (1.0 / 2048.0 + 2.0 * ENTRY_ERROR + dim / (1 << 23) as f32),
            // Normalising moves a vector by up to 2⁻²², whatever its distance from the centre.
            Metric::Cosine => 0.5 * sums.squares * (1.0 - error) - norm / (1 << 21) as f32,
            _ => 0.5 * weight(self.metric) * sums.squares * (1.0 - error),
        };
        let bounded = (SMALLEST..LARGEST).contains(&sums.squares) || sums.magnitudes == 0.0;
        if !sums.magnitudes.is_finite() {
            Terms { norm: 0.0, bias: NEVER }
        } else if bounded && bias.abs() < LARGEST {
            Terms { norm, bias }
        } else {
            Terms { norm: 0.0, bias: ALWAYS }
        }
    }

    /// One team packs one row, in up to three passes: its length under cosine, its terms, and its halves.
    /// A row that the team loads at once stays in registers.
    fn pack_row(&self, row: Row, slot: u32) {
        let (format, lanes) = (self.source.format(), self.lanes);
        let (own, width) = (warp::lane_id() & (lanes - 1), packed_dim(format.dim()));
        let halves = self.halves.offset(2 * first_piece(slot, steps(format.dim())));
        let wanted = slot < self.count;
        let (mut values, mut centre): (Quads, Quads) = Default::default();
        let (mut scale, mut loaded) = (1.0, false);
        let mut terms = Terms { norm: 0.0, bias: NEVER };
        let mut extra_bias = 0.0;
        let mut pass = u32::from(self.metric != Metric::Cosine);
        loop {
            let mut sums = Sums::default();
            let to_unit = if terms.norm > 0.0 { 1.0 / terms.norm } else { 0.0 };
            for first in stepping(4 * own, if wanted { width } else { 0 }, 16 * lanes) {
                if !loaded && row.is_present() {
                    values = row.quads(format, first, 4 * lanes);
                    centre = Plain::floats(format.dim()).quads(self.centre.cast(), first, 4 * lanes);
                }
                let centred =
                    |quad: usize, part: usize| mul_add(values[quad][part], scale, -centre[quad][part]);
                if pass == 2 {
                    for quad in 0..4 {
                        let unit = |part| centred(quad, part) * to_unit;
                        let pairs = [narrow_f16_pair(unit(0), unit(1)), narrow_f16_pair(unit(2), unit(3))];
                        let column = first + 4 * lanes * quad as u32;
                        if column < width {
                            halves.store(
                                column / 64 * 2 * STEP_PIECES + column % 64 / 4,
                                if to_unit > 0.0 { pairs } else { [0; 2] },
                            );
                        }
                    }
                } else if pass == 1 {
                    sums.add(centred, &centre, self.metric == Metric::InnerProduct);
                } else {
                    sums.add(|quad, part| values[quad][part], &centre, false);
                }
            }
            if pass == 2 {
                break;
            }
            loaded = width <= 16 * lanes;
            sums = sums.of_team(lanes, self.metric == Metric::InnerProduct);
            if pass == 0 {
                let bounded = (SMALLEST..LARGEST).contains(&sums.squares);
                scale = if bounded { 1.0 / sqrt(sums.squares) } else { 0.0 };
                if !bounded {
                    // A zero vector is at 1 from everything, and its place at the origin gives only a half.
                    extra_bias = if sums.magnitudes == 0.0 { 0.499 } else { ALWAYS };
                }
            } else if row.is_present() {
                terms = self.terms(sums);
            }
            pass += 1;
        }
        if wanted && own == 0 {
            self.terms.store(slot, Terms { bias: terms.bias + extra_bias, ..terms });
        }
    }
}

impl Sums {
    fn add(&mut self, value: impl Fn(usize, usize) -> f32, centre: &Quads, with_centre: bool) {
        let mut part = Self::default();
        for index in 0..16 {
            let value = value(index / 4, index % 4);
            part.squares = mul_add(value, value, part.squares);
            part.magnitudes += value.abs();
        }
        if with_centre {
            for index in 0..16 {
                let middle = centre[index / 4][index % 4];
                part.along_centre = mul_add(value(index / 4, index % 4), middle, part.along_centre);
                part.centre_squares = mul_add(middle, middle, part.centre_squares);
            }
        }
        self.squares += part.squares;
        self.magnitudes += part.magnitudes;
        self.along_centre += part.along_centre;
        self.centre_squares += part.centre_squares;
    }

    fn of_team(mut self, lanes: u32, with_centre: bool) -> Self {
        self.squares = warp::group_sum(self.squares, lanes);
        self.magnitudes = warp::group_sum(self.magnitudes, lanes);
        if with_centre {
            self.along_centre = warp::group_sum(self.along_centre, lanes);
            self.centre_squares = warp::group_sum(self.centre_squares, lanes);
        }
        self
    }
}

/// A warp for each `warp_rows` rows. Each lane looks one up, and the teams then work through them.
pub fn pack<S: Source>(job: &Pack<S>) {
    let first_slot = warp::index() * job.warp_rows;
    let (lane, slot) = (warp::lane_id(), first_slot + warp::lane_id());
    let looks = lane < job.warp_rows && slot < job.count;
    let row = if looks { job.source.row(0, job.first.saturating_add(slot)) } else { Row::ABSENT };
    let team_shift = job.lanes.trailing_zeros();
    for step in stepping(0, job.warp_rows, warp::LANES >> team_shift) {
        let holder = step + (lane >> team_shift);
        job.pack_row(row.of_lane(holder, job.source.has_origins()), first_slot + holder);
    }
}
