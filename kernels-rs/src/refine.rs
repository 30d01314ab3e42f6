//! Gathers each query's candidates, measures them and keeps the best, without a copy of the rows.

use crate::search::best::Best;
use crate::search::id_set::IdSet;
use crate::search::job::Search;
use crate::search::key::NOWHERE;
use crate::search::source::Slice;
use crate::simt::thread::block_idx_x;
use crate::simt::{Atomic, Global};

// Blocks are smaller than this. The bound caps the registers so that twenty warps fit a multiprocessor.
crate::kernels! {
    module "refine" for "sm_80";
    REFINE: refine(Refine) = refine::<false>, threads 640, blocks 1;
    REFINE_BITS: refine_bits(Refine) = refine::<true>, threads 512, blocks 1;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Refine {
    pub search: Search<Slice>,
    pub candidates: Global<u8>,
    /// Bytes from one query's candidates to the next.
    pub stride: u64,
    pub count: u32,
    /// Whether candidates are i64, as opposed to u32.
    pub wide: bool,
    /// The least `query << 32 | column` of any candidate that names no row. It starts as all ones.
    pub first_fault: Global<u64>,
}

impl Refine {
    fn row(&self, query: u32, column: u32) -> u32 {
        let candidates = self.candidates.offset(u64::from(query) * self.stride);
        let (row, none) = match self.wide {
            true => (candidates.cast::<u64>().read(column), u64::MAX),
            false => (candidates.cast::<u32>().read(column).into(), NOWHERE.into()),
        };
        if row < self.search.source.count.into() {
            return row as u32;
        }
        if row != none {
            self.first_fault.atomic(0u32, Atomic::Min, u64::from(query) << 32 | u64::from(column));
        }
        NOWHERE
    }
}

/// A block for each query. `Best` keeps a repeated candidate only once.
fn refine<const BITS: bool>(job: &Refine) {
    let query = block_idx_x();
    let mut comparison = job.search.comparison_of::<BITS>(query);
    // As a constant, this frees the registers of a filter's test.
    comparison.source.allowed = IdSet::ALL;
    let mut best = Best::new(job.search.heap);
    best.scan(job.count, |best, columns| {
        comparison.measure(columns, |column| job.row(query, column), |_, key| best.offer(key));
    });
    job.search.write(query, &best);
}
