//! The coordinates that joins work in: centred, and scaled so that a typical row's largest value is about 1/4.

use warpnear_kernels::nndescent::pack::{LARGEST_FLOAT, LARGEST_HALF};
use warpnear_tensor::Metric;
use warpnear_tensor::internal::cpu::simd;

use crate::survey::Picked;

/// How many rows the centre is the median of.
const CENTRE_SAMPLE: usize = 31;

/// Halves do not tell neighbours apart once they are this much nearer to a row than the centre is.
const HALF_RESOLUTION: f64 = 1.0 / 48.0;

pub(crate) struct Space {
    pub metric: Metric,
    /// Under cosine, it is taken from rows once they have unit length.
    pub centre: Vec<f32>,
    /// A power of two.
    pub scale: f32,
    /// Whether these rows need more precision or range than halves have.
    pub needs_floats: bool,
}

fn median(mut values: Vec<f32>) -> Option<f32> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f32::total_cmp).1)
}

fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |most, value| most.max(value.abs()))
}

impl Space {
    /// `truth` is a survey's, if there is one.
    pub fn new(mut picked: Picked, metric: Metric, truth: &[(usize, f32)]) -> Self {
        if metric == Metric::Cosine {
            picked.values.chunks_exact_mut(picked.dim).for_each(|row| _ = simd::normalize(row));
        }
        let few = Vec::from_iter(picked.rows().step_by(picked.numbers.len().div_ceil(CENTRE_SAMPLE).max(1)));
        let centre = (0..picked.dim).map(|column| median(few.iter().map(|row| row[column]).collect()));
        let centre = Vec::from_iter(centre.map(Option::unwrap_or_default));

        let reaches =
            picked.rows().map(|row| largest(row.iter().zip(&centre).map(|(value, middle)| value - middle)));
        let reaches = Vec::from_iter(reaches.filter(|&reach| reach > 0.0));
        let most = match metric {
            // Their biases grow with the scale's square.
            Metric::Cosine | Metric::InnerProduct => LARGEST_FLOAT / largest(centre.iter().copied()),
            _ => f32::MAX,
        };
        let wanted = (0.25 / median(reaches.clone()).unwrap_or(0.25)).min(most);
        let scale = wanted.log2().round().clamp(-120.0, 120.0).exp2();

        let clamped = reaches.iter().filter(|&&reach| reach * scale > LARGEST_HALF).count();
        let blurred = picked.rows().zip(truth).filter(|&(row, &(_, last))| {
            let (near, far) = match metric {
                Metric::L1 => (last.into(), simd::absolute_distance(row, &centre)),
                Metric::Cosine => {
                    ((2.0 * f64::from(last)).sqrt(), simd::squared_distance(row, 1.0, &centre).sqrt())
                }
                _ => (last.into(), simd::squared_distance(row, 1.0, &centre).sqrt()),
            };
            near > 0.0 && near < HALF_RESOLUTION * far
        });
        let needs_floats = picked.dim <= 8 || 200 * (clamped + blurred.count()) > picked.numbers.len();
        Self { metric, centre, scale, needs_floats }
    }
}
