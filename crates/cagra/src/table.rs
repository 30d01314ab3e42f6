//! Rows of equal length on a device, with room to grow.

use std::ops::Range;

use bytemuck::Pod;
use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::build::COPY;
use warpnear_kernels::cagra::table::{CopyRows, Side};
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::transfer::Transfer;
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Device, ElementType, MatrixView, Result, Value, Vectors};

/// Its owner knows how many of the rows are in use. Work on a card may still be queued when a method returns.
pub(crate) struct Table<T> {
    pub buffer: Buffer<T>,
    pub columns: usize,
}

/// Rows that are ready to replace some of a table's, which then needs no memory.
pub(crate) struct Patch<T> {
    /// Distinct row numbers.
    pub rows: Buffer<u32>,
    pub values: Buffer<T>,
}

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
        let (device, row_bytes) = (self.device().clone(), self.columns * size_of::<T>());
        assert!(first + rows.rows() <= self.capacity() && rows.columns() <= row_bytes);
        let (rows, mut staging) = (Vectors::from_bytes(rows, ElementType::U8), Staging::default());
        let most = device.scratch_budget().checked_div(rows.staged_row_bytes(&device));
        batches(rows.rows(), most.unwrap_or(usize::MAX)).try_for_each(|batch| {
            let from = rows.slice_rows(batch.clone())?.on(&device, &mut staging)?.bytes();
            if device.is_cpu() {
                let to: &mut [u8] =
                    bytemuck::cast_slice_mut(self.host_rows_mut(first + batch.start..first + batch.end));
                to.par_chunks_exact_mut(row_bytes).enumerate().with_min_len(256).for_each(|(row, to)| {
                    let (values, padding) = to.split_at_mut(from.columns());
                    values.copy_from_slice(from.host_row(row));
                    padding.fill(0);
                });
                return Ok(());
            }
            let source = Side { start: from.global(), stride: from.stride() as u64, picks: Global::NULL };
            let start = self.buffer.global().offset(((first + batch.start) * self.columns) as u64);
            // SAFETY: both sides have the batch's rows, as asserted above.
            unsafe {
                copy_rows(&device, source, from.columns(), side(start, self.columns, None), batch.len())
            }
        })
    }

    /// A copy of these rows, which can put them back.
    pub fn copy_of(&self, rows: &[u32]) -> Result<Patch<T>> {
        assert!(rows.iter().all(|&row| (row as usize) < self.capacity()));
        let (device, columns) = (self.device(), self.columns);
        let mut copy = Patch {
            rows: Buffer::from_slice(device, rows)?,
            values: Buffer::unwritten(device, rows.len() * columns)?,
        };
        if device.is_cpu() {
            let copies = copy.values.host_mut().par_chunks_exact_mut(columns).zip(rows).with_min_len(1024);
            copies.for_each(|(to, &row)| to.copy_from_slice(self.host_row(row)));
        } else {
            let from = side(self.buffer.global(), columns, Some(&copy.rows));
            let to = side(copy.values.global(), columns, None);
            // SAFETY: each row is in the table, and the copy has room for all.
            unsafe { copy_rows(device, from, columns * size_of::<T>(), to, rows.len())? };
        }
        Ok(copy)
    }

    /// These rows, on the host.
    pub fn read(&self, rows: &[u32]) -> Result<Vec<T>> {
        self.copy_of(rows)?.values.to_vec()
    }

    /// Readies new values for some distinct rows.
    pub fn patch(&self, rows: &[u32], values: Vec<T>) -> Result<Patch<T>> {
        assert!(
            values.len() == rows.len() * self.columns
                && rows.iter().all(|&row| (row as usize) < self.capacity())
        );
        Ok(Patch {
            rows: Buffer::from_slice(self.device(), rows)?,
            values: Buffer::from_vec(self.device(), values)?,
        })
    }

    /// The patch must have been made by this table.
    pub fn apply(&mut self, Patch { rows, values }: &Patch<T>) -> Result<()> {
        let columns = self.columns;
        if self.device().is_cpu() {
            for (&row, values) in rows.host().iter().zip(values.host().chunks_exact(columns)) {
                self.host_rows_mut(row as usize..row as usize + 1).copy_from_slice(values);
            }
            return Ok(());
        }
        let (from, to) =
            (side(values.global(), columns, None), side(self.buffer.global(), columns, Some(rows)));
        // SAFETY: the rows were checked when the patch was made, and a table never loses a row that is in use.
        unsafe { copy_rows(self.device(), from, columns * size_of::<T>(), to, rows.len()) }
    }
}

impl<T: Value> Table<T> {
    /// A copy of a matrix that is on any device.
    pub fn from_view(device: &Device, values: MatrixView<'_, T>) -> Result<Self> {
        let mut table = Self::unwritten(device, values.rows(), values.columns())?;
        table.write_bytes(0, bytes_of(values))?;
        Ok(table)
    }

    /// The first rows.
    pub fn view(&self, rows: usize) -> MatrixView<'_, T> {
        MatrixView::of_buffer(&self.buffer, [rows, self.columns])
    }
}

pub(crate) fn bytes_of<T: Value>(view: MatrixView<'_, T>) -> MatrixView<'_, u8> {
    let (shape, stride) = ([view.rows(), view.columns() * size_of::<T>()], view.stride() * size_of::<T>());
    // SAFETY: this is the same memory, for the same time.
    unsafe { MatrixView::from_raw_parts(view.device(), view.as_ptr().cast(), shape, stride) }
}

/// Contiguous rows on a card: those that are picked, or else the first.
pub(crate) fn side<T>(start: Global<T>, columns: usize, picks: Option<&Buffer<u32>>) -> Side {
    let stride = (columns * size_of::<T>()) as u64;
    Side { start: start.cast(), stride, picks: picks.map_or(Global::NULL, Buffer::global) }
}

/// Queues a copy of `count` rows of `bytes`, each filled up with zeros to the stride of `to`.
///
/// # Safety
///
/// Both sides must be live memory of the card, with those rows.
pub(crate) unsafe fn copy_rows(
    device: &Device,
    from: Side,
    bytes: usize,
    to: Side,
    count: usize,
) -> Result<()> {
    let transfer = Transfer::new(
        bytes as u32,
        to.stride as u32,
        from.start.address() | from.stride | to.start.address(),
    );
    let job = CopyRows { transfer, from, to, count: count as u64 };
    // SAFETY: the caller vouches for both sides.
    unsafe { device.launch(&COPY, Launch::covering(count * transfer.lanes() as usize), &job) }
}
