//! A warp's rows, and their part in the bounds. Each four lanes share four consecutive rows.

use bytemuck::{Pod, Zeroable};

use super::squares::{Squares, whole_squares};
use super::{Screen, WARP_ROWS, rounding};
use crate::quant::bytes::{Codes, STEP};
use crate::search::distance::Metric;
use crate::search::rows::Quad;
use crate::search::screen::products::Piece;
use crate::search::screen::unit::{LARGEST, least_correction};
use crate::search::screen::{ALWAYS, NEVER};
use crate::simt::math::{opaque, sqrt};
use crate::simt::thread::{stepping, thread_idx_x};
use crate::simt::{Global, Shared, warp};

/// Under cosine, a row is always measured unless its length is within this factor of 1.
const LENGTH_RATIO: f32 = 4.0;

/// What a measured cosine may be off by, however near 1 it is.
const COSINE_ROUNDING: f32 = 1.0 / (1 << 20) as f32;

/// As in [`VisitTerms`](super::VisitTerms).
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RowTerms {
    pub scale: f32,
    pub norm: f32,
    pub weight: f32,
    pub bias: f32,
}

impl RowTerms {
    /// Each thread has a place, after the codes' own memory.
    fn places(codes: impl Codes) -> Shared<Self> {
        Shared::<u8>::base().offset(codes.shared_bytes()).cast()
    }

    /// Those of this lane's rows.
    pub fn load(codes: impl Codes) -> [Self; 4] {
        [0, 1, 2, 3].map(|row| Self::places(codes).offset(thread_idx_x() / 4 * 4).load(row as u32))
    }

    fn fixed(bias: f32) -> Self {
        Self { scale: 0.0, norm: 0.0, weight: 0.0, bias }
    }
}

/// Of a lane's four rows, the one that has its own number.
fn own_of([a, b, c, d]: Quad) -> f32 {
    let [low, high] = if warp::lane_id().is_multiple_of(2) { [a, c] } else { [b, d] };
    if warp::lane_id() % 4 < 2 { low } else { high }
}

pub struct WarpRows {
    /// This lane's first code, and how many more of its own there are. The list's last row stands in for those past it.
    start: Global<u8>,
    further: u32,
}

impl WarpRows {
    /// The first code from `first` on, and how many follow it. The list is not empty.
    fn run<C>(job: &Screen<C>, list: u32, first: u32) -> (Global<u8>, u32) {
        let last = job.pages.lengths.read(list) - 1;
        let from = first.min(last);
        (job.pages.slot(list, from).row, (last - from).min(WARP_ROWS - 1))
    }

    /// Starts those from `first` on on their way to the cache.
    pub fn prefetch<C>(job: &Screen<C>, list: u32, first: u32) {
        let (start, further) = Self::run(job, list, first);
        stepping(128 * warp::lane_id(), (further + 1) * job.pages.layout.row_bytes, 128 * warp::LANES)
            .for_each(|byte| start.offset(byte).prefetch());
    }

    pub fn new<C>(job: &Screen<C>, list: u32, first: u32) -> Self {
        let (start, further) = Self::run(job, list, first);
        let skipped = further.min(warp::lane_id() / 4 * 4);
        Self { start: start.offset(skipped * job.pages.layout.row_bytes), further: further - skipped }
    }

    fn codes<C>(&self, job: &Screen<C>) -> [Global<u8>; 4] {
        let further = opaque(self.further);
        [0, 1, 2, 3].map(|row| self.start.offset(further.min(row) * job.pages.layout.row_bytes))
    }

    pub fn column(step: u32) -> u32 {
        STEP * step + 16 * (opaque(warp::lane_id()) % 4)
    }

    /// This lane's bytes of each row. Past the dimension they are anything.
    #[inline(always)]
    pub fn pieces<C: Codes>(&self, job: &Screen<C>, step: u32) -> [Piece; 4] {
        let column = if Self::column(step) < job.grid.dim { Self::column(step) } else { 0 };
        job.codes.pieces(self.codes(job), column)
    }

    /// Under cosine, the squared length of the whole of this lane's own row.
    pub fn whole_squares<C: Codes>(&self, job: &Screen<C>, list: u32) -> f32 {
        if job.metric == Metric::Cosine && !C::ESTIMATES {
            own_of(whole_squares(job, self, list))
        } else {
            0.0
        }
    }

    /// Each lane works out those of its own row.
    pub fn write_terms<C: Codes>(
        &self,
        job: &Screen<C>,
        (list, first): (u32, u32),
        squares: Squares,
        whole: f32,
    ) {
        let code = self.start.offset(self.further.min(warp::lane_id() % 4) * job.pages.layout.row_bytes);
        let factors = job.codes.factors(code).unwrap_or([job.grid.scale, 0.0]);
        let own = own_of(squares.totals::<C>(job.grid));
        let offset = first + warp::lane_id();
        let is_present = offset < job.pages.lengths.read(list) && job.allowed.has(list, offset);
        let terms = if is_present { terms_of(job, factors, [own, whole]) } else { RowTerms::fixed(NEVER) };
        warp::sync_warp();
        RowTerms::places(job.codes).store(thread_idx_x(), terms);
        warp::sync_warp();
    }
}

/// Under cosine, a row of length n at a squared distance of L from a unit query has the score (L − (1 − n)²) / 2n.
fn terms_of<C: Codes>(job: &Screen<C>, [scale, correction]: [f32; 2], [own, whole]: [f32; 2]) -> RowTerms {
    let (grid, norm) = (job.grid, scale.abs() * sqrt(own));
    let (rounding, mut weight) = (rounding(grid.dim), 1.0 - grid.error_share);
    let (mut bias, mut is_bounded) =
        (weight * norm * norm * (1.0 - rounding) - grid.error_squares, norm * norm < LARGEST);
    if job.metric == Metric::InnerProduct {
        (weight, bias) = (1.0, 0.0);
    } else if job.metric == Metric::Cosine && C::ESTIMATES {
        (weight, bias) = (0.5 * weight, 0.5 * bias);
    } else if job.metric == Metric::Cosine {
        let (length, doubt) = (sqrt(whole), grid.error + rounding * (1.0 + norm));
        let (least, gap) = (0.5 / (length + doubt), (1.0 - length).abs() + doubt);
        (weight, bias) =
            (weight * least, bias * least - gap * gap * 0.5 / (length - doubt) - COSINE_ROUNDING);
        is_bounded &= length - doubt > 1.0 / LENGTH_RATIO && length < LENGTH_RATIO;
    }
    let bias = bias + least_correction(correction, rounding);
    match is_bounded && bias.abs() < LARGEST {
        true => RowTerms { scale: scale * weight, norm: norm * weight, weight, bias },
        false => RowTerms::fixed(ALWAYS),
    }
}
