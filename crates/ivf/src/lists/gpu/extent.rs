//! How much a search reads, and so which way it takes.

use warpnear_kernels::ivf::bytes::WARP_ROWS;
use warpnear_kernels::ivf::probed::{COARSE, FINE, Grain};
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::tiles::Visit;
use warpnear_quant::internal::{ByteCodes, ByteGrid};
use warpnear_search::internal::Scratch;
use warpnear_search::internal::gpu::{
    Entries, Heaps, PackedRows, choose_group, multiprocessors, uses_wgmma, worth_screening,
};

use super::{CardLists, bytes, drift};
use crate::model::Model;
use crate::scope::Scope;

pub(super) const TILE: usize = TILE_ROWS as usize;

/// A probe's list, distance, start, place and visit.
const PROBE_BYTES: usize = 16 + size_of::<Visit>();

/// Its list, start and place in a band.
const BAND_PROBE_BYTES: usize = 12;

/// With this many visits to the average list, reading it is a small part of the work, and a batch may as well end.
pub(super) const SHARED_VISITS: usize = 64;

/// With this many visits to the average list, screening it pays in any case.
const AMPLE_VISITS: usize = 3;

/// With fewer, reading a list again for its near visits would cost more than their coarse entries save.
const SPLIT_VISITS: usize = 192;

/// Between these dimensions, the visits that bytes are quicker for rise in step with the dimension.
const COSTED_DIMS: [usize; 2] = [64, 384];

/// Fewer queries than this are scanned directly at about twice the rate, and a lone one at four times.
const FEW_QUERIES: usize = 4;

/// A card measures the rows of this many queries at once.
const ONE_WAVE: usize = 1024;

/// A query's `i`th list has about this share of its neighbours, over `i`.
const NEAREST_SHARE: f64 = 0.35;

/// How a batch is searched.
#[derive(Clone, Copy)]
pub(super) enum Way<'a> {
    /// Query by query, measuring every row.
    Direct,
    /// List by list, multiplying the codes themselves or halves made of them.
    Bytes(&'a ByteGrid),
    Halves,
}

#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    pub lists: &'a CardLists,
    pub model: &'a Model,
    pub scope: &'a Scope,
}

impl<'a> Extent<'a> {
    pub fn most_queries(self, scratch: Scratch<'_>, [k, held]: [usize; 2]) -> usize {
        let (kept, dim) = (self.kept(k), self.model.dim());
        let fixed = PROBE_BYTES * self.scope.probes + held + PackedRows::row_bytes(dim);
        let grain = self.grain(kept, u32::MAX as usize, Way::Halves);
        let spare = (COARSE / FINE - 1) as usize * grain.near_probes as usize * self.list_positions();
        let entries = (self.typical_positions() + spare).div_ceil(TILE) * Entries::tile_bytes(grain.group);
        // Each batch reads the lists anew, so most of the budget goes to making it large. Bands need a second set of
        // probes, and two of keys.
        let own = fixed + 8 * kept + Heaps::block_bytes(kept);
        let most = (scratch.bytes / 4 / own).min(scratch.bytes / 2 / entries.max(1));
        let by_bytes =
            scratch.bytes / 8 * 5 / (entries + self.scope.typical_probes * bytes::visit_bytes(dim)).max(1);
        let in_bands = (scratch.bytes / 4 / (own + BAND_PROBE_BYTES * self.scope.probes + 16 * kept))
            .min(SHARED_VISITS * self.model.lists() / self.scope.typical_probes.max(1));
        if self.byte_grid(by_bytes).is_some() { most.min(by_bytes) } else { most }.max(in_bands)
    }

    pub fn kept(self, k: usize) -> usize {
        k.min(self.lists.census.rows)
    }

    pub fn most_positions(self) -> usize {
        TILE * self.lists.census.tiles.min(self.scope.probes * self.lists.census.most_tiles)
    }

    fn list_positions(self) -> usize {
        self.lists.census.typical_length + TILE / 2
    }

    pub fn typical_positions(self) -> usize {
        self.most_positions().min(self.scope.typical_probes * self.list_positions())
    }

    /// The grid, if a batch is sooner screened by that. A query is rounded by its distance from the centroid, so rows must
    /// be residuals, and spread around that.
    fn byte_grid(self, queries: usize) -> Option<&'a ByteGrid> {
        let (grid, Model { device, .. }, metric) =
            (self.model.coder()?.byte_grid()?, self.model, self.model.metric());
        // Codes are read anew for every pass of visits. Halves are made once, at a cost that grows with the dimension.
        // Bytes also leave each query more rows to measure, which takes as long as decoding so many values.
        let (per_column, query_cost) = match grid.codes {
            ByteCodes::Levels(_) => (0.6, 25_000),
            ByteCodes::Codewords(_) => (0.35, 100_000),
            ByteCodes::Planes(_) => (2.0, 10_000),
        };
        let most_queries = (self.lists.census.rows * self.model.dim() / query_cost).max(ONE_WAVE);
        let most_visits = per_column
            * self.model.dim().clamp(COSTED_DIMS[0], COSTED_DIMS[1]) as f64
            * if uses_wgmma(device, metric) { 1.0 } else { 2.0 };
        let suits = self.model.is_residual()
            && metric.has_product_bound()
            && self.lists.layout.page_rows() >= WARP_ROWS
            && !drift::has_drifted(self.lists);
        (suits && queries <= most_queries && !self.has_visits(queries, most_visits as usize)).then_some(grid)
    }

    pub fn way(self, queries: usize) -> Way<'a> {
        let (device, positions, row_bytes) =
            (&self.model.device, self.typical_positions(), 4 * self.model.dim());
        // Bytes need no pass over the rows to pack them, so they pay for a single query that reads enough.
        let pays = |grid: &&ByteGrid| {
            // Looking codewords up is slower, and gains less from being alone.
            let (slowness, alone) =
                if matches!(grid.codes, ByteCodes::Codewords(_)) { (3, 4) } else { (2, 8) };
            let speed = match queries {
                1 => alone,
                ..FEW_QUERIES => 4,
                _ => 2,
            };
            let scanned = queries * positions * slowness / speed;
            worth_screening(device, queries.max(FEW_QUERIES), scanned / queries.max(FEW_QUERIES), row_bytes)
        };
        if let Some(grid) = self.byte_grid(queries).filter(pays) {
            return Way::Bytes(grid);
        }
        if !worth_screening(device, queries, positions, row_bytes) {
            return Way::Direct;
        }
        // A screen reads each visited row once, but more slowly, and has more launches.
        let (direct, rows) = (queries as f64 * positions as f64, self.lists.census.rows as f64);
        let slowness = if uses_wgmma(device, self.model.metric()) { 1.4 } else { 2.5 };
        let launches = (multiprocessors(device) << 20) as f64 / row_bytes as f64;
        let is_quicker = slowness * rows * (1.0 - (-direct / rows).exp()) + launches < direct;
        if is_quicker || self.has_visits(queries, AMPLE_VISITS) { Way::Halves } else { Way::Direct }
    }

    pub fn has_visits(self, queries: usize, to_each_list: usize) -> bool {
        queries.saturating_mul(self.scope.typical_probes) >= to_each_list * self.model.lists()
    }

    /// For a batch that is screened.
    pub fn grain(self, kept: usize, queries: usize, way: Way<'_>) -> Grain {
        let (length, row_bytes) = (self.lists.census.typical_length, 4 * self.model.dim());
        // Fine groups pay in a list where two neighbours are likely enough to share a coarse one.
        let crowd = length as f64 / (48.0 * row_bytes.max(256) as f64).sqrt();
        let near = (NEAREST_SHARE * kept as f64 / crowd) as usize;
        let fits = self.most_positions() <= (u32::MAX / COARSE * FINE) as usize;
        if (1..=self.scope.typical_probes / 2).contains(&near)
            && fits
            && self.has_visits(queries, SPLIT_VISITS)
        {
            return Grain { group: COARSE, near_probes: near as u32 };
        }
        let positions = self.typical_positions();
        // Entries of whole tiles would save little here, as few tiles hold nearly all the results.
        let group =
            choose_group(kept, positions, positions.min(3 * length + 30 * kept), row_bytes).min(COARSE);
        Grain {
            group: if group < COARSE && matches!(way, Way::Bytes(_)) { FINE } else { group },
            near_probes: 0,
        }
    }
}
