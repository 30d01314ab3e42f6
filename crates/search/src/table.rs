//! Rows of equal length on a device, with room to grow, and the one way that rows are copied.

use std::ops::Range;

use bytemuck::Pod;
use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch, check_brevity};
use warpnear_kernels::search::pick::{COPY, CopyRows, Side};
use warpnear_kernels::search::transfer::Transfer;
use warpnear_kernels::simt::Global;

use crate::scratch::Scratch;
use crate::{Device, ElementType, Matrix, MatrixView, Result, Value, Vectors};

/// A CPU copies this many bytes in moments.
const BRIEF_COPY: usize = 32 << 20;

/// Its owner knows how many of the rows are in use. Work on a card may still be queued when a method returns.
#[allow(missing_docs)] // the rows, and the length of each
pub struct Table<T> {
    pub buffer: Buffer<T>,
    pub columns: usize,
}

/// Rows that are ready to replace some of a table's, which then needs no memory.
pub struct Patch<T> {
    /// Distinct row numbers.
    pub rows: Buffer<u32>,
    /// A row for each.
    pub values: Buffer<T>,
}

#[allow(missing_docs)] // as on a buffer
impl<T: Pod + Send + Sync> Table<T> {
    pub fn unwritten(device: &Device, rows: usize, columns: usize) -> Result<Self> {
        Ok(Self { buffer: Buffer::unwritten(device, rows.saturating_mul(columns))?, columns })
    }

    /// Every byte is 0xff, which makes `NOWHERE` and `NO_KEY`.
    pub fn padded(device: &Device, rows: usize, columns: usize) -> Result<Self> {
        Ok(Self { buffer: Buffer::filled(device, rows.saturating_mul(columns), 0xff)?, columns })
    }

    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    pub fn capacity(&self) -> usize {
        self.buffer.len() / self.columns
    }

    /// Makes room for `more` rows behind those that are `used`.
    pub fn reserve(&mut self, used: usize, more: usize) -> Result<()> {
        if used + more > self.capacity() {
            if self.device().is_cpu() && self.buffer.bytes() > BRIEF_COPY {
                check_brevity()?;
            }
            let mut larger =
                Self::unwritten(self.device(), (used + more).max(used + used / 4), self.columns)?;
            larger.buffer.copy_from(0, &self.buffer, 0..used * self.columns)?;
            *self = larger;
        }
        Ok(())
    }

    pub fn pad(&mut self, rows: Range<usize>) -> Result<()> {
        self.buffer.fill_range(rows.start * self.columns..rows.end * self.columns, 0xff)
    }

    /// A row of a table in host memory.
    #[inline]
    pub fn host_row(&self, row: u32) -> &[T] {
        &self.buffer.host()[row as usize * self.columns..][..self.columns]
    }

    /// Some rows of a table in host memory.
    pub fn host_rows_mut(&mut self, rows: Range<usize>) -> &mut [T] {
        &mut self.buffer.host_mut()[rows.start * self.columns..rows.end * self.columns]
    }

    /// Copies rows from any device to those from `first` on, and fills each up with zeros.
    pub fn write_bytes(&mut self, first: usize, rows: MatrixView<'_, u8>) -> Result<()> {
        let (device, rows) = (self.device().clone(), Vectors::from_bytes(rows, ElementType::U8));
        let scratch = Scratch::of(&device);
        let most = scratch.bytes.checked_div(rows.staged_row_bytes(&device)).unwrap_or(usize::MAX);
        scratch.for_each_batch(rows, most, |batch, rows| {
            self.rows_mut(first + batch.start..first + batch.end).fill(rows.bytes(), None)
        })
    }

    /// A copy of these rows, which can put them back.
    pub fn copy_of(&self, rows: &[u32]) -> Result<Patch<T>> {
        let (mut copy, rows) = (
            Self::unwritten(self.device(), rows.len(), self.columns)?,
            picks(self.device(), rows, self.capacity())?,
        );
        copy.rows_mut(0..rows.len()).fill(bytes_of(&self.buffer, self.columns), Some(column(&rows)))?;
        Ok(Patch { rows, values: copy.buffer })
    }

    /// These rows, on the host.
    pub fn read(&self, rows: &[u32]) -> Result<Vec<T>> {
        self.copy_of(rows)?.values.to_vec()
    }

    /// Readies new values for some distinct rows.
    pub fn patch(&self, rows: &[u32], values: Vec<T>) -> Result<Patch<T>> {
        assert_eq!(values.len(), rows.len() * self.columns);
        Ok(Patch {
            rows: picks(self.device(), rows, self.capacity())?,
            values: Buffer::from_vec(self.device(), values)?,
        })
    }

    /// The patch must have been made by this table, which never loses a row that is in use.
    pub fn apply(&mut self, Patch { rows, values }: &Patch<T>) -> Result<()> {
        let from = bytes_of(values, self.columns);
        self.rows_mut(0..self.capacity()).scatter(from, column(rows))
    }

    fn rows_mut(&mut self, rows: Range<usize>) -> RowsMut<'_> {
        assert!(rows.end <= self.capacity());
        let (row_bytes, start) = (self.columns * size_of::<T>(), self.buffer.as_mut_ptr().cast::<u8>());
        let start = start.wrapping_add(rows.start * row_bytes);
        // SAFETY: these rows are in the buffer, which is borrowed exclusively.
        unsafe { RowsMut::new(self.buffer.device(), start, [rows.len(), row_bytes]) }
    }
}

impl<T: Value> Table<T> {
    /// The matrix itself.
    pub fn of(matrix: Matrix<T>) -> Self {
        Self { columns: matrix.columns(), buffer: matrix.into_buffer() }
    }

    /// A copy of a matrix that is on any device.
    pub fn from_view(device: &Device, values: MatrixView<'_, T>) -> Result<Self> {
        let mut table = Self::unwritten(device, values.rows(), values.columns())?;
        table.write_bytes(0, values.bytes())?;
        Ok(table)
    }

    /// The first rows.
    pub fn view(&self, rows: usize) -> MatrixView<'_, T> {
        MatrixView::of_buffer(&self.buffer, [rows, self.columns])
    }
}

/// Overwrites the rows of `to` from `first` on with those of `from` on its device, cut or filled up with zeros.
pub fn copy_rows(from: MatrixView<'_, u8>, to: &mut Matrix<u8>, first: usize) -> Result<()> {
    assert!(first + from.rows() <= to.rows());
    let (shape, buffer) = ([from.rows(), to.columns()], to.buffer_mut());
    let start = buffer.as_mut_ptr().wrapping_add(first * shape[1]);
    // SAFETY: these rows are in the matrix, which is borrowed exclusively.
    let rows = unsafe { RowsMut::new(buffer.device(), start, shape) };
    rows.fill(from.slice_columns(0..from.columns().min(shape[1]))?, None)
}

fn bytes_of<T: Pod>(buffer: &Buffer<T>, columns: usize) -> MatrixView<'_, u8> {
    MatrixView::of_bytes_in(buffer, [buffer.len() / columns, columns * size_of::<T>()])
}

/// Numbers of some of `rows` rows, on a device.
pub(crate) fn picks(device: &Device, numbers: &[u32], rows: usize) -> Result<Buffer<u32>> {
    assert!(numbers.iter().all(|&number| (number as usize) < rows));
    Buffer::from_slice(device, numbers)
}

/// Those as [`RowsMut`] takes them.
pub(crate) fn column(picks: &Buffer<u32>) -> MatrixView<'_, u32> {
    MatrixView::of_buffer(picks, [picks.len(), 1])
}

/// Contiguous rows that are being written.
pub(crate) struct RowsMut<'a> {
    device: &'a Device,
    start: *mut u8,
    /// The rows, and the bytes of each.
    shape: [usize; 2],
}

impl<'a> RowsMut<'a> {
    /// # Safety
    ///
    /// The rows must be memory of `device` that nothing else uses for `'a`, and initialised if on the host.
    pub unsafe fn new(device: &'a Device, start: *mut u8, shape: [usize; 2]) -> Self {
        Self { device, start, shape }
    }

    /// A row for each number in a buffer.
    pub fn of_numbers(numbers: &'a mut Buffer<u32>) -> Self {
        let (start, shape) = (numbers.as_mut_ptr().cast(), [numbers.len(), size_of::<u32>()]);
        Self { device: numbers.device(), start, shape }
    }

    /// Overwrites each row with one of `from`, and then zeros: the next, or the one that [`picks`] has checked.
    pub fn fill(self, from: MatrixView<'_, u8>, picks: Option<MatrixView<'_, u32>>) -> Result<()> {
        assert_eq!(picks.map_or(from.rows(), |picks| picks.rows()), self.shape[0]);
        if !self.device.is_cpu() {
            return self.launch(from, [picks, None], self.shape[0]);
        }
        let (row_bytes, picks) = (self.shape[1], picks.map(|picks| picks.host_span()));
        self.host().par_chunks_exact_mut(row_bytes).enumerate().with_min_len(256).for_each(|(row, to)| {
            let (values, padding) = to.split_at_mut(from.columns());
            values.copy_from_slice(from.host_row(picks.map_or(row, |picks| picks[row] as usize)));
            padding.fill(0);
        });
        Ok(())
    }

    /// Overwrites the rows that [`picks`] has checked with those of `from`.
    pub fn scatter(self, from: MatrixView<'_, u8>, picks: MatrixView<'_, u32>) -> Result<()> {
        assert_eq!([from.rows(), from.columns()], [picks.rows(), self.shape[1]]);
        if !self.device.is_cpu() {
            return self.launch(from, [None, Some(picks)], picks.rows());
        }
        let (row_bytes, all) = (self.shape[1], self.host());
        for (row, &to) in picks.host_span().iter().enumerate() {
            all[to as usize * row_bytes..][..row_bytes].copy_from_slice(from.host_row(row));
        }
        Ok(())
    }

    fn host(self) -> &'a mut [u8] {
        // SAFETY: as `new` requires. Only rows on the host come here.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.shape[0] * self.shape[1]) }
    }

    fn launch(
        &self,
        rows: MatrixView<'_, u8>,
        picks: [Option<MatrixView<'_, u32>>; 2],
        count: usize,
    ) -> Result<()> {
        assert!(rows.device() == self.device && rows.columns() <= self.shape[1]);
        let picks = picks.map(|picks| picks.map_or(Global::NULL, |picks| picks.global()));
        let from = Side { start: rows.global(), stride: rows.stride() as u64, picks: picks[0] };
        let to = Side {
            start: Global::at(self.start.addr() as u64),
            stride: self.shape[1] as u64,
            picks: picks[1],
        };
        let alignment = from.start.address() | from.stride | to.start.address();
        let transfer = Transfer::new(rows.columns() as u32, to.stride as u32, alignment);
        let job = CopyRows { transfer, from, to, count: count as u64 };
        // SAFETY: both sides are on the card, and have `count` rows or the picked ones.
        unsafe { self.device.launch(&COPY, Launch::covering(count * transfer.lanes() as usize), &job) }
    }
}
