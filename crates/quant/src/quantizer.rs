//! A trained codec, for use by itself.

use warpnear_core::{Device, Error, Result};
use warpnear_search::internal::short_batches;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Matrix, MatrixView, Vectors};

use crate::batch::Batch;
use crate::coder::Coder;
use crate::rotation::Rotator;
use crate::scheme::Training;
use crate::{Codec, pq};

warpnear_core::params! {
    /// How a [`Quantizer`] is trained.
    pub struct QuantizerParams(codec: Codec) {
        /// Chooses product quantization's sample, first codewords and random rotation, and RaBitQ's rotation. The default is 0.
        seed: u64 = 0,
        /// The k-means iterations of product quantization. The default is 25.
        iterations: usize = pq::DEFAULT_ITERATIONS,
    }
}

/// Turns vectors into compact codes and back. Given the same parameters, scalar and PQ codes are those of Faiss.
///
/// ```
/// use warpnear_quant::{Codec, Device, MatrixView, Quantizer, QuantizerParams};
///
/// let rows = MatrixView::from_slice(&[0.0f32, 7.0, 5.0, 7.0, 15.0, 7.0], [3, 2])?;
/// let quantizer = Quantizer::train(&Device::auto(), rows, &QuantizerParams::new(Codec::Sq4))?;
/// let codes = quantizer.encode(rows)?;
/// assert_eq!(codes.to_vec()?, [0, 5, 15]);
/// assert_eq!(quantizer.decode(&codes)?.to_vec()?, [0.5, 7.0, 5.5, 7.0, 15.5, 7.0]);
/// # Ok::<(), warpnear_quant::Error>(())
/// ```
#[derive(Debug)]
pub struct Quantizer {
    coder: Coder,
    rotator: Option<Rotator>,
}

impl Quantizer {
    /// Trains on `rows`, ignoring those with a NaN or an infinity.
    ///
    /// The scalar codecs take their ranges from every row but a few outliers, which would blur all the others.
    /// Product quantization needs a row for each of its 2<sup>bits</sup> centroids, and samples at most 65,536.
    /// RaBitQ takes only the dimension. Its error grows with a row's length, so subtract the rows' mean first.
    pub fn train<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        params: &QuantizerParams,
    ) -> Result<Self> {
        let (rows, &QuantizerParams { codec, seed, iterations }) = (rows.into(), params);
        rows.check_limits()?;
        let batch = Batch::new(rows);
        let rotator = Rotator::train(device, codec, batch, seed)?;
        let rotated = match (&rotator, pq::Shape::of(codec, rows.dim())) {
            (Some(rotator), Some(shape)) => Some(rotator.apply(&pq::sample(device, shape, &batch, seed)?)?),
            _ => None,
        };
        let batch = rotated.as_ref().map_or(batch, Batch::new);
        let coder = Coder::train_by(device, codec, batch, Training { metric: None, seed, iterations })?;
        let rotator = if rotator.is_some() { rotator } else { Rotator::before(&coder, None)? };
        Ok(Self { coder, rotator })
    }

    /// A quantizer with these [`parameters`](Self::parameters) and this [`rotation_matrix`](Self::rotation_matrix).
    pub fn from_parameters(
        device: &Device,
        codec: Codec,
        dim: usize,
        parameters: &[f32],
        rotation: Option<&[f32]>,
    ) -> Result<Self> {
        if rotation.is_some() != codec.has_matrix() {
            let remedy = if rotation.is_some() {
                "has no rotation matrix; pass none"
            } else {
                "has a rotation; pass it"
            };
            return Err(Error::InvalidInput(format!("{codec} {remedy}")));
        }
        let coder = Coder::from_parameters(device, codec, dim, parameters)?;
        Ok(Self { rotator: Rotator::before(&coder, rotation)?, coder })
    }

    /// A copy on another device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Self::from_parameters(device, self.codec(), self.dim(), self.parameters(), self.rotation_matrix())
    }

    /// Where the quantizer works, and where its results live.
    pub fn device(&self) -> &Device {
        self.coder.device()
    }

    /// The codec.
    pub fn codec(&self) -> Codec {
        self.coder.codec()
    }

    /// The length of a vector.
    pub fn dim(&self) -> usize {
        self.coder.dim()
    }

    /// The bytes of a code.
    pub fn code_bytes(&self) -> usize {
        self.coder.code_bytes()
    }

    /// What training found, in Faiss's layout.
    ///
    /// | Codec | Numbers |
    /// |---|---|
    /// | `sq8`, `sq6`, `sq4` | Each column's least value, then the width of each column's range |
    /// | `sq8-uniform`, `sq4-uniform` | The least value and the width of the range |
    /// | `pq` | For each sub-vector, its 2<sup>bits</sup> centroids, one after another |
    /// | `rq` | For each of the four rounds of its rotation, 1 or −1 for each column. Faiss has none |
    /// | The others | None |
    pub fn parameters(&self) -> &[f32] {
        self.coder.parameters()
    }

    /// The square matrix `A`, row after row, if product quantization encodes `Ax` in place of `x`.
    pub fn rotation_matrix(&self) -> Option<&[f32]> {
        self.rotator.as_ref().and_then(Rotator::matrix)
    }

    /// A row of [`code_bytes`](Self::code_bytes) bytes for each vector.
    ///
    /// Values outside a trained range are clamped. A NaN, an infinity, or a value that `f16` or a direct codec
    /// cannot hold is an error that names its row.
    pub fn encode<'a>(&self, rows: impl Into<Vectors<'a>>) -> Result<Matrix<u8>> {
        let (rows, device) = (rows.into(), self.device());
        rows.check_limits()?;
        rows.check_dim("vectors", self.dim())?;
        let mut codes = Matrix::unwritten(device, [rows.rows(), self.code_bytes()])?;
        let mut staging = Staging::default();
        for range in short_batches(device, rows.rows(), self.batch_rows(rows.staged_row_bytes(device))) {
            let range = range?;
            let first_row = range.start;
            let part = rows.slice_rows(range)?.on(device, &mut staging)?;
            let rotated = self.rotator.as_ref().map(|rotator| rotator.apply(part)).transpose()?;
            let batch = rotated.as_ref().map_or(Batch::new(part), Batch::new);
            if !self.coder.encode_into(batch, &mut codes, first_row)? {
                self.coder.check_every_row(Batch::new(part), first_row)?;
            }
        }
        Ok(codes)
    }

    /// The vector that each row of `codes` stands for.
    pub fn decode<'a>(&self, codes: impl Into<MatrixView<'a, u8>>) -> Result<Matrix<f32>> {
        let (codes, device) = (codes.into(), self.device());
        if codes.columns() != self.code_bytes() {
            return Err(Error::InvalidInput(format!(
                "the codes have {} bytes, but {:?} has {}; supply codes from this quantizer",
                codes.columns(),
                self.coder,
                self.code_bytes()
            )));
        }
        let mut rows = Matrix::unwritten(device, [codes.rows(), self.dim()])?;
        for range in short_batches(device, codes.rows(), self.batch_rows(self.code_bytes())) {
            let range = range?;
            let (first_row, mut copy) = (range.start, None);
            let part = codes.slice_rows(range)?.on(device, &mut copy)?;
            let Some(rotator) = &self.rotator else {
                self.coder.decode_into(part, &mut rows, first_row)?;
                continue;
            };
            let restored = rotator.invert(&self.coder.decode(part)?)?;
            rows.buffer_mut().copy_from(
                first_row * self.dim(),
                restored.buffer(),
                0..restored.buffer().len(),
            )?;
        }
        device.synchronize()?;
        Ok(rows)
    }

    /// How many rows fit the scratch budget: each may be staged, padded, and held before and after a rotation.
    fn batch_rows(&self, staged_bytes: usize) -> usize {
        let rotated_bytes = if self.rotator.is_some() { 2 * self.dim() * size_of::<f32>() } else { 0 };
        self.device().scratch_budget() / (staged_bytes + self.coder.padded_bytes() + rotated_bytes)
    }
}
