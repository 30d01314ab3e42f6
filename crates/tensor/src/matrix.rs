//! Owned matrices.

use std::fmt;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Result};

use crate::{MatrixView, Value};

/// A row-major matrix that owns its memory on one device.
///
/// ```
/// use warpnear_tensor::{Device, Matrix};
///
/// let matrix = Matrix::from_vec(&Device::auto(), vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [3, 2])?;
/// assert_eq!(matrix.view().slice_rows(1..3)?.to_vec()?, [3.0, 4.0, 5.0, 6.0]);
/// # Ok::<(), warpnear_tensor::Error>(())
/// ```
pub struct Matrix<T> {
    buffer: Buffer<T>,
    shape: [usize; 2],
}

/// Waits for the work behind an outcome, also a failed one: the caller may free its inputs at once.
pub fn finished<T>(device: &Device, outcome: Result<T>) -> Result<T> {
    let waited = device.synchronize();
    outcome.and_then(|value| waited.map(|()| value))
}

/// Checks that this many values make a matrix of this shape.
pub fn check_length(length: usize, [rows, columns]: [usize; 2]) -> Result<()> {
    if rows.checked_mul(columns) == Some(length) {
        return Ok(());
    }
    Err(Error::InvalidInput(format!(
        "{length} values do not make {rows} rows of {columns}; correct the shape"
    )))
}

impl<T: Value> Matrix<T> {
    /// Takes `values`, row after row, as a matrix of shape `[rows, columns]`. On the CPU nothing is copied.
    pub fn from_vec(device: &Device, values: Vec<T>, shape: [usize; 2]) -> Result<Self> {
        check_length(values.len(), shape)?;
        Self::from_buffer(Buffer::from_vec(device, values)?, shape).finished()
    }

    /// Copies `values`, row after row, into a matrix of shape `[rows, columns]`.
    pub fn from_slice(device: &Device, values: &[T], shape: [usize; 2]) -> Result<Self> {
        MatrixView::from_slice(values, shape)?.to_device(device)
    }

    /// A matrix of zeros.
    pub fn zeros(device: &Device, shape: [usize; 2]) -> Result<Self> {
        Self::from_buffer(Buffer::filled(device, shape[0].saturating_mul(shape[1]), 0)?, shape).finished()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.shape[1]
    }

    /// Where the matrix lives.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Borrows the whole matrix.
    pub fn view(&self) -> MatrixView<'_, T> {
        MatrixView::of_buffer(&self.buffer, self.shape)
    }

    /// The values, row after row, if they are in host memory.
    pub fn as_slice(&self) -> Option<&[T]> {
        self.device().is_cpu().then(|| self.buffer.host())
    }

    /// Copies the values to the host, row after row.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.buffer.to_vec()
    }

    /// Copies the matrix to a device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.view().to_device(device)
    }

    #[doc(hidden)]
    pub fn unwritten(device: &Device, shape: [usize; 2]) -> Result<Self> {
        Ok(Self::from_buffer(Buffer::unwritten(device, shape[0].saturating_mul(shape[1]))?, shape))
    }

    #[doc(hidden)]
    pub fn from_buffer(buffer: Buffer<T>, shape: [usize; 2]) -> Self {
        assert_eq!(buffer.len(), shape[0] * shape[1]);
        Self { buffer, shape }
    }

    #[doc(hidden)]
    pub fn buffer(&self) -> &Buffer<T> {
        &self.buffer
    }

    #[doc(hidden)]
    pub fn buffer_mut(&mut self) -> &mut Buffer<T> {
        &mut self.buffer
    }

    #[doc(hidden)]
    pub fn into_buffer(self) -> Buffer<T> {
        self.buffer
    }

    /// Waits for the values, so that any thread may use them.
    pub(crate) fn finished(self) -> Result<Self> {
        self.device().synchronize()?;
        Ok(self)
    }
}

impl<T: Value> fmt::Debug for Matrix<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.shape;
        write!(formatter, "Matrix<{}>({rows} × {columns} on {})", std::any::type_name::<T>(), self.device())
    }
}
