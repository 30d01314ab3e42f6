//! Rows and queries as the tensor cores take them.

use std::ops::Range;

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::tensor::CENTRE;
use warpnear_kernels::tensor::filter::pack::{CENTRE_SAMPLE, Centre, Pack};
use warpnear_kernels::tensor::filter::tiles::Packed;
use warpnear_kernels::tensor::filter::{TILE_ROWS, Terms, first_piece, steps};
use warpnear_kernels::tensor::matrix::PACK;
use warpnear_kernels::tensor::source::Source;

use super::{kernel_metric, kernel_rows, kernel_slice, multiprocessors, tune};
use crate::Vectors;

/// The centre and metric that rows and their queries must both be packed with.
pub struct Frame {
    centre: Buffer<f32>,
    metric: Metric,
}

/// Whole tiles of packed vectors.
pub struct PackedRows {
    halves: Buffer<[u32; 4]>,
    terms: Buffer<Terms>,
    dim: usize,
    metric: Metric,
}

impl Frame {
    /// Centres on a sample of `rows`, which are on the card.
    pub fn new(device: &Device, rows: Vectors<'_>, metric: Metric) -> Result<Self> {
        let centre = Buffer::unwritten(device, rows.dim())?;
        let (count, kernel_metric) = (rows.rows() as u32, kernel_metric(metric));
        let job = Centre { rows: kernel_rows(rows), count, metric: kernel_metric, centre: centre.global() };
        // SAFETY: the kernel reads `rows` and writes `centre`.
        unsafe { device.launch(&CENTRE, Launch::new(1, 1024).shared(4 * CENTRE_SAMPLE), &job)? };
        Ok(Self { centre, metric })
    }

    /// The centre, as a single vector.
    pub fn centre(&self) -> Vectors<'_> {
        crate::MatrixView::of_buffer(&self.centre, [1, self.centre.len()]).into()
    }

    /// Packs vectors that are on the card.
    pub fn pack(&self, rows: Vectors<'_>) -> Result<PackedRows> {
        // SAFETY: the slice is borrowed memory of the card.
        unsafe { self.pack_source(&PACK, kernel_slice(rows, 0), 0..rows.rows()) }
    }

    /// Packs the `positions` that query 0 has in `source`.
    ///
    /// # Safety
    ///
    /// The source must be live memory of the card, with rows of the centre's dimension.
    pub unsafe fn pack_source<S: Source>(
        &self,
        kernel: &'static Kernel<Pack<S>>,
        source: S,
        positions: Range<usize>,
    ) -> Result<PackedRows> {
        let (device, dim) = (self.centre.device(), self.centre.len());
        let count = positions.len().next_multiple_of(TILE_ROWS as usize);
        let halves = Buffer::unwritten(device, count * 8 * steps(dim as u32) as usize)?;
        let terms = Buffer::unwritten(device, count)?;
        let lanes = dim.div_ceil(16).next_power_of_two().clamp(8, 32);
        let warp_rows = (count / (64 * multiprocessors(device)))
            .next_power_of_two()
            .clamp(32 / lanes, tune("PACK_ROWS", 16));
        let job = Pack {
            source,
            first: positions.start as u32,
            count: count as u32,
            metric: kernel_metric(self.metric),
            centre: self.centre.global(),
            lanes: lanes as u32,
            warp_rows: warp_rows as u32,
            halves: halves.global().cast(),
            terms: terms.global(),
        };
        // SAFETY: both buffers hold `count` rows, and the caller vouches for the source.
        unsafe { device.launch(kernel, Launch::new(count / warp_rows / 4, 128), &job)? };
        Ok(PackedRows { halves, terms, dim, metric: self.metric })
    }
}

impl PackedRows {
    /// What a packed vector takes.
    pub fn row_bytes(dim: usize) -> usize {
        128 * steps(dim as u32) as usize + size_of::<Terms>()
    }

    pub(super) fn device(&self) -> &Device {
        self.terms.device()
    }

    pub(super) fn dim(&self) -> usize {
        self.dim
    }

    pub(super) fn metric(&self) -> Metric {
        self.metric
    }

    pub(super) fn tiles(&self) -> usize {
        self.terms.len() / TILE_ROWS as usize
    }

    /// The job's field for the vectors from `first` on, which starts a tile.
    pub fn starting_at(&self, first: usize) -> Packed {
        assert!(first.is_multiple_of(TILE_ROWS as usize) && first <= self.terms.len());
        Packed {
            halves: self.halves.global().offset(first_piece(first as u32, steps(self.dim as u32))),
            terms: self.terms.global().offset(first as u64),
        }
    }
}
