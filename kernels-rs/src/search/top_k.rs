//! The k least or greatest scores in each row of a matrix.

use super::best::{Best, Heap};
use super::distance::Metric;
use super::key::{NO_KEY, key};
use super::output::Output;
use crate::simt::Global;
use crate::simt::thread::{block_dim_x, block_idx_x, stepping, thread_idx_x};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TopK {
    pub scores: Global<f32>,
    pub stride: u64,
    pub columns: u32,
    /// Blocks for each row. With several, each writes a row of keys for a merge.
    pub shares: u32,
    pub largest: bool,
    pub heap: Heap,
    pub output: Output,
}

/// A block for each share of each row.
pub fn top_k(job: &TopK) {
    let (row, share) = (block_idx_x() / job.shares, block_idx_x() % job.shares);
    let scores = job.scores.offset(u64::from(row) * job.stride);
    let size = job.columns.div_ceil(job.shares);
    let first = share.saturating_mul(size).min(job.columns);
    let sign = if job.largest { -1.0 } else { 1.0 };

    let mut best = Best::new(job.heap);
    best.scan(size.min(job.columns - first), |best, items| {
        for item in stepping(items.start + thread_idx_x(), items.end, 4 * block_dim_x()) {
            let mut keys = [NO_KEY; 4];
            for index in 0..4 {
                let item = item + index as u32 * block_dim_x();
                if item < items.end {
                    keys[index] = key(sign * scores.read(first + item), first + item);
                }
            }
            for index in 0..4 {
                best.offer(keys[index]);
            }
        }
    });
    job.output.write(block_idx_x(), &best, order(job.largest), i64::from);
}

/// A metric whose scores are in the wanted order, and whose distances are the matrix's values.
pub fn order(largest: bool) -> Metric {
    if largest { Metric::InnerProduct } else { Metric::L2 }
}
