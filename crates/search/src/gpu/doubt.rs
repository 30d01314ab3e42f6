//! Whether bytes pay: what they save in products, against the rows that they leave in doubt.
//!
//! Times are in units of one query's products with all rows as halves, in a large batch. They are an H100's.

use warpnear_core::internal::Buffer;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::bounds::Operand;
use warpnear_kernels::search::screen::deal::Deal;
use warpnear_kernels::search::screen::finish::GAVE_UP;
use warpnear_kernels::search::source::Slice;
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::Staging;

use super::screen::shared_groups;
use super::{
    Entries, Frame, PackedRows, Pass, choose_group, kernel_slice, matrix_searchers, multiprocessors,
    prepare_screen_of,
};
use crate::exact::scan::Scan;
use crate::scratch::Scratch;
use crate::{Device, Result, Vectors};

/// What bytes save for each query.
const SAVED: f64 = 0.4;

/// Fewer queries take as long as this many, as they wait for memory.
const LEAST_BATCH: f64 = 220.0;

/// Packing the rows as halves after all.
pub(super) const REDO: f64 = 500.0;

/// Measuring a row takes as long as its products with this many queries, whatever its element type.
const MEASURING: f64 = 400.0;

/// The searches that a kept copy is chosen for.
pub(super) const USUAL_QUERIES: usize = 4_096;
const USUAL_K: usize = 10;

/// A trial searches one row in this many, for this many queries.
const THINNING: usize = 8;
const TRIAL_QUERIES: usize = 128;

/// Whether the rows are long and many enough for bytes to save more than the wait for their outcome.
pub(super) fn may_suit(device: &Device, Scan { base, metric, .. }: Scan<'_>) -> bool {
    metric.has_product_bound()
        && base.dim() > 64
        && base.device() == device
        && base.rows() >= 2 * THINNING
        && base.rows() * base.dim() >= multiprocessors(device) << 17
}

/// About how many rows bytes cannot tell from the best `k`, where they suit the data.
fn contenders(k: usize) -> usize {
    k + k.div_ceil(4)
}

/// As [`choose_group`]. Narrow elements are widened when they are measured, and so take no less time than f32.
pub(super) fn group_of_bytes(base: Vectors<'_>, k: usize, [rows, crowded]: [usize; 2]) -> u32 {
    choose_group(contenders(k).min(base.rows()), rows, crowded, size_of::<f32>() * base.dim())
}

/// The search of a matrix, as far as the rows that it measures go.
#[derive(Clone, Copy)]
pub(super) struct Load<'a> {
    pub base: Vectors<'a>,
    pub k: usize,
    pub group: u32,
    /// As for [`choose_group`].
    pub crowded: usize,
}

impl Load<'_> {
    fn usual_rows(self) -> f64 {
        let k = contenders(self.k);
        1.15 * k as f64 + shared_groups(k, self.group, self.crowded) * f64::from(self.group)
    }

    /// How many of `rows` rows are measured for a query before halves would be quicker.
    pub fn patience(self, rows: usize) -> u32 {
        ((rows / 256 + 16 * self.group as usize) as f64 + 6.0 * self.usual_rows()) as u32
    }
}

/// What bytes cost a mean query.
pub(super) struct Doubt {
    /// For rows that it measured beyond the usual.
    measuring: f64,
    /// The chance that it was given up.
    given_up: f64,
}

impl Doubt {
    /// From what `finish` has `measured` for each query.
    pub fn of(load: Load<'_>, measured: &[u32]) -> Self {
        let (Load { base, .. }, usual, queries) = (load, load.usual_rows(), measured.len() as f64);
        let answered = || measured.iter().filter(|&&rows| rows != GAVE_UP);
        let beyond = answered().map(|&rows| f64::from(rows) - usual).sum::<f64>().max(0.0) / queries;
        let per_row = MEASURING / base.rows() as f64;
        Self { measuring: beyond * per_row, given_up: 1.0 - answered().count() as f64 / queries }
    }

    /// How much sooner than halves bytes answer a batch.
    pub fn gain(&self, queries: usize) -> f64 {
        let batch = |queries: f64| queries.max(LEAST_BATCH);
        let redo = if self.given_up > 0.0 { REDO + batch(self.given_up * queries as f64) } else { 0.0 };
        batch(queries as f64) * (SAVED - self.measuring) - redo
    }

    /// With a margin, as a trial is small.
    pub fn favours_bytes(&self, queries: usize) -> bool {
        self.gain(queries) > 0.25 * SAVED * queries as f64
    }

    /// Tries queries like the rows.
    pub fn among_rows(scratch: Scratch<'_>, scan: Scan<'_>) -> Result<Self> {
        // These are not among the rows that a trial searches.
        let others = scan.base.slice_rows(1..scan.base.rows())?.step_by(THINNING);
        Self::on_trial(scratch, scan, others, USUAL_K)
    }

    /// Tries some of the queries on some of the rows, which leaves the same share of those in doubt.
    pub fn on_trial(scratch: Scratch<'_>, scan: Scan<'_>, queries: Vectors<'_>, k: usize) -> Result<Self> {
        let (device, Scan { base, metric, .. }, mut staging) = (scratch.device, scan, Staging::default());
        prepare_screen_of(device, metric, Operand::Bytes, &[])?;
        let group = group_of_bytes(base, k, [base.rows(); 2]);
        let per_row = PackedRows::row_bytes(PackedRows::halves(base.dim(), Operand::Bytes))
            + TRIAL_QUERIES * Entries::tile_bytes(group) / TILE_ROWS as usize;
        let step = (2 * base.rows() * per_row).div_ceil(scratch.bytes.max(1)).next_multiple_of(THINNING);
        let rows = base.step_by(step.min(base.rows()));
        let queries = queries.step_by(queries.rows().div_ceil(TRIAL_QUERIES)).on(device, &mut staging)?;
        let load = Load { base: rows, k: k.div_ceil(step), group, crowded: rows.rows() };

        let frame = Frame::new(device, rows, metric)?.in_bytes_if(true);
        let source = Slice { deal: Deal::of(rows.rows() as u32), ..kernel_slice(rows, 0) };
        let (kernels, output) = (matrix_searchers(metric), Output::of(load.k as u32));
        let pass =
            Pass { scratch, kernels, source, queries, metric, kept: load.k, carried: Global::NULL, output };
        let (packed, measured) = (frame.pack(queries)?, Buffer::unwritten(device, queries.rows())?);
        // SAFETY: the rows and queries are on the card, the entries are theirs, and there is no other output.
        unsafe {
            let entries = Entries::dense(&packed, 0..queries.rows(), &frame.pack_slice(source)?, group)?;
            entries.attempt(&pass, load.patience(rows.rows()), measured.global())?;
        }
        Ok(Self::of(load, &measured.to_vec()?))
    }
}
