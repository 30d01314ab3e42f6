//! Rows as a codec sees them: widened, perhaps normalised, and perhaps less their centroids.

mod cpu;
mod gpu;

pub(crate) use gpu::teams;

use std::ops::Range;

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;
use warpnear_core::internal::try_collect;
use warpnear_core::{Device, Metric, Result};
use warpnear_tensor::{Matrix, MatrixView, Vectors};

/// Rows on their way into a codec. Everything that it borrows is on one device.
///
/// A row is *usable* unless it has a NaN or an infinity, or its list names no centroid.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    rows: Vectors<'a>,
    normalized: bool,
    for_products: bool,
    residuals: Option<Residuals<'a>>,
}

#[derive(Clone, Copy, Debug)]
struct Residuals<'a> {
    centroids: MatrixView<'a, f32>,
    lists: MatrixView<'a, u32>,
}

/// The extremes of each column, over the usable rows.
pub(crate) struct Ranges {
    pub least: Vec<f32>,
    pub most: Vec<f32>,
    pub rows: usize,
}

/// The values that a codec can hold: from `least` up to, but without, `beyond`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub least: f32,
    pub beyond: f32,
}

impl Limits {
    pub const FINITE: Self = Self { least: f32::MIN, beyond: f32::INFINITY };

    #[inline(always)]
    pub fn hold(self, value: f32) -> bool {
        (value >= self.least) & (value < self.beyond)
    }
}

/// The first row of each kind that a codec cannot hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Faults {
    pub unusable: Option<usize>,
    pub outside: Option<usize>,
}

type Gathered = (Matrix<f32>, Vec<bool>);

/// The passes over a batch that each back end has.
struct Backend {
    gather: fn(&Batch, &[u32]) -> Result<Gathered>,
    ranges: fn(&Batch) -> Result<Ranges>,
    faults: fn(&Batch, Limits) -> Result<Faults>,
}

impl<'a> Batch<'a> {
    /// The rows as they are.
    pub fn new(rows: impl Into<Vectors<'a>>) -> Self {
        Self { rows: rows.into(), normalized: false, for_products: false, residuals: None }
    }

    /// Scales each row to unit length, before anything else. A zero row stays zero.
    #[must_use]
    pub fn normalized(self, normalized: bool) -> Self {
        Self { normalized, ..self }
    }

    /// Prepares the rows for a metric: it may normalise them, and RaBitQ's corrections are for it. The default is `l2`.
    #[must_use]
    pub fn under(self, metric: Metric) -> Self {
        Self { normalized: metric.normalizes(), for_products: metric.is_similarity(), ..self }
    }

    /// Subtracts from each row the centroid that its entry in `lists`, a single column, names.
    #[must_use]
    pub fn minus(self, centroids: MatrixView<'a, f32>, lists: MatrixView<'a, u32>) -> Self {
        assert!(centroids.device() == self.device() && lists.device() == self.device());
        assert_eq!([centroids.columns(), lists.rows(), lists.stride()], [self.dim(), self.rows(), 1]);
        Self { residuals: Some(Residuals { centroids, lists }), ..self }
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.rows.device()
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows.rows()
    }

    pub(crate) fn dim(&self) -> usize {
        self.rows.dim()
    }

    pub(crate) fn is_normalized(&self) -> bool {
        self.normalized
    }

    pub(crate) fn is_for_products(&self) -> bool {
        self.for_products
    }

    pub(crate) fn is_residual(&self) -> bool {
        self.residuals.is_some()
    }

    /// Every row in host memory. One that is not usable is not finite.
    pub fn to_host(&self) -> Result<Vec<f32>> {
        self.gather(&try_collect(0..self.rows() as u32)?)?.0.to_vec()
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Result<Self> {
        let sliced = Self { rows: self.rows.slice_rows(range.clone())?, ..self };
        let Some(Residuals { centroids, lists }) = self.residuals else { return Ok(sliced) };
        Ok(sliced.minus(centroids, lists.slice_rows(range)?))
    }

    /// The chosen rows, and which of them are usable.
    pub(crate) fn gather(&self, picks: &[u32]) -> Result<Gathered> {
        (self.backend().gather)(self, picks)
    }

    pub(crate) fn ranges(&self) -> Result<Ranges> {
        (self.backend().ranges)(self)
    }

    pub(crate) fn faults(&self, limits: Limits) -> Result<Faults> {
        (self.backend().faults)(self, limits)
    }

    fn backend(&self) -> Backend {
        match self.device().is_cpu() {
            true => Backend {
                gather: cpu::gather,
                ranges: |batch| Ok(cpu::ranges(batch)),
                faults: |batch, limits| Ok(cpu::faults(batch, limits)),
            },
            false => Backend { gather: gpu::gather, ranges: gpu::ranges, faults: gpu::faults },
        }
    }

    /// Up to `most` usable rows on `device`. Any leading part of them is spread over the whole batch.
    pub(crate) fn sample(&self, device: &Device, most: usize, seed: u64) -> Result<Matrix<f32>> {
        let mut order = scattered(self.rows(), seed);
        let mut picks: Vec<u32> = order.by_ref().take(most).collect();
        let (mut sample, usable) = self.gather(&picks)?;
        if usable.contains(&false) {
            drop(sample);
            let keep = |picks: Vec<u32>, usable: Vec<bool>| {
                picks.into_iter().zip(usable).filter_map(|(row, usable)| usable.then_some(row))
            };
            picks = keep(picks, usable).collect();
            while picks.len() < most && order.len() > 0 {
                let more: Vec<u32> = order.by_ref().take(most).collect();
                let usable = self.gather(&more)?.1;
                picks.extend(keep(more, usable).take(most - picks.len()));
            }
            sample = self.gather(&picks)?.0;
        }
        if sample.device() == device { Ok(sample) } else { sample.to_device(device) }
    }
}

/// Each of `0..rows` once, in steps of about the golden section, which leave no wide gap at any stage.
pub fn scattered(rows: usize, seed: u64) -> impl ExactSizeIterator<Item = u32> {
    fn common_divisor(a: usize, b: usize) -> usize {
        if b == 0 { a } else { common_divisor(b, a % b) }
    }
    let mut step = (rows as f64 * 0.618_033_988_749_895) as usize;
    while common_divisor(rows, step) > 1 {
        step += 1;
    }
    let mut row = (ChaCha8Rng::seed_from_u64(seed).next_u64() % rows.max(1) as u64) as usize;
    (0..rows).map(move |_| {
        row = if row + step >= rows { row + step - rows } else { row + step };
        row as u32
    })
}
