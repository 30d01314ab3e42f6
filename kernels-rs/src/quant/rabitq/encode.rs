//! The fused append of RaBitQ.
//!
//! A residual `r` of length `n` becomes the nearest point `y` of a grid of odd halves. With `s = n² / ⟨r, y⟩`, the
//! error `sy − r` is at right angles to `r`, and after a random rotation it points anywhere else alike.

use super::{GROUP, Planes};
use crate::quant::codecs::source::{Row, Team};
use crate::quant::codecs::{Destination, Source};
use crate::simt::math::{mul_add, sqrt_f64};
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// The lanes that share a row: one for each quad of a group.
pub const LANES: u32 = GROUP / 4;

/// What a code's correction is for. Each leaves a score off by only a multiple of `⟨sy − r, q − c⟩`.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Score {
    /// `n² − ‖sy‖²`, added to a squared distance.
    Squares,
    /// `⟨sy − r, c⟩`, added to a negated inner product.
    Product,
    /// Half that of `Squares`, added to half the squared distance from a unit query.
    Angle,
}

/// How rows become levels.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rounding {
    pub planes: Planes,
    /// How many steps long a row is made, unless its largest value then falls short of the grid's end, or passes that
    /// by more steps than `overshoot`.
    pub length: f32,
    pub overshoot: f32,
}

/// Sums over a row's values `w`, in steps, with their points `y` and the centroid `c`.
#[derive(Clone, Copy)]
pub struct Sums {
    pub wy: f32,
    pub yy: f32,
    pub cw: f32,
    pub cy: f32,
    /// Whether the row itself, with its centroid, is zero.
    pub is_zero: bool,
}

impl Rounding {
    /// What turns into steps the values of a residual with this sum of squares and this largest magnitude.
    #[inline(always)]
    pub fn to_steps(self, squares: f64, largest: f32) -> f32 {
        let (usual, end) = ((f64::from(self.length) / sqrt_f64(squares)) as f32, self.planes.half() as f32);
        usual.max(end / largest).min((end + self.overshoot) / largest).min(f32::MAX)
    }

    /// The level of a value in steps, and its point.
    #[inline(always)]
    pub fn level(self, steps: f32) -> (u32, f32) {
        let half = self.planes.half();
        // SAFETY: `min` drops a NaN, so this is from 0 to 127. A checked conversion is not vectorised on the CPU.
        let whole = unsafe { steps.abs().min((half - 1) as f32).to_int_unchecked::<i32>() };
        let level = if steps < 0.0 { !whole } else { whole };
        ((level + half as i32) as u32, level as f32 + 0.5)
    }
}

impl Sums {
    /// The scale and the correction, which are finite.
    pub fn factors(self, score: Score, squares: f64, to_steps: f32) -> [f32; 2] {
        let [wy, yy, cw, cy, to_steps] = [self.wy, self.yy, self.cw, self.cy, to_steps].map(f64::from);
        // A row that is its centroid has no direction.
        let scale = if wy > 0.0 { saturated(squares * to_steps / wy) } else { 0.0 };
        let gap = squares - f64::from(scale) * f64::from(scale) * yy;
        let correction = match score {
            Score::Squares => gap,
            // It is the whole score of a zero query, and a screen's bounds cannot be subnormal.
            Score::Product => match f64::from(scale) * cy - cw / to_steps {
                tiny if tiny.abs() < f32::MIN_POSITIVE.into() => 0.0,
                product => product,
            },
            // A zero vector is at 1 from everything, and its place at the origin gives only a half.
            Score::Angle => 0.5 * gap + if self.is_zero { 0.5 } else { 0.0 },
        };
        [scale, saturated(correction)]
    }
}

fn saturated(value: f64) -> f32 {
    if value.is_nan() { 0.0 } else { (value as f32).clamp(f32::MIN, f32::MAX) }
}

/// Encodes rows, [`LANES`] threads to each.
#[repr(C)]
pub struct Encode {
    pub source: Source,
    pub to: Destination,
    pub grid: Rounding,
    pub score: Score,
}

impl Encode {
    /// The row's sum of squares, which in f64 neither overflows nor vanishes, and its largest magnitude.
    fn extent(&self, row: Row, lane: u32) -> (f64, f32) {
        let (mut squares, mut largest) = (0.0, 0.0f32);
        for column in stepping(4 * lane, self.source.dim(), GROUP) {
            let [values] = self.source.quads(row, [column]);
            for part in 0..4 {
                squares += f64::from(values[part]) * f64::from(values[part]);
                largest = largest.max(values[part].abs());
            }
        }
        for step in 0..3 {
            squares += f64::from_bits(warp::shuffle_xor(squares.to_bits(), 1 << step));
            largest = largest.max(warp::shuffle_xor(largest, 1 << step));
        }
        (squares, largest)
    }

    /// Each lane brings the levels of a quad, and the lanes that share a word join theirs.
    fn store(&self, code: Global<u32>, quad: u32, levels: u32) {
        for narrowing in 0..4 {
            let Some(plane) = self.grid.planes.plane(8 >> narrowing) else { continue };
            let (word, shift) = plane.place(quad);
            let mut bits = (levels >> plane.lowest & plane.mask()) << shift;
            for step in 0..3 {
                if step < narrowing {
                    bits |= warp::shuffle_xor(bits, 1 << step);
                }
            }
            if shift == 0 && !code.is_null() {
                code.store(word, bits);
            }
        }
    }
}

pub fn encode(job: &Encode) {
    let (source, planes, team) = (job.source, job.grid.planes, Team::of_thread(LANES));
    let index = team.index.min(u64::from(source.count - 1)) as u32;
    let code = if team.index == u64::from(index) { job.to.of(index).cast::<u32>() } else { Global::NULL };
    let row = source.team_row(index, team);
    let (squares, largest) = job.extent(row, team.lane);
    job.to.raise_alarm_if(!squares.is_finite());

    let to_steps = job.grid.to_steps(squares, largest);
    let ([mut wy, mut yy, mut cw, mut cy], mut has_length) = ([0.0; 4], false);
    for column in stepping(4 * team.lane, GROUP * planes.groups(), GROUP) {
        let ([values], centre) = (source.quads(row, [column]), source.centre(row, column));
        let mut levels = 0;
        for part in 0..4 {
            if column + (part as u32) < planes.dim {
                let steps = values[part] * to_steps;
                let (level, point) = job.grid.level(steps);
                levels |= level << (8 * part);
                (wy, yy) = (mul_add(steps, point, wy), mul_add(point, point, yy));
                (cw, cy) = (mul_add(centre[part], steps, cw), mul_add(centre[part], point, cy));
                has_length |= values[part] != -centre[part];
            }
        }
        job.store(code, column / 4, levels);
    }
    let [wy, yy, cw, cy] = warp::group_sums([wy, yy, cw, cy], LANES);
    let sums = Sums { wy, yy, cw, cy, is_zero: !team.any(has_length) };
    if team.lane == 0 && !code.is_null() {
        if planes.words() % 2 == 1 {
            code.store(planes.words(), 0);
        }
        code.cast().store(planes.factors_offset() / 8, sums.factors(job.score, squares, to_steps));
    }
}
