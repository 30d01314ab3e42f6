//! Exact search in which groups of queries each have their own few rows of a matrix.

mod cpu;
mod gpu;

use std::ops::Range;

use warpnear_core::internal::Buffer;

use crate::scratch::Scratch;
use crate::{Metric, NeighborsMut, Result, Vectors};

/// Distinct rows of a matrix. Ties go to the earlier one.
#[derive(Clone)]
pub enum SubsetRows<'a> {
    /// By their numbers, on the matrix's device.
    Listed(&'a Buffer<u32>),
    /// A run of them.
    Run(Range<usize>),
}

impl SubsetRows<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Listed(numbers) => numbers.len(),
            Self::Run(rows) => rows.len(),
        }
    }
}

/// Some rows, and the queries that are to find the nearest of those.
#[derive(Clone)]
pub struct Subset<'a> {
    /// They must be rows of the scan's matrix.
    pub rows: SubsetRows<'a>,
    /// Their numbers. No other subset has them.
    pub queries: &'a [u32],
}

/// A matrix whose rows are read where they lie.
#[derive(Clone, Copy)]
pub struct SubsetScan<'a> {
    /// The rows.
    pub base: Vectors<'a>,
    /// The id of each.
    pub ids: &'a Buffer<i64>,
    /// What ranks them.
    pub metric: Metric,
}

impl SubsetScan<'_> {
    /// Writes the results of the subsets' queries, and no others. All is on one device, and `k` is not zero. A card may
    /// only queue the work.
    pub fn run(
        self,
        scratch: Scratch<'_>,
        subsets: &[Subset<'_>],
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<()> {
        let devices = [self.base.device(), self.ids.device(), queries.device(), out.device()];
        assert!(devices.iter().all(|&device| device == scratch.device) && queries.dim() == self.base.dim());
        assert!(self.ids.len() >= self.base.rows() && out.queries() == queries.rows());
        assert!(
            subsets.iter().flat_map(|subset| subset.queries).all(|&query| (query as usize) < queries.rows())
        );
        let run = if scratch.device.is_cpu() { cpu::run } else { gpu::run };
        run(scratch, self, subsets, queries, out)
    }
}
