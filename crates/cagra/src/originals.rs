//! Checking, on a sample, that the vectors which a search is refined with are the index's own rows.

use warpnear_index::internal::Comparison;
use warpnear_quant::internal::Batch;
use warpnear_tensor::internal::Picked;
use warpnear_tensor::internal::cpu::simd;
use warpnear_tensor::{Metric, Result, Vectors};

use crate::Index;

/// How many rows from all over the index are checked, and how many of the last, which may have replaced others.
const SPREAD_ROWS: usize = 64;
const RECENT_ROWS: usize = 32;

impl Index {
    /// Refuses vectors that are not the rows which the index has under their row numbers.
    #[doc(hidden)]
    pub fn check_originals(&self, originals: Vectors<'_>) -> Result<()> {
        originals.check_dim("original vectors", self.dim())?;
        let count = self.store.count;
        let spread = (0..count).step_by(count.div_ceil(SPREAD_ROWS).max(1));
        let rows = Vec::from_iter((0..count).rev().take(RECENT_ROWS).chain(spread).map(|row| row as u32));
        let named = rows
            .iter()
            .zip(self.store.ids.read(&rows)?)
            .filter(|&(_, id)| (id as u64) < originals.rows() as u64);
        let (rows, ids): (Vec<i64>, Vec<i64>) = named.map(|(&row, id)| (i64::from(row), id)).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let read = |vectors, numbers| {
            Batch::new(Picked::new(vectors, numbers)?.vectors())
                .normalized(self.metric() == Metric::Cosine)
                .to_host()
        };
        let (stored, given) = (read(self.store.rows(), &rows)?, read(originals, &ids)?);
        let comparison = Comparison {
            ids: &ids,
            stored: &stored,
            given: &given,
            reencoded: &given,
            lengths: &Vec::from_iter(given.chunks(self.dim()).map(|row| simd::squared_norm(row).sqrt())),
            elements: [originals.element_type(), self.element_type()],
            slack: 0.0,
        };
        comparison.refuse(&comparison.misfits())
    }
}
