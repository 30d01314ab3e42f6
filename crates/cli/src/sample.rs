//! A sample to train on, drawn evenly from rows whose number is not known until they have all come by.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use warpnear_core::Result;
use warpnear_core::internal::try_extend;
use warpnear_search::internal::cpu::floats;
use warpnear_tensor::{MatrixView, Vectors};

/// Rows that have dropped out are cleared away once the share has fallen to this part of what it was.
const TIDYING: f64 = 0.875;

/// Each row draws a lot from 0 to 1, and stays while that is under the share of the rows that is wanted.
pub struct Sample<F> {
    /// How many of so many rows are wanted.
    wanted: F,
    random: ChaCha8Rng,
    seen: usize,
    share: f64,
    tidied_share: f64,
    lots: Vec<f64>,
    values: Vec<f32>,
}

impl<F: Fn(usize) -> usize> Sample<F> {
    pub fn new(seed: u64, wanted: F) -> Self {
        let random = ChaCha8Rng::seed_from_u64(seed);
        Self { wanted, random, seen: 0, share: 1.0, tidied_share: 1.0, lots: Vec::new(), values: Vec::new() }
    }

    pub fn offer(&mut self, rows: Vectors<'_>) -> Result<()> {
        self.seen += rows.rows();
        self.share = self.share.min((self.wanted)(self.seen) as f64 / self.seen.max(1) as f64);
        if self.share < TIDYING * self.tidied_share {
            self.tidy(rows.dim());
        }
        let mut buffer = Vec::new();
        for row in 0..rows.rows() {
            let lot = self.random.random::<f64>();
            if lot < self.share {
                try_extend(&mut self.lots, [lot])?;
                try_extend(&mut self.values, floats(rows, row..row + 1, &mut buffer).iter().copied())?;
            }
        }
        Ok(())
    }

    fn tidy(&mut self, dim: usize) {
        let mut kept = 0;
        for row in (0..self.lots.len()).filter(|&row| self.lots[row] < self.share) {
            self.values.copy_within(row * dim..(row + 1) * dim, kept * dim);
            kept += 1;
        }
        self.lots.retain(|&lot| lot < self.share);
        self.values.truncate(kept * dim);
        self.tidied_share = self.share;
    }

    pub fn rows(&mut self, dim: usize) -> Result<Vectors<'_>> {
        self.tidy(dim);
        Ok(MatrixView::from_slice(&self.values, [self.lots.len(), dim])?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_has_its_share_however_late_it_comes() -> Result<()> {
        let mut sample = Sample::new(0, |rows: usize| 10 * rows.isqrt());
        for piece in 0..50 {
            let values =
                Vec::from_iter((0..5_000).flat_map(|row| [piece as f32, (piece * 5_000 + row) as f32]));
            sample.offer(MatrixView::from_slice(&values, [5_000, 2])?.into())?;
            assert!(sample.lots.len() <= 12 * sample.seen.isqrt());
        }
        let rows = sample.rows(2)?.downcast::<f32>().unwrap().to_vec()?;
        let mut counts = [0; 10];
        for &[piece, row] in rows.as_chunks().0 {
            assert_eq!(piece as usize, row as usize / 5_000);
            counts[piece as usize / 5] += 1;
        }
        assert!(counts.iter().all(|count| (420..580).contains(count)), "{counts:?}");
        Ok(())
    }
}
