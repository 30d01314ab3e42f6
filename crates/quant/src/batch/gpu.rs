//! Passes over a batch on a card.

use warpnear_core::Result;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::quant::codecs::inspect::{self, Inspect, RANGE_COLUMNS};
use warpnear_kernels::quant::codecs::{INSPECT, RANGES, Source};
use warpnear_kernels::search::rows::Rows;
use warpnear_kernels::simt::Global;
use warpnear_kernels::simt::math::from_ordered_bits;
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::Matrix;
use warpnear_tensor::internal::batches;

use super::{Batch, Faults, Limits, Ranges};

/// The lanes that share each of `rows` rows, so that each has about four quads in flight, and their launch.
pub(crate) fn teams(rows: usize, dim: usize) -> (u32, Launch) {
    let lanes = dim.div_ceil(16).next_power_of_two().min(32);
    (lanes as u32, Launch::covering(rows * lanes))
}

impl Batch<'_> {
    /// The job field for this batch.
    pub(crate) fn source(&self) -> Source {
        let (lists, centroids, centroid_count) = match self.residuals {
            Some(of) => (of.lists.global(), kernel_rows(of.centroids.into()), of.centroids.rows() as u32),
            None => (Global::NULL, Rows::floats(Global::NULL, self.dim() as u32), 0),
        };
        let (rows, count) = (kernel_rows(self.rows), self.rows() as u32);
        Source { rows, count, normalize: self.normalized, lists, centroids, centroid_count }
    }

    /// Queues the working out of what each row is multiplied by, if the rows are normalised.
    pub(crate) fn unit_scales(&self) -> Result<Option<Buffer<f32>>> {
        self.normalized.then(|| scales(self)).transpose()
    }
}

/// Queues an inspection of `count` rows, with the outputs that `outputs` sets.
///
/// # Safety
///
/// The picks must be rows of the batch, and each output must have room for `count` rows.
unsafe fn inspect(batch: &Batch, count: usize, outputs: impl FnOnce(Inspect) -> Inspect) -> Result<()> {
    let (lanes, launch) = teams(count, batch.dim());
    let job = outputs(Inspect {
        source: batch.source(),
        picks: Global::NULL,
        count: count as u32,
        lanes,
        gathered: Global::NULL,
        scales: Global::NULL,
        faults: Global::NULL,
        least: Limits::FINITE.least,
        beyond: Limits::FINITE.beyond,
    });
    // SAFETY: the source is the batch, and the caller vouches for the rest.
    unsafe { batch.device().launch(&INSPECT, launch, &job) }
}

/// What each row is multiplied by; NaN for one that is not usable.
fn scales(batch: &Batch) -> Result<Buffer<f32>> {
    let scales = Buffer::unwritten(batch.device(), batch.rows())?;
    // SAFETY: there is a scale for each row.
    unsafe { inspect(batch, batch.rows(), |job| Inspect { scales: scales.global(), ..job })? };
    Ok(scales)
}

pub(super) fn gather(batch: &Batch, picks: &[u32]) -> Result<(Matrix<f32>, Vec<bool>)> {
    let (device, count) = (batch.device(), picks.len());
    assert!(picks.iter().all(|&row| (row as usize) < batch.rows()));
    let (picks, scales) = (Buffer::from_slice(device, picks)?, Buffer::<f32>::unwritten(device, count)?);
    let rows = Matrix::unwritten(device, [count, batch.dim()])?;
    let (picks, gathered) = (picks.global(), rows.buffer().global());
    // SAFETY: the picks are checked, and both outputs have `count` rows.
    unsafe { inspect(batch, count, |job| Inspect { picks, gathered, scales: scales.global(), ..job })? };
    Ok((rows, scales.to_vec()?.into_iter().map(|scale| !scale.is_nan()).collect()))
}

pub(super) fn faults(batch: &Batch, Limits { least, beyond }: Limits) -> Result<Faults> {
    let firsts = Buffer::<u32>::filled(batch.device(), 2, 0xff)?;
    // SAFETY: the faults are two words.
    unsafe { inspect(batch, batch.rows(), |job| Inspect { faults: firsts.global(), least, beyond, ..job })? };
    let firsts = firsts.to_vec()?;
    let row = |first: u32| (first != u32::MAX).then_some(first as usize);
    Ok(Faults { unusable: row(firsts[0]), outside: row(firsts[1]) })
}

pub(super) fn ranges(batch: &Batch) -> Result<Ranges> {
    const ROWS_PER_BLOCK: usize = 512;
    let (device, dim) = (batch.device(), batch.dim());
    let extremes = Buffer::<u32>::filled(device, 2 * dim + 1, 0)?;
    for range in batches(batch.rows(), (device.scratch_budget() / size_of::<f32>()).max(ROWS_PER_BLOCK)) {
        let part = batch.slice(range)?;
        let scales = scales(&part)?;
        let job = inspect::Ranges {
            source: part.source(),
            scales: scales.global(),
            extremes: extremes.global(),
            rows_per_block: ROWS_PER_BLOCK as u32,
        };
        let blocks = part.rows().div_ceil(ROWS_PER_BLOCK) * dim.div_ceil(RANGE_COLUMNS as usize);
        // SAFETY: there is a scale for each row, and two extremes for each column before the count.
        unsafe { device.launch(&RANGES, Launch::new(blocks, 256).shared(8 * RANGE_COLUMNS), &job)? };
    }
    let extremes = extremes.to_vec()?;
    let (pairs, count) = extremes.as_chunks();
    let (least, most) =
        pairs.iter().map(|&[least, most]| (from_ordered_bits(!least), from_ordered_bits(most))).unzip();
    Ok(Ranges { least, most, rows: count[0] as usize })
}
