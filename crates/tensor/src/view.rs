//! Borrowed matrices.

use std::marker::PhantomData;
use std::ops::Range;

use warpnear_core::internal::{Buffer, let_go};
use warpnear_core::{Device, Error, Result};
use warpnear_kernels::simt::Global;

use crate::matrix::check_length;
use crate::region::{HOST, Region};
use crate::{Matrix, Value};

/// A borrowed row-major matrix in host or device memory. Its rows may have gaps between them.
#[derive(Clone, Copy, Debug)]
pub struct MatrixView<'a, T> {
    pub(crate) region: Region<'a>,
    value: PhantomData<&'a T>,
}

impl<'a, T: Value> MatrixView<'a, T> {
    /// Views `values`, row after row, as a matrix of shape `[rows, columns]`.
    pub fn from_slice(values: &'a [T], shape: [usize; 2]) -> Result<Self> {
        check_length(values.len(), shape)?;
        Self::from_strided_slice(values, shape, shape[1])
    }

    /// Views `values` as a matrix whose rows start `stride` elements apart.
    pub fn from_strided_slice(values: &'a [T], [rows, columns]: [usize; 2], stride: usize) -> Result<Self> {
        let needed =
            rows.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(columns));
        if stride < columns || needed > values.len() || stride > isize::MAX as usize / size_of::<T>() {
            return Err(Error::InvalidInput(format!(
                "{} values do not hold {rows} rows of {columns} that start {stride} apart; correct the shape or stride",
                values.len()
            )));
        }
        // SAFETY: every row is within `values`.
        Ok(unsafe { Self::from_raw_parts(&HOST, values.as_ptr(), [rows, columns], stride) })
    }

    /// Views memory that something else owns, such as another library's tensor.
    ///
    /// # Safety
    ///
    /// `start` must be an aligned, non-null address on `device`, and `stride` at least the number of columns.
    /// Everything from the first row to the end of the last must be written before the view is used, and
    /// stay allocated and unchanged for `'a`.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        start: *const T,
        shape: [usize; 2],
        stride: usize,
    ) -> Self {
        Self::of_region(Region {
            device,
            address: start.expose_provenance() as u64,
            rows: shape[0],
            row_bytes: shape[1] * size_of::<T>(),
            stride_bytes: stride * size_of::<T>(),
            memory: PhantomData,
        })
    }

    #[inline]
    pub(crate) fn of_region(region: Region<'a>) -> Self {
        Self { region, value: PhantomData }
    }

    #[doc(hidden)]
    pub fn of_buffer(buffer: &'a Buffer<T>, shape: [usize; 2]) -> Self {
        assert!(shape[0] * shape[1] <= buffer.len());
        // SAFETY: the rows are within the buffer, which is borrowed for `'a`.
        unsafe { Self::from_raw_parts(buffer.device(), buffer.as_ptr(), shape, shape[1]) }
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.region.rows
    }

    /// The number of columns.
    #[inline]
    pub fn columns(&self) -> usize {
        self.region.row_bytes / size_of::<T>()
    }

    /// The number of elements from the start of one row to the start of the next.
    #[inline]
    pub fn stride(&self) -> usize {
        self.region.stride_bytes / size_of::<T>()
    }

    /// Where the memory is.
    pub fn device(&self) -> &'a Device {
        self.region.device
    }

    /// The address of the first element on [`device`](Self::device).
    pub fn as_ptr(&self) -> *const T {
        std::ptr::with_exposed_provenance(self.region.address as usize)
    }

    /// Some of the rows.
    pub fn slice_rows(&self, range: Range<usize>) -> Result<Self> {
        self.region.slice(range).map(Self::of_region)
    }

    /// The first row, and each `step`-th after it.
    #[doc(hidden)]
    pub fn step_by(&self, step: usize) -> Self {
        Self::of_region(self.region.step_by(step))
    }

    /// Some of the columns.
    pub fn slice_columns(&self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.columns() {
            return Err(Error::InvalidInput(format!(
                "columns {range:?} are not within {} columns",
                self.columns()
            )));
        }
        let address = self.region.address + (range.start * size_of::<T>()) as u64;
        Ok(Self::of_region(Region { address, row_bytes: range.len() * size_of::<T>(), ..self.region }))
    }

    /// Copies the values to the host, row after row.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.region.to_vec()
    }

    /// Copies the values into a new matrix on `device`.
    pub fn to_device(&self, device: &Device) -> Result<Matrix<T>> {
        Matrix::from_buffer(self.region.to_buffer(device)?, [self.rows(), self.columns()]).finished()
    }

    /// This view if it is on `device`, else a view of a copy that `copy` keeps.
    #[doc(hidden)]
    pub fn on<'b>(self, device: &Device, copy: &'b mut Option<Buffer<T>>) -> Result<MatrixView<'b, T>>
    where
        'a: 'b,
    {
        if self.device() == device {
            return Ok(self);
        }
        Ok(MatrixView::of_buffer(copy.insert(self.region.to_buffer(device)?), [self.rows(), self.columns()]))
    }

    /// The same memory, as bytes.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> MatrixView<'a, u8> {
        MatrixView::of_region(self.region)
    }

    /// Everything from the first row to the last, of a view of host memory.
    #[doc(hidden)]
    #[inline]
    pub fn host_span(&self) -> &'a [T] {
        bytemuck::cast_slice(self.region.host_span())
    }

    /// Says that a pass is done with these rows. If they are a mapped index file's, they stop being resident.
    #[doc(hidden)]
    pub fn let_go(&self) {
        if self.device().is_cpu() {
            let_go(self.region.host_span());
        }
    }

    /// One row of a view of host memory.
    #[doc(hidden)]
    #[inline]
    pub fn host_row(&self, row: usize) -> &'a [T] {
        bytemuck::cast_slice(self.region.host_row(row))
    }

    #[doc(hidden)]
    pub fn global(&self) -> Global<T> {
        assert!(!self.device().is_cpu(), "a host view has no device address");
        Global::at(self.region.address)
    }
}

impl<'a> MatrixView<'a, u8> {
    /// Views the start of a buffer of any type as rows, whose lengths are in bytes.
    #[doc(hidden)]
    pub fn of_bytes_in<U: bytemuck::Pod>(buffer: &'a Buffer<U>, shape: [usize; 2]) -> Self {
        assert!(shape[0] * shape[1] <= buffer.bytes());
        // SAFETY: the rows are within the buffer, which is borrowed for `'a`, and has no padding.
        unsafe { Self::from_raw_parts(buffer.device(), buffer.as_ptr().cast(), shape, shape[1]) }
    }
}

impl<'a, T: Value> From<&'a Matrix<T>> for MatrixView<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view()
    }
}
