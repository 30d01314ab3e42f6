//! The stored rows that an index measures itself with.

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::{Batch, Coder, Sample};
use warpnear_search::internal::Picked;
use warpnear_tensor::{Matrix, Result, Vectors};

use crate::Index;
use crate::ids::places_of;

/// Codes of this many bits a dimension are as good as their rows, here.
const FINE_BITS: usize = 6;

/// The places of `count` rows from all over lists of these lengths, or of all if there are no more.
pub(super) fn sample_places(lengths: &[u32], count: usize, seed: u64) -> Vec<i64> {
    let rows = lengths.iter().map(|&length| length as usize).sum();
    let pick = |pick| if count < rows { Sample { count, seed }.row(pick, rows) } else { pick };
    places_of(lengths, (0..count.min(rows)).map(pick)).collect()
}

/// Copies of stored rows, in the space of the centroids.
pub(crate) enum Copies {
    Flat(Picked),
    Decoded(Matrix<f32>),
}

impl Copies {
    pub fn vectors(&self) -> Vectors<'_> {
        match self {
            Self::Flat(rows) => rows.vectors(),
            Self::Decoded(rows) => rows.into(),
        }
    }
}

impl Index {
    /// The rows at these places, which are on the device.
    pub(crate) fn copies(&self, places: &Buffer<i64>) -> Result<Copies> {
        let codes = self.lists.codes(&self.model, places)?;
        Ok(self.lists.decode(&self.model, places, &codes)?.map_or(Copies::Flat(codes), Copies::Decoded))
    }

    pub(super) fn has_fine_codes(&self) -> bool {
        8 * self.code_bytes() >= FINE_BITS * self.model.dim()
    }

    /// Queries like the rows at these places. Rough codes draw rows towards their centroids, where neighbours are easier
    /// to find, so those get an error like the one that they lost.
    pub(super) fn stand_ins(&self, places: &[i64]) -> Result<Copies> {
        let rows = self.copies(&Buffer::from_slice(self.device(), places)?)?;
        let (Some(coder), Copies::Decoded(decoded), false) =
            (self.model.coder(), &rows, self.has_fine_codes())
        else {
            return Ok(rows);
        };
        let mut values = decoded.to_vec()?;
        let errors = errors_like(coder, &self.codec_rows_at(places)?)?;
        values.iter_mut().zip(errors).for_each(|(value, error)| *value += error);
        Matrix::from_vec(self.device(), values, [places.len(), coder.dim()]).map(Copies::Decoded)
    }
}

/// What the coder loses of rows like those that it has `decoded`: of blends of two, which lie between its codes.
fn errors_like(coder: &Coder, decoded: &[f32]) -> Result<Vec<f32>> {
    let (dim, rows) = (coder.dim(), decoded.len() / coder.dim());
    let mut mean = vec![0.0; dim];
    for row in decoded.chunks_exact(dim) {
        mean.iter_mut().zip(row).for_each(|(mean, value)| *mean += value / rows as f32);
    }
    let others = |skipped: usize| decoded.iter().cycle().skip(skipped * dim).take(decoded.len());
    let pairs = others(rows / 3).zip(others(2 * rows / 3)).zip(mean.iter().cycle());
    let blends = Vec::from_iter(pairs.map(|((a, b), mean)| mean + (a - mean + (b - mean)) / 2f32.sqrt()));
    let on_device = Matrix::from_vec(coder.device(), blends.clone(), [rows, dim])?;
    let coded = coder.decode(coder.encode(Batch::new(&on_device))?.view())?.to_vec()?;
    let squares = |others: &mut dyn Iterator<Item = &f32>| {
        blends.iter().zip(others).map(|(&a, &b)| f64::from(a - b).powi(2)).sum::<f64>()
    };
    // The rows were longer than what is left of them, by the share that is lost.
    let lost = (squares(&mut coded.iter()) / squares(&mut mean.iter().cycle())).min(0.9);
    let scale = (1.0 - lost).sqrt().recip() as f32;
    Ok(blends.iter().zip(coded).map(|(blend, coded)| scale * (blend - coded)).collect())
}
