//! The one seam through which an index sees every codec.

mod gpu;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, check_host_memory, try_vec};
use warpnear_core::{Device, Error, Metric, Result};
use warpnear_kernels::quant::codecs::Destination;
#[cfg(doc)]
use warpnear_kernels::quant::codecs::scalar::LOST_ROW;
use warpnear_kernels::quant::rabitq::Planes;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::cpu::simd::is_finite;
use warpnear_tensor::{ElementType, Matrix, MatrixView};

use crate::Codec;
use crate::batch::{Batch, Limits};
use crate::byte_grid::ByteGrid;
use crate::scheme::{Decoding, Family, Scheme, TILE_ROWS, Training};
use crate::sums::Summer;
use crate::{pq, rabitq, scalar};

/// The one place that tells the families apart.
fn family(codec: Codec, dim: usize) -> Box<dyn Family> {
    use Codec::*;
    match codec {
        Pq { codes, bits, .. } => Box::new(pq::Shape::new(dim, codes, bits)),
        Rq { bits, rotated } => Box::new(rabitq::Shape { planes: Planes { dim: dim as u32, bits }, rotated }),
        Flat | F16 | Bf16 | Sq8 | Sq8Uniform | Sq8Direct | Sq8Signed | Sq6 | Sq4 | Sq4Uniform => {
            Box::new(scalar::Shape { codec, dim })
        }
    }
}

/// A trained codec on a device, without its rotation, which is a [`Rotator`](crate::internal::Rotator).
///
/// Apart from training, [`check`](Self::check) and construction, calls on a card only queue work.
pub struct Coder {
    device: Device,
    codec: Codec,
    dim: usize,
    parameters: Vec<f32>,
    scheme: Box<dyn Scheme>,
    byte_grid: Option<Box<ByteGrid>>,
}

impl Coder {
    /// Trains on the usable rows of `batch`, which may be on another device, to be ranked by `metric` if that is known.
    pub fn train(
        device: &Device,
        codec: Codec,
        batch: Batch,
        metric: Option<Metric>,
        seed: u64,
    ) -> Result<Self> {
        Self::train_by(device, codec, batch, Training { metric, seed, iterations: pq::DEFAULT_ITERATIONS })
    }

    pub(crate) fn train_by(device: &Device, codec: Codec, batch: Batch, training: Training) -> Result<Self> {
        codec.check_shape(batch.dim())?;
        let parameters = family(codec, batch.dim()).train(device, &batch, training)?;
        Self::from_parameters(device, codec, batch.dim(), &parameters)
    }

    /// Whether a codec that suits this dimension has anything to learn from rows.
    pub fn needs_training(codec: Codec, dim: usize) -> bool {
        let family = family(codec, dim);
        family.parameter_count() > 0 && family.drawn(0).is_none()
    }

    /// One that has seen no rows. If it [needs training](Self::needs_training), it only stands in until there are some.
    pub fn untrained(device: &Device, codec: Codec, dim: usize, seed: u64) -> Result<Self> {
        let family = family(codec, dim);
        let parameters = family.drawn(seed).map_or_else(|| try_vec(family.parameter_count()), Ok)?;
        Self::from_parameters(device, codec, dim, &parameters)
    }

    /// A coder with these [`parameters`](Self::parameters).
    pub fn from_parameters(device: &Device, codec: Codec, dim: usize, parameters: &[f32]) -> Result<Self> {
        codec.check_shape(dim)?;
        // The coder and its scheme keep a copy each, and a scan on the CPU a third.
        check_host_memory(3 * size_of_val(parameters))?;
        let family = family(codec, dim);
        check_numbers(&format!("{codec} in {dim} dimensions"), parameters, family.parameter_count())?;
        let scheme = family.scheme(device, parameters)?;
        let byte_grid = if device.is_cpu() { None } else { scheme.byte_grid(device)?.map(Box::new) };
        device.synchronize()?;
        Ok(Self { device: device.clone(), codec, dim, parameters: parameters.to_vec(), scheme, byte_grid })
    }

    /// How the CPU scans codes for few queries, if that can be quicker than decoding them.
    pub fn summer(&self) -> Option<Box<dyn Summer>> {
        self.scheme.summer()
    }

    /// A copy on another device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Self::from_parameters(device, self.codec, self.dim, &self.parameters)
    }

    /// Where the coder works.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The codec.
    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// The length of a vector.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// What training found, as [`Quantizer::parameters`](crate::Quantizer::parameters) describes it.
    pub fn parameters(&self) -> &[f32] {
        &self.parameters
    }

    /// The bytes of a code.
    pub fn code_bytes(&self) -> usize {
        self.codec.code_bytes(self.dim)
    }

    /// The bytes of a code with the zeros that make it whole 32-bit words, as kernels read and write it.
    pub fn padded_bytes(&self) -> usize {
        self.code_bytes().next_multiple_of(4)
    }

    /// The distance between the furthest corners of a level's cell, if the codec has a trained range.
    pub fn level_diagonal(&self) -> Option<f64> {
        self.scheme.level_diagonal()
    }

    /// What a code's bytes can be read as, to tell whether it stands for a finite row.
    pub fn element(&self) -> ElementType {
        self.scheme.element()
    }

    /// Refuses a batch in which a usable row has a value that the codec cannot hold. Where the codec
    /// has limits this reads the batch and waits for its device; otherwise it is free.
    /// The message counts rows from `first_row`.
    pub fn check(&self, batch: Batch, first_row: usize) -> Result<()> {
        let Some(limits) = self.scheme.limits() else { return Ok(()) };
        batch.faults(limits)?.outside.map_or(Ok(()), |row| self.refuse(&batch, row, first_row))
    }

    /// Like [`check`](Self::check), but also refuses rows that are not usable.
    pub(crate) fn check_every_row(&self, batch: Batch, first_row: usize) -> Result<()> {
        let faults = batch.faults(self.limits())?;
        let first = faults.unusable.into_iter().chain(faults.outside).min();
        first.map_or(Ok(()), |row| self.refuse(&batch, row, first_row))
    }

    fn limits(&self) -> Limits {
        self.scheme.limits().unwrap_or(Limits::FINITE)
    }

    fn refuse(&self, batch: &Batch, row: usize, first_row: usize) -> Result<()> {
        let values = batch.gather(&[row as u32])?.0.to_vec()?;
        let limits @ Limits { least, beyond } = self.limits();
        let column = values.iter().position(|&value| !limits.hold(value)).unwrap_or(0);
        let (value, codec) = (values[column], self.codec);
        let problem = if value.is_finite() {
            format!("{codec} holds values from {} to below {beyond}; use sq8 or bf16", least.ceil())
        } else {
            "no codec holds NaN or infinity; remove the row".into()
        };
        Err(Error::InvalidInput(format!(
            "row {} has {value} in column {column}, but {problem}",
            first_row + row
        )))
    }

    /// The padded codes of a batch on this coder's device. Those of unusable rows mean nothing.
    pub fn encode(&self, batch: Batch) -> Result<Matrix<u8>> {
        if self.device.is_cpu() {
            return Ok(self.encode_on_host(batch)?.0);
        }
        self.assert_fits(&batch);
        let mut codes = Matrix::unwritten(&self.device, [batch.rows(), self.padded_bytes()])?;
        gpu::encode(self, &batch, &mut codes, 0, Global::NULL)?;
        Ok(codes)
    }

    /// [`encode`](Self::encode) on the CPU, with what clamping has cost in parts of a [`LOST_ROW`].
    pub fn encode_on_host(&self, batch: Batch) -> Result<(Matrix<u8>, u64)> {
        self.assert_fits(&batch);
        let (stride, lost) = (self.padded_bytes(), AtomicU64::new(0));
        let mut codes = Matrix::unwritten(&self.device, [batch.rows(), stride])?;
        self.encode_tiles(&batch, codes.buffer_mut().host_mut(), stride, |rows| {
            lost.fetch_add(self.scheme.lost_host(rows), Ordering::Relaxed);
        })?;
        Ok((codes, lost.into_inner()))
    }

    /// Fills unpadded rows of `codes` from `first_row` on, and waits. Only if this returns false can the batch
    /// fail [`check_every_row`](Self::check_every_row), so good rows are read once.
    pub(crate) fn encode_into(&self, batch: Batch, codes: &mut Matrix<u8>, first_row: usize) -> Result<bool> {
        self.assert_fits(&batch);
        let bytes = self.code_bytes();
        assert_eq!((codes.device(), codes.columns()), (&self.device, bytes));
        if self.device.is_cpu() {
            let codes = &mut codes.buffer_mut().host_mut()[first_row * bytes..][..batch.rows() * bytes];
            let held = AtomicBool::new(true);
            self.encode_tiles(&batch, codes, bytes, |rows| {
                held.fetch_and(self.limits().hold_all(rows), Ordering::Relaxed);
            })?;
            return Ok(held.into_inner());
        }
        let alarm = Buffer::<u32>::filled(&self.device, 1, 0)?;
        gpu::encode(self, &batch, codes, first_row, alarm.global())?;
        Ok(alarm.to_vec()? == [0])
    }

    /// `inspect` sees each tile's rows.
    fn encode_tiles(
        &self,
        batch: &Batch,
        codes: &mut [u8],
        stride: usize,
        inspect: impl Fn(&[f32]) + Sync,
    ) -> Result<()> {
        let tiles = codes.par_chunks_mut(TILE_ROWS * stride).enumerate();
        tiles.try_for_each_init(Vec::new, |rows, (tile, codes)| {
            let tile = batch.slice(tile * TILE_ROWS..tile * TILE_ROWS + codes.len() / stride)?;
            rows.resize(tile.rows() * self.dim, 0.0);
            rows.chunks_mut(self.dim).enumerate().for_each(|(row, values)| tile.prepare(row, values));
            codes.fill(0);
            self.scheme.encode_host(&tile, rows, codes, stride);
            inspect(rows);
            Ok(())
        })
    }

    /// Encodes each row of a batch on a card to the address that `destinations` has for it, unless that is 0.
    /// What clamping costs is added to `lost`, in parts of a [`LOST_ROW`].
    ///
    /// # Safety
    ///
    /// `destinations` must have an entry for each row. Each must be 0, or a place in an array of padded codes, at which
    /// [`padded_bytes`](Self::padded_bytes) bytes may be written. `lost` must be null or a writable word.
    pub unsafe fn scatter(&self, batch: Batch, destinations: Global<u64>, lost: Global<u32>) -> Result<()> {
        self.assert_fits(&batch);
        let to = Destination::scattered(destinations, lost, self.padded_bytes() as u32);
        // SAFETY: the caller vouches for the destinations.
        unsafe { self.scheme.encode_on_card(&batch, to) }
    }

    fn assert_fits(&self, batch: &Batch) {
        assert_eq!((batch.device(), batch.dim()), (&self.device, self.dim));
    }

    /// Fills `rows` from host codes that start `stride` bytes apart, on this thread, whatever the device.
    pub fn decode_host(&self, codes: &[u8], stride: usize, rows: &mut [f32]) {
        self.scheme.decode_host(codes, stride, rows);
    }

    /// The rows that codes on this coder's device, padded or not, stand for.
    pub fn decode(&self, codes: MatrixView<u8>) -> Result<Matrix<f32>> {
        let mut rows = Matrix::unwritten(&self.device, [codes.rows(), self.dim])?;
        self.decode_into(codes, &mut rows, 0)?;
        Ok(rows)
    }

    /// Fills rows of `rows` from `first_row` on.
    pub(crate) fn decode_into(
        &self,
        codes: MatrixView<u8>,
        rows: &mut Matrix<f32>,
        first_row: usize,
    ) -> Result<()> {
        assert!(codes.columns() >= self.code_bytes() && codes.device() == &self.device);
        assert!(first_row + codes.rows() <= rows.rows() && rows.columns() == self.dim);
        if !self.device.is_cpu() {
            return gpu::decode(self, codes, rows, first_row);
        }
        let rows = &mut rows.buffer_mut().host_mut()[first_row * self.dim..][..codes.rows() * self.dim];
        rows.par_chunks_mut(TILE_ROWS * self.dim).enumerate().try_for_each(|(tile, rows)| {
            let codes = codes.slice_rows(tile * TILE_ROWS..tile * TILE_ROWS + rows.len() / self.dim)?;
            self.decode_host(codes.host_span(), codes.stride(), rows);
            Ok(())
        })
    }

    /// The job field through which a kernel reads padded codes.
    pub fn decoding(&self) -> Decoding {
        self.scheme.decoding()
    }

    /// How its card multiplies padded codes without decoding them, if it can.
    pub fn byte_grid(&self) -> Option<&ByteGrid> {
        self.byte_grid.as_deref()
    }
}

impl fmt::Debug for Coder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} in {} dimensions on {}", self.codec, self.dim, self.device)
    }
}

/// Checks that there are `expected` finite numbers for `what`.
pub(crate) fn check_numbers(what: &str, numbers: &[f32], expected: usize) -> Result<()> {
    let problem = if numbers.len() != expected {
        format!("{what} takes {expected} numbers, but {} were given", numbers.len())
    } else if !is_finite(numbers) {
        format!("{what} takes finite numbers, but NaN or infinity was given")
    } else {
        return Ok(());
    };
    Err(Error::InvalidInput(format!("{problem}; supply what training it produced")))
}
