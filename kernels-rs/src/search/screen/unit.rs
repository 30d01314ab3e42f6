//! The arithmetic that turns a row into a centred unit vector and its terms. A team of lanes shares the row.

use super::{ALWAYS, ENTRY_ERROR, NEVER, Terms, weight};
use crate::search::distance::Metric;
use crate::search::rows::{Quad, Quads};
use crate::simt::math::{inverse_sqrt, mul_add, narrow_f16_pair, reciprocal, sqrt};
use crate::simt::warp;

/// Sums of squares outside this range are not trusted.
pub const SMALLEST: f32 = 1e-30;
pub const LARGEST: f32 = 1e35;

const LARGEST_HALF: f32 = 65_504.0;

/// Sums over a row's values.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    squares: f32,
    magnitudes: f32,
    /// For a query under the inner product, the sums with the centre.
    along_centre: f32,
    centre_squares: f32,
    /// Under cosine, the bias of a row that has no direction.
    pub extra_bias: f32,
}

impl Sums {
    /// Sums that were made elsewhere.
    pub fn of(squares: f32, magnitudes: f32, extra_bias: f32) -> Self {
        Self { squares, magnitudes, extra_bias, ..Self::default() }
    }

    pub fn add(&mut self, values: &Quads) {
        let (mut squares, mut magnitudes) = (0.0, 0.0);
        for index in 0..16 {
            let value = values[index / 4][index % 4];
            squares = mul_add(value, value, squares);
            magnitudes += value.abs();
        }
        self.squares += squares;
        self.magnitudes += magnitudes;
    }

    /// Scales and centres the values, and adds them.
    pub fn add_centred(&mut self, values: &mut Quads, scale: f32, centre: &Quads) {
        for index in 0..16 {
            let value = &mut values[index / 4][index % 4];
            *value = mul_add(*value, scale, -centre[index / 4][index % 4]);
        }
        self.add(values);
    }

    /// Adds the values as they are, and their products with the centre.
    pub fn add_beside_centre(&mut self, values: &Quads, centre: &Quads) {
        let (mut along, mut squares) = (0.0, 0.0);
        for index in 0..16 {
            let middle = centre[index / 4][index % 4];
            along = mul_add(values[index / 4][index % 4], middle, along);
            squares = mul_add(middle, middle, squares);
        }
        self.add(values);
        self.along_centre += along;
        self.centre_squares += squares;
    }

    pub fn of_team(mut self, lanes: u32, metric: Metric) -> Self {
        [self.squares, self.magnitudes] = warp::group_sums([self.squares, self.magnitudes], lanes);
        if metric == Metric::InnerProduct {
            [self.along_centre, self.centre_squares] =
                warp::group_sums([self.along_centre, self.centre_squares], lanes);
        }
        self
    }

    fn is_trusted(self) -> bool {
        (SMALLEST..LARGEST).contains(&self.squares)
    }

    /// Under cosine, from the sums of a row as it is stored: its scale, and the sums to start centring with.
    pub fn normalised(self) -> (f32, Self) {
        if self.is_trusted() {
            return (1.0 / sqrt(self.squares), Self::default());
        }
        // A zero vector is at 1 from everything, and its place at the origin gives only a half.
        (0.0, Self { extra_bias: if self.magnitudes == 0.0 { 0.499 } else { ALWAYS }, ..Self::default() })
    }

    /// What makes the centred row a unit vector, or zero.
    pub fn to_unit(self) -> f32 {
        if self.is_trusted() { inverse_sqrt(self.squares) } else { 0.0 }
    }

    pub fn terms(self, metric: Metric, dim: u32) -> Terms {
        let (norm, dim) = (sqrt(self.squares), dim as f32);
        let error = ENTRY_ERROR + dim / (1 << 28) as f32;
        let bias = match metric {
            Metric::InnerProduct => -self.along_centre - error * norm * sqrt(self.centre_squares),
            Metric::L1 => -self.magnitudes * (1.0 / 2048.0 + 2.0 * ENTRY_ERROR + dim / (1 << 23) as f32),
            // Normalising moves a vector by up to 2⁻²², whatever its distance from the centre.
            Metric::Cosine => 0.5 * self.squares * (1.0 - error) - norm / (1 << 21) as f32,
            _ => 0.5 * weight(metric) * self.squares * (1.0 - error),
        };
        if !self.magnitudes.is_finite() {
            Terms::ABSENT
        } else if (self.is_trusted() || self.magnitudes == 0.0) && bias.abs() < LARGEST {
            Terms { norm, bias: bias + self.extra_bias }
        } else {
            Terms::UNBOUNDED
        }
    }

    /// The terms of a row whose values were multiplied by `scale` before they were summed; not under L1.
    pub fn scaled_terms(self, scale: f32, metric: Metric, dim: u32) -> Terms {
        let (unit, squares) = (reciprocal(scale), self.squares);
        // Halves below 2⁻¹⁴ are rounded as coarsely as that, so each value counts as at least that.
        let floor = dim as f32 / (1 << 28) as f32;
        let padded = Self { squares: (squares + floor) * unit * unit, ..self };
        let Terms { norm, bias } = padded.terms(metric, dim);
        let bias = if metric == Metric::InnerProduct { bias } else { bias - floor * unit * unit };
        if squares < LARGEST_HALF * LARGEST_HALF { Terms { norm, bias } } else { Terms::UNBOUNDED }
    }
}

impl Terms {
    pub const ABSENT: Self = Self { norm: 0.0, bias: NEVER };
    const UNBOUNDED: Self = Self { norm: 0.0, bias: ALWAYS };

    /// The terms of the same row as [bytes](super::bytes).
    pub fn in_steps(self, step: f32) -> Self {
        match self.norm > 0.0 {
            true if step > 0.0 => Self { norm: step, ..self },
            true => Self::UNBOUNDED,
            false => self,
        }
    }

    /// The terms of a row whose score has this added.
    pub fn corrected(self, correction: f32) -> Self {
        let bias = self.bias + least_correction(correction, 2.0 * ENTRY_ERROR);
        if correction.abs() < LARGEST { Self { bias, ..self } } else { Self::UNBOUNDED }
    }
}

/// What a bound gets for a correction. A subnormal bound would count as zero.
pub fn least_correction(correction: f32, error: f32) -> f32 {
    mul_add(correction.abs(), -error, correction)
        - if correction < 0.0 { 2.0 * f32::MIN_POSITIVE } else { 0.0 }
}

/// Four values of the unit vector, as halves.
pub fn narrow([a, b, c, d]: Quad, to_unit: f32) -> [u32; 2] {
    let pairs = [narrow_f16_pair(a * to_unit, b * to_unit), narrow_f16_pair(c * to_unit, d * to_unit)];
    if to_unit > 0.0 { pairs } else { [0; 2] }
}
