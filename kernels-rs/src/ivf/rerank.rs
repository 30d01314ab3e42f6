//! Ranking each query's candidates, which are named by their places in flat lists.

use core::ops::Range;

use super::pages::Pages;
use crate::search::best::Best;
use crate::search::job::Search;
use crate::search::key::NOWHERE;
use crate::search::rows::Plain;
use crate::search::source::{Row, Source};
use crate::simt::Global;
use crate::simt::thread::block_idx_x;

// As for `refine`, the bound caps the registers.
crate::kernels! {
    module "ivf_rerank" for "sm_80";
    RERANK: ivf_rerank(Search<Placed>) = rerank, threads 640, blocks 1;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Placed {
    pub pages: Pages,
    /// For each query, `count` times an offset and then a list, or `NOWHERE` for both.
    pub places: Global<[u32; 2]>,
    pub count: u32,
    pub format: Plain,
}

impl Placed {
    fn place(self, query: u32, position: u32) -> [u32; 2] {
        self.places.read(u64::from(query) * u64::from(self.count) + u64::from(position))
    }
}

impl Source for Placed {
    type Format = Plain;

    fn format(self) -> Plain {
        self.format
    }

    fn has_origins(self) -> bool {
        false
    }

    fn positions(self, _: u32) -> Range<u32> {
        0..self.count
    }

    fn row(self, query: u32, position: u32) -> Row {
        match self.place(query, position) {
            [_, NOWHERE] => Row::ABSENT,
            [offset, list] => Row { values: self.pages.slot(list, offset).row, ..Row::ABSENT },
        }
    }

    fn id(self, query: u32, position: u32) -> i64 {
        let [offset, list] = self.place(query, position);
        self.pages.id(list, offset)
    }
}

/// A block for each query.
fn rerank(job: &Search<Placed>) {
    let query = block_idx_x();
    let (comparison, mut best) = (job.comparison(query), Best::new(job.heap));
    best.scan(job.source.count, |best, positions| {
        comparison.measure(positions, |position| position, |_, key| best.offer(key));
    });
    job.write(query, &best);
}
