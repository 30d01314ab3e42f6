//! The nearest of a few rows for each of many: the assignment step of k-means and of an append.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Metric, Result};
use warpnear_kernels::search::NEAREST;
use warpnear_kernels::search::matrix::SEARCHERS;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::screen::nearest::{LANES, Nearest};
use warpnear_kernels::search::screen::{TILE_ROWS, weight};
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::batches;

use super::one_pass::OnePass;
use super::screen::finish_wave;
use super::{Entries, Frame, PackedRows, Pass, choose_group, kernel_metric, kernel_slice, prepare_screen};
use crate::Vectors;
use crate::scratch::Scratch;

const TILE: usize = TILE_ROWS as usize;

/// Rows that others are assigned to, under `l2` or `cosine`.
pub struct Landmarks<'a> {
    /// The card, and how much of it an assignment may take.
    pub scratch: Scratch<'a>,
    /// The rows, on the card.
    pub rows: Vectors<'a>,
    /// The same, packed in `frame`.
    pub packed: &'a PackedRows,
    /// What they were packed with.
    pub frame: &'a Frame,
}

impl Landmarks<'_> {
    /// Finds each query's nearest row, which is `u32::MAX` for one that is not finite. It may only queue the work.
    ///
    /// The queries are on the card, and `kept` may hold them all, packed in the same frame.
    /// `meanwhile` is called once the card has its work.
    pub fn nearest(
        &self,
        queries: Vectors<'_>,
        kept: Option<&PackedRows>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Buffer<u32>> {
        let dim = self.packed.dim();
        assert!(matches!(self.packed.metric(), Metric::L2 | Metric::Cosine));
        assert!(queries.dim() == dim && self.rows.dim() == dim);
        assert!(kept.is_none_or(|kept| kept.tiles() == queries.rows().div_ceil(TILE) && kept.dim() == dim));
        assert_eq!(self.packed.tiles(), self.rows.rows().div_ceil(TILE));
        if let (None, Some(pass)) = (kept, OnePass::plan(self, queries)) {
            // Copies of the queries in doubt take half of what a screen otherwise has.
            let beside_copies = Self { scratch: self.scratch.less(self.scratch.bytes / 2), ..*self };
            return pass.assign(meanwhile, |doubtful| beside_copies.screened(doubtful, None, 2));
        }
        let nearest = self.screened(queries, kept, 1)?;
        meanwhile().map(|()| nearest)
    }

    /// A query is expected to have this many `contenders` for its nearest row.
    fn screened(
        &self,
        queries: Vectors<'_>,
        kept: Option<&PackedRows>,
        contenders: usize,
    ) -> Result<Buffer<u32>> {
        let (device, metric, dim) = (self.packed.device(), self.packed.metric(), self.packed.dim());
        prepare_screen(device, metric, &[&NEAREST.entry])?;
        let nearest = Buffer::<u32>::unwritten(device, queries.rows())?;
        let group = choose_group(contenders, self.rows.rows(), self.rows.rows(), 4 * dim);
        let entry_bytes = self.packed.tiles() * Entries::tile_bytes(group);
        let per_query = entry_bytes + size_of::<u32>() + kept.map_or(PackedRows::row_bytes(dim), |_| 0);
        for tiles in batches(queries.rows().div_ceil(TILE), self.scratch.bytes / 2 / (TILE * per_query)) {
            let first = tiles.start * TILE;
            let batch = queries.slice_rows(first..queries.rows().min(tiles.end * TILE))?;
            let fresh;
            let entries = match kept {
                Some(kept) => Entries::dense(kept, first..first + batch.rows(), self.packed, group)?,
                None => {
                    fresh = self.frame.pack(batch)?;
                    Entries::dense(&fresh, 0..batch.rows(), self.packed, group)?
                }
            };
            let pass = Pass {
                scratch: self.scratch,
                kernels: &SEARCHERS,
                source: kernel_slice(self.rows, 0),
                queries: batch,
                metric: metric.ranking(),
                kept: 1,
                carried: Global::NULL,
                output: Output { positions: nearest.global().offset(first as u64), ..Output::of(1) },
            };
            // SAFETY: the entries are written, and `nearest` has room for the batch.
            unsafe {
                let doubtful = self.settle_clear_cases(&entries, batch.rows(), pass.output.positions)?;
                entries.finish(&pass, Global::NULL, doubtful.global())?;
            }
        }
        Ok(nearest)
    }

    /// Writes the nearest row of each query whose entries leave no doubt, and returns the `chosen` of `finish`.
    ///
    /// # Safety
    ///
    /// The entries must be written for this many queries, and `nearest` must have room for them.
    unsafe fn settle_clear_cases(
        &self,
        entries: &Entries,
        queries: usize,
        nearest: Global<u32>,
    ) -> Result<Buffer<u32>> {
        let device = self.packed.device();
        if queries <= finish_wave(device) {
            // Finishing them all takes no longer than finishing a few.
            return Buffer::unwritten(device, 0);
        }
        let mut doubtful = Buffer::<u32>::unwritten(device, 1 + queries)?;
        doubtful.fill_range(0..1, 0)?;
        let job = Nearest {
            entries: entries.entries.global(),
            query_entries: self.packed.tiles() as u32 * (TILE_ROWS / entries.group),
            group: entries.group,
            query_terms: entries.queries.terms,
            row_terms: self.packed.starting_at(0).terms,
            weight: weight(kernel_metric(self.packed.metric())),
            slack: self.packed.slack,
            queries: queries as u32,
            nearest,
            doubtful: doubtful.global(),
        };
        // SAFETY: `doubtful` has room for every query, and the caller vouches for the rest.
        unsafe { device.launch(&NEAREST, Launch::covering(queries * LANES as usize), &job)? };
        Ok(doubtful)
    }
}
