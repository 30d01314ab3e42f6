//! The stored rows that an index measures itself with.

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::Sample;
use warpnear_search::internal::Picked;
use warpnear_tensor::{Matrix, Result};

use crate::Index;
use crate::ids::{locate, places_of, total};
use crate::lists::Copies;

/// Each bit a dimension halves what a code loses of a row's squared length about this often. An ideal code's does twice.
const LOSS_HALVINGS: f64 = 1.4;
const NEGLIGIBLE: f64 = 0.025;

/// Further out, the roughest codes' rows would be far harder than real queries.
const MOST_STRETCH: f64 = 3.0;

/// The places of `count` rows from all over lists of these lengths, or of all if there are no more.
pub(super) fn sample_places(lengths: &[u32], count: usize, seed: u64) -> Vec<i64> {
    let rows = total(lengths);
    let pick = |pick| if count < rows { Sample { count, seed }.row(pick, rows) } else { pick };
    places_of(lengths, (0..count.min(rows)).map(pick)).collect()
}

impl Index {
    pub(super) fn bits_per_dimension(&self) -> f64 {
        // RaBitQ's padding and factors say nothing of how fine it is.
        let stored = 8.0 * self.code_bytes() as f64 / self.model.dim() as f64;
        self.model.planes().map_or(stored, |planes| planes.bits.into())
    }

    /// About what share of a row's squared way from its centroid a code loses, unless that is next to none.
    pub(super) fn lost_share(&self) -> Option<f64> {
        Some((-LOSS_HALVINGS * self.bits_per_dimension()).exp2()).filter(|&lost| lost > NEGLIGIBLE)
    }

    /// Whether decoded rows have their neighbours in the same lists as the codes do. Under `ip`, the corrections of rough
    /// RaBitQ codes spread those over many more.
    pub(super) fn ranks_like_its_copies(&self) -> bool {
        let is_rough = self.model.planes().is_some() && self.lost_share().is_some();
        !(is_rough && self.metric().is_similarity() && self.originals.is_none())
    }

    /// Queries like the rows at these places. A rough code keeps only part of a row's way from its centroid, and there
    /// neighbours are easier to find. So the row is moved out again, until the code's part is as large as it should be.
    /// RaBitQ's scale has done that already.
    pub(super) fn stand_ins(&self, places: &[i64]) -> Result<Copies> {
        let rows = self.copies(&Buffer::from_slice(self.device(), places)?)?;
        let lost = self.lost_share().filter(|_| self.model.planes().is_none());
        let (Copies::Decoded(decoded), Some(lost)) = (&rows, lost) else { return Ok(rows) };
        let lists = Vec::from_iter(places.iter().map(|&place| locate(place).0 as u32));
        let (mut values, stretch) = (decoded.to_vec()?, (1.0 - lost).recip().min(MOST_STRETCH) as f32);
        for (value, centre) in
            values.iter_mut().zip(Picked::new(self.centroids().into(), &lists)?.to_floats()?)
        {
            *value = centre + stretch * (*value - centre);
        }
        Matrix::from_vec(self.device(), values, [places.len(), self.model.dim()]).map(Copies::Decoded)
    }
}
