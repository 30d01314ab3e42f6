//! The coordinates that joins work in, and how precise they must be.

use warpnear_core::internal::{Form, try_collect};
use warpnear_kernels::nndescent::pack::{LARGEST_FLOAT, LARGEST_HALF, Precision};
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::{ElementType, Metric, Result};

use crate::estimate::HostSample;

/// How many rows the centre is the median of.
const CENTRE_SAMPLE: usize = 31;

/// Halves do not tell neighbours apart once they are this much nearer to a row than the centre is.
const HALF_RESOLUTION: f64 = 1.0 / 48.0;

/// A row whose last neighbour is this many steps of a byte away loses about [`BYTE_LOSS`] of its neighbours to
/// rounding. The loss grows as the fourth power of nearness.
const BYTE_STEPS: f64 = 64.0;
const BYTE_LOSS: f64 = 0.002;

/// Bytes clamp the rows that reach further than any in the sample, and those lose about this share.
const CLAMPED_LOSS: f64 = 0.25;

/// The share of the allowed misses that rounding to bytes may take.
const BYTE_ALLOWANCE: f64 = 0.2;

pub(crate) struct Space {
    pub metric: Metric,
    /// Under cosine, it is taken from rows once they have unit length.
    pub centre: Vec<f32>,
    /// It fills the range of bytes. Otherwise it is a power of two that brings a typical row's largest value near 1/4.
    pub scale: f32,
    /// The least that the compact copy needs. The CPU makes one only of bytes.
    pub precision: Precision,
}

fn median(mut values: Vec<f32>) -> Option<f32> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f32::total_cmp).1)
}

fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |most, value| most.max(value.abs()))
}

/// The L2 distance between rows in the space, before scaling, that are `distance` apart. L1's counts as even gaps.
fn radius(metric: Metric, distance: f32, dim: usize) -> f64 {
    match metric.form() {
        Form::Bits => f64::from(distance).sqrt(),
        Form::Gaps => f64::from(distance) / (dim as f64).sqrt(),
        Form::Angle => (2.0 * f64::from(distance)).sqrt(),
        Form::Squares | Form::Product => distance.into(),
    }
}

/// The share of true neighbours that are lost if values are rounded to multiples of `step`.
fn byte_loss(radii: &[f64], step: f32, dim: usize) -> f64 {
    // In many dimensions, the errors' own length matters more than their share along the gap.
    let near = f64::from(step) * BYTE_STEPS.max(3.0 * (dim as f64).sqrt());
    let losses =
        radii.iter().filter(|&&radius| radius > 0.0).map(|radius| BYTE_LOSS * (near / radius).powi(4));
    losses.map(|loss| loss.min(1.0)).sum::<f64>() / radii.len() as f64
}

impl Space {
    /// The space in which bytes hold rows of this type exactly, if there is one. Packed bits stay as they are.
    pub fn of_bytes(element: ElementType, dim: usize, metric: Metric) -> Option<Self> {
        let middle = match element {
            _ if metric.normalizes() => return None,
            ElementType::U8 => 128.0,
            ElementType::I8 => 0.0,
            _ => return None,
        };
        Some(Self { metric, centre: vec![middle; dim], scale: 1.0, precision: Precision::Bytes })
    }

    /// `truth` is an estimator's, if there is one. The graph may lack `allowed_misses` of the true neighbours.
    pub fn new(
        mut picked: HostSample,
        metric: Metric,
        truth: &[(usize, f32)],
        allowed_misses: f32,
    ) -> Result<Self> {
        if metric.normalizes() {
            picked.values.chunks_exact_mut(picked.dim).for_each(|row| _ = simd::normalize(row));
        }
        let few = Vec::from_iter(picked.rows().step_by(picked.numbers.len().div_ceil(CENTRE_SAMPLE).max(1)));
        let centre = (0..picked.dim).map(|column| median(few.iter().map(|row| row[column]).collect()));
        let centre = Vec::from_iter(centre.map(Option::unwrap_or_default));

        let reaches =
            picked.rows().map(|row| largest(row.iter().zip(&centre).map(|(value, middle)| value - middle)));
        let reaches = try_collect(reaches.filter(|&reach| reach > 0.0))?;
        let most = match metric.ignores_origin() {
            // Their biases grow with the scale's square.
            false => LARGEST_FLOAT / largest(centre.iter().copied()),
            true => f32::MAX,
        };
        let (dim, radii) = (picked.dim, truth.iter().map(|&(_, last)| radius(metric, last, picked.dim)));
        let radii = try_collect(radii)?;

        // Under `ip` the rows that bytes would clamp are the very neighbours.
        let step = largest(reaches.iter().copied()) / 127.0;
        if !metric.is_similarity()
            && dim > 32
            && !radii.is_empty()
            && step.is_normal()
            && step.recip() < most
            && byte_loss(&radii, step, dim) + CLAMPED_LOSS / reaches.len() as f64
                <= BYTE_ALLOWANCE * f64::from(allowed_misses)
        {
            return Ok(Self { metric, centre, scale: step.recip(), precision: Precision::Bytes });
        }

        let wanted = (0.25 / median(try_collect(reaches.iter().copied())?).unwrap_or(0.25)).min(most);
        let scale = wanted.log2().round().clamp(-120.0, 120.0).exp2();
        let clamped = reaches.iter().filter(|&&reach| reach * scale > LARGEST_HALF).count();
        let blurred = picked.rows().zip(radii).filter(|&(row, near)| {
            let far = match metric.has_product_bound() {
                false => simd::absolute_distance(row, &centre) / (dim as f64).sqrt(),
                true => simd::squared_distance(row, 1.0, &centre).sqrt(),
            };
            near > 0.0 && near < HALF_RESOLUTION * far
        });
        let coarse = dim <= 8 || 200 * (clamped + blurred.count()) > picked.numbers.len();
        let needs_floats = coarse && !metric.is_similarity();
        let precision = if needs_floats { Precision::Floats } else { Precision::Halves };
        Ok(Self { metric, centre, scale, precision })
    }
}
