//! Faiss's RaBitQ codes, as ours.
//!
//! Faiss stores a sign bit for each dimension, and two factors. With more bits there follow a third factor, the lower
//! bits of each level, and the two factors that go with those.

use warpnear_quant::internal::{Planes, write_code};
use warpnear_tensor::Metric;

const FACTOR: usize = size_of::<f32>();

pub fn code_bytes(Planes { dim, bits }: Planes) -> usize {
    let lower = if bits > 1 { 3 * FACTOR + (dim * (bits - 1)).div_ceil(8) as usize } else { 0 };
    dim.div_ceil(8) as usize + 2 * FACTOR + lower
}

/// Turns the codes of one index.
pub struct Converter {
    planes: Planes,
    metric: Metric,
    levels: Vec<u8>,
}

impl Converter {
    pub fn new(planes: Planes, metric: Metric) -> Self {
        Self { planes, metric, levels: vec![0; planes.dim as usize] }
    }

    /// Writes the code that gives Faiss's estimates for a row near `centroid`. Returns false if that is not finite.
    pub fn convert(&mut self, theirs: &[u8], centroid: &[f32], ours: &mut [u8]) -> bool {
        let (dim, lower_bits) = (self.levels.len(), self.planes.bits as usize - 1);
        let lower = theirs.get(dim.div_ceil(8) + 3 * FACTOR..).unwrap_or_default();
        for (column, level) in self.levels.iter_mut().enumerate() {
            *level =
                bits_at(theirs, column, 1) << lower_bits | bits_at(lower, column * lower_bits, lower_bits);
        }
        let factor = |from_end: usize| {
            f64::from(bytemuck::pod_read_unaligned::<f32>(
                &theirs[theirs.len() - from_end * FACTOR..][..FACTOR],
            ))
        };
        let (offset, multiplier, is_product) = (factor(2), factor(1), self.metric.is_similarity());
        let scale = match (lower_bits, is_product) {
            (0, _) => 2.0 * multiplier / (dim as f64).sqrt(),
            (_, true) => multiplier,
            (_, false) => -0.5 * multiplier,
        } as f32;
        let middle = f64::from(self.planes.half()) - 0.5;
        let terms = self.levels.iter().zip(centroid).map(|(&level, &centre)| {
            let (value, centre) = (f64::from(scale) * (f64::from(level) - middle), f64::from(centre));
            match (lower_bits, is_product) {
                (_, false) => -value * value,
                (0, true) => (value + 0.5 * centre) * centre,
                (_, true) => value * centre,
            }
        });
        // With r = x − c, the offset is ‖r‖² under L2. For products it is ⟨r, c⟩, or with one bit ‖r‖² − ‖x‖².
        let weight = match (lower_bits, is_product) {
            (_, false) => 1.0,
            (0, true) => 0.5,
            (_, true) => -1.0,
        };
        let factors = [scale, (weight * offset + terms.sum::<f64>()) as f32];
        write_code(self.planes, &self.levels, factors, ours);
        factors.iter().all(|factor| factor.is_finite())
    }
}

/// Up to seven bits from `position` on, the least significant first.
fn bits_at(bytes: &[u8], position: usize, count: usize) -> u8 {
    let pair = [0, 1].map(|next| bytes.get(position / 8 + next).copied().unwrap_or(0));
    (u16::from_le_bytes(pair) >> (position % 8)) as u8 & ((1 << count) - 1)
}
