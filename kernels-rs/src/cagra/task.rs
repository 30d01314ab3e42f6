//! What a walk reads and writes, however many blocks take part.

use super::doubt::Scrutiny;
use super::grid::Grid;
use crate::search::distance::Metric;
use crate::search::rows::Rows;
use crate::search::wanted::Wanted;
use crate::simt::Global;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Task {
    pub links: Global<u32>,
    pub degree: u32,
    pub rows: Rows,
    /// These two are unused by an exact walk, whose grid has no words.
    pub codes: Global<u32>,
    pub grid: Grid,
    pub queries: Rows,
    pub metric: Metric,
    pub entries: Global<u32>,
    pub wanted: Wanted,
    pub scrutiny: Scrutiny,
    /// For each query, `kept` places for the best wanted rows of its beam, padded.
    pub candidates: Global<u32>,
    pub kept: u32,
    /// How many wanted rows each beam ends with, or `IN_DOUBT`.
    pub counts: Global<u32>,
}

impl Task {
    pub fn links_of(&self, row: u32) -> Global<u32> {
        self.links.offset(u64::from(row) * u64::from(self.degree))
    }

    pub fn codes_of(&self, row: u32) -> Global<u32> {
        self.codes.offset(u64::from(row) * u64::from(self.grid.words))
    }

    pub fn candidates_of(&self, query: u32) -> Global<u32> {
        self.candidates.offset(u64::from(query) * u64::from(self.kept))
    }
}
