//! Product quantization on a card.

use warpnear_core::internal::{Buffer, Launch, try_vec};
use warpnear_core::{Device, Result};
use warpnear_kernels::quant::codecs::pq::train::{
    self, SUM_COLUMNS, SUM_ROWS, UPDATE_SHARED_BYTES, UPDATE_THREADS,
};
use warpnear_kernels::quant::codecs::pq::{self as kernels, Codebooks, Encode, narrow, number_bytes, wide};
use warpnear_kernels::quant::codecs::{Decoder, Destination, Layout};
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::multiprocessors;
use warpnear_tensor::Matrix;

use super::Shape;
use super::lloyd::{Lloyd, MAX_SAMPLE_ROWS};
use crate::batch::Batch;
use crate::scheme::Family;

impl Shape {
    /// Calls `visit` with the place of each value in the codebooks, its column and its codeword.
    fn each_value(self, mut visit: impl FnMut(usize, usize, usize)) {
        let mut place = 0;
        for columns in (0..self.codes).map(|part| self.columns(part)) {
            for codeword in 0..self.codewords() {
                for column in columns.clone() {
                    visit(place, column, codeword);
                    place += 1;
                }
            }
        }
    }

    /// The codebooks as the encoding kernels read them.
    fn by_column(self, device: &Device, codebooks: &[f32]) -> Result<Buffer<f32>> {
        let mut values = try_vec(codebooks.len())?;
        self.each_value(|place, column, codeword| {
            values[(column << self.bits) + codeword] = codebooks[place]
        });
        Buffer::from_slice(device, &values)
    }

    fn codebooks_at(self, by_column: &Buffer<f32>) -> Codebooks {
        Codebooks { values: by_column.global(), codewords: self.codewords() as u32, split: self.split }
    }
}

/// The codebooks, laid out once for encoding and once for decoding.
pub(super) struct Tables {
    by_column: Buffer<f32>,
    by_codeword: Buffer<f32>,
    positions: Buffer<u32>,
}

impl Tables {
    pub fn new(device: &Device, shape: Shape, codebooks: &[f32]) -> Result<Self> {
        let padded_dim = shape.dim.next_multiple_of(4);
        let mut by_codeword = try_vec(padded_dim * shape.codewords())?;
        shape.each_value(|place, column, codeword| {
            by_codeword[codeword * padded_dim + column] = codebooks[place]
        });
        let position = |column: usize| shape.split.part_of(column.min(shape.dim - 1) as u32) * shape.bits;
        Ok(Self {
            by_column: shape.by_column(device, codebooks)?,
            by_codeword: Buffer::from_slice(device, &by_codeword)?,
            positions: Buffer::from_vec(device, (0..padded_dim).map(position).collect())?,
        })
    }

    /// # Safety
    ///
    /// Each row's destination must be null, or aligned and writable for a padded code.
    pub unsafe fn encode(&self, shape: Shape, batch: &Batch, to: Destination) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        unsafe { encode(batch, shape.codebooks_at(&self.by_column), shape.bits, to) }
    }

    pub fn decoder(&self, shape: Shape) -> Decoder {
        let layout = match (shape.split.longer, shape.split.width) {
            (0, 2) => Layout::PairCodewords,
            (0, width) if width.is_multiple_of(4) => Layout::QuadCodewords,
            _ => Layout::Codewords,
        };
        Decoder {
            layout,
            dim: shape.dim as u32,
            bits: shape.bits,
            bytes: (shape.split.parts * shape.bits).div_ceil(32) * 4,
            table: self.by_codeword.global(),
            positions: self.positions.global().cast(),
            reciprocal: (1u64 << 32).div_ceil(shape.split.width.into()) as u32,
        }
    }
}

/// Queues the encoding of a batch into numbers of `bits` bits.
///
/// # Safety
///
/// The codebooks must have the batch's dimension. Each row's destination must be null, or aligned and
/// writable for a padded code.
unsafe fn encode(batch: &Batch, codebooks: Codebooks, bits: u32, to: Destination) -> Result<()> {
    let (device, split) = (batch.device(), codebooks.split);
    let multiprocessors = multiprocessors(device);
    // A span's numbers fill whole words. A longer one makes better stores, and a shorter one more blocks.
    let narrow_tiles = batch.rows().div_ceil(narrow::TILE_ROWS as usize);
    let sparse = narrow_tiles * (split.parts as usize).div_ceil(8) < 3 * multiprocessors;
    let span = 32 >> bits.trailing_zeros().min(if sparse { 3 } else { 2 });
    let blocks =
        |tile_rows: u32| batch.rows().div_ceil(tile_rows as usize) * split.parts.div_ceil(span) as usize;
    // The narrow kernels do half the arithmetic, but their blocks are long, and leave a small batch waiting.
    let many =
        2 * batch.rows() >= narrow::TILE_ROWS as usize && 2 * blocks(narrow::TILE_ROWS) >= multiprocessors;
    let narrow = |width| {
        let shared_bytes = narrow::shared_bytes(width, codebooks.codewords, span);
        Launch::new(blocks(narrow::TILE_ROWS), narrow::THREADS).shared(shared_bytes)
    };
    let (kernel, launch) = match split.width_of(0) {
        ..=2 if many => (&kernels::ENCODE_2, narrow(2)),
        3..=4 if many => (&kernels::ENCODE_4, narrow(4)),
        5..=8 if many => (&kernels::ENCODE_8, narrow(8)),
        9..=16 if many => (&kernels::ENCODE_16, narrow(16)),
        _ => {
            let launch = Launch::new(blocks(wide::TILE_ROWS), 32 * split.parts.min(span).min(8));
            (&kernels::ENCODE_WIDE, launch.shared(number_bytes(wide::TILE_ROWS, span)))
        }
    };
    let unit_scales = batch.unit_scales()?;
    let scales = unit_scales.as_ref().map_or(Global::NULL, Buffer::global);
    // SAFETY: the blocks cover the batch, and the caller vouches for the codebooks and the destination.
    unsafe {
        device.launch(kernel, launch, &Encode { source: batch.source(), scales, to, codebooks, bits, span })
    }
}

pub(super) struct Training<'a> {
    shape: Shape,
    sample: &'a Matrix<f32>,
    by_column: Buffer<f32>,
    nearest: Matrix<u8>,
    scales: Buffer<f32>,
    sums: Buffer<u64>,
    counts: Buffer<u32>,
    states: Buffer<u32>,
}

/// The power of two that takes values up to `extent` as near as is safe to the limit of a sample's 64-bit sum.
fn fixed_point_scale(extent: f32) -> f32 {
    let exponent = (extent.to_bits() >> 23) as i32 - 126;
    2f32.powi((62 - MAX_SAMPLE_ROWS.ilog2() as i32 - exponent).min(127))
}

impl<'a> Training<'a> {
    pub fn new(shape: Shape, sample: &'a Matrix<f32>, start: Option<&[f32]>) -> Result<Self> {
        assert!(sample.rows() <= MAX_SAMPLE_ROWS && sample.columns() == shape.dim);
        let (device, ranges) = (sample.device(), Batch::new(sample).ranges()?);
        let extents = ranges.least.iter().zip(&ranges.most).map(|(least, most)| least.abs().max(most.abs()));
        Ok(Self {
            shape,
            sample,
            by_column: match start {
                Some(codebooks) => shape.by_column(device, codebooks)?,
                None => Buffer::filled(device, shape.parameter_count(), 0)?,
            },
            nearest: Matrix::unwritten(device, [sample.rows(), shape.codes.next_multiple_of(4)])?,
            scales: Buffer::from_vec(device, extents.map(fixed_point_scale).collect())?,
            sums: Buffer::filled(device, shape.parameter_count(), 0)?,
            counts: Buffer::filled(device, shape.codes * shape.codewords(), 0)?,
            states: Buffer::filled(device, shape.codes, train::SETTLED as u8)?,
        })
    }

    fn job(&self, to_means: bool) -> train::Training {
        train::Training {
            sample: self.sample.buffer().global(),
            rows: self.sample.rows() as u32,
            dim: self.shape.dim as u32,
            nearest: self.nearest.buffer().global(),
            nearest_stride: self.nearest.columns() as u32,
            codebooks: self.shape.codebooks_at(&self.by_column),
            scales: self.scales.global(),
            sums: self.sums.global(),
            counts: self.counts.global(),
            states: self.states.global(),
            to_means,
        }
    }
}

impl Lloyd for Training<'_> {
    fn assign(&mut self, rows: usize) -> Result<()> {
        let batch = Batch::new(self.sample).slice(0..rows)?;
        let job = train::Training { rows: rows as u32, ..self.job(false) };
        let to = Destination::consecutive(job.nearest, job.nearest_stride);
        let blocks = job.rows.div_ceil(SUM_ROWS) * job.dim.div_ceil(SUM_COLUMNS);
        let launch =
            Launch::new(blocks as usize, 512).shared(train::sum_shared_bytes(job.codebooks.codewords));
        // SAFETY: `new` has sized every buffer for the shape and the sample.
        unsafe {
            encode(&batch, job.codebooks, 8, to)?;
            self.sample.device().launch(&kernels::SUM, launch, &job)
        }
    }

    fn update(&mut self, to_means: bool) -> Result<()> {
        let launch = Launch::new(self.shape.codes, UPDATE_THREADS).shared(UPDATE_SHARED_BYTES);
        // SAFETY: `new` has sized every buffer for the shape and the sample.
        unsafe { self.sample.device().launch(&kernels::UPDATE, launch, &self.job(to_means)) }
    }

    fn refilled(&self) -> Result<bool> {
        Ok(self.states.to_vec()?.contains(&train::REFILLED))
    }

    fn nearest(&self, rows: usize) -> Result<Vec<u8>> {
        let stride = self.nearest.columns();
        let padded = self.nearest.buffer().read(0..rows * stride)?;
        Ok(padded.chunks(stride).flat_map(|row| &row[..self.shape.codes]).copied().collect())
    }

    fn codebooks(&self) -> Result<Vec<f32>> {
        let (shape, by_column) = (self.shape, self.by_column.to_vec()?);
        let mut codebooks = try_vec(by_column.len())?;
        shape.each_value(|place, column, codeword| {
            codebooks[place] = by_column[(column << shape.bits) + codeword]
        });
        Ok(codebooks)
    }
}
