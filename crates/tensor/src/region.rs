//! The untyped, borrowed rows behind every view.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::LazyLock;

use warpnear_core::internal::{Buffer, try_vec};
use warpnear_core::{Device, Error, Result};

use crate::Value;

/// The device of borrowed slices.
pub static HOST: LazyLock<Device> = LazyLock::new(Device::cpu);

/// Strided rows leave a device in pieces of about this size, gaps included.
const DOWNLOAD_BYTES: usize = 16 << 20;

/// Evenly spaced rows of bytes on a device. Everything from the first row to the last is readable for `'a`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region<'a> {
    pub device: &'a Device,
    pub address: u64,
    pub rows: usize,
    pub row_bytes: usize,
    pub stride_bytes: usize,
    pub memory: PhantomData<&'a [u8]>,
}

impl<'a> Region<'a> {
    pub fn step_by(self, step: usize) -> Self {
        Self { rows: self.rows.div_ceil(step), stride_bytes: step * self.stride_bytes, ..self }
    }

    pub fn slice(self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.rows {
            return Err(Error::InvalidInput(format!("rows {range:?} are not within {} rows", self.rows)));
        }
        let skipped = if range.is_empty() { 0 } else { range.start * self.stride_bytes };
        Ok(Self { address: self.address + skipped as u64, rows: range.len(), ..self })
    }

    pub fn is_contiguous(self) -> bool {
        self.stride_bytes == self.row_bytes || self.rows <= 1
    }

    #[inline]
    fn span_bytes(self) -> usize {
        self.rows.checked_sub(1).map_or(0, |last| last * self.stride_bytes + self.row_bytes)
    }

    /// The bytes from the first row to the last, of a region in host memory.
    #[inline]
    pub fn host_span(self) -> &'a [u8] {
        assert!(self.device.is_cpu(), "a device view is not host memory");
        let start = std::ptr::with_exposed_provenance(self.address as usize);
        // SAFETY: the span is readable for `'a`, and a host address is never null.
        unsafe { std::slice::from_raw_parts(start, self.span_bytes()) }
    }

    #[inline]
    pub fn host_row(self, row: usize) -> &'a [u8] {
        &self.host_span()[row * self.stride_bytes..][..self.row_bytes]
    }

    /// The rows without their gaps, on the host, rounded up to a whole `T`.
    pub fn to_vec<T: Value>(self) -> Result<Vec<T>> {
        let bytes = self.rows * self.row_bytes;
        let mut values = try_vec(bytes.div_ceil(size_of::<T>()))?;
        if bytes > 0 {
            self.read_into(&mut bytemuck::cast_slice_mut(&mut values)[..bytes])?;
        }
        Ok(values)
    }

    fn read_into(self, bytes: &mut [u8]) -> Result<()> {
        let close_gaps = |span: &[u8], to: &mut [u8]| {
            for (to, from) in
                to.chunks_mut(self.row_bytes).zip(span.chunks(self.stride_bytes.max(self.row_bytes)))
            {
                to.copy_from_slice(&from[..self.row_bytes]);
            }
        };
        let Some(card) = self.device.accelerator() else {
            match self.is_contiguous() {
                true => bytes.copy_from_slice(self.host_span()),
                false => close_gaps(self.host_span(), bytes),
            }
            return Ok(());
        };
        if self.is_contiguous() {
            // SAFETY: the region is readable, and as long as `bytes`.
            return unsafe { card.download(self.address, bytes) };
        }
        let piece_rows = (DOWNLOAD_BYTES / self.stride_bytes).max(1);
        for (index, to) in bytes.chunks_mut(piece_rows * self.row_bytes).enumerate() {
            let piece = self.slice(index * piece_rows..index * piece_rows + to.len() / self.row_bytes)?;
            let mut span = try_vec(piece.span_bytes())?;
            // SAFETY: the piece's span is readable.
            unsafe { card.download(piece.address, &mut span)? };
            close_gaps(&span, to);
        }
        Ok(())
    }

    /// Queues a copy of the rows, without their gaps, to `device`.
    pub fn to_buffer<T: Value>(self, device: &Device) -> Result<Buffer<T>> {
        let bytes = self.rows * self.row_bytes;
        let within_reach =
            self.is_contiguous() && bytes > 0 && (self.device.is_cpu() || self.device == device);
        let Some(card) = device.accelerator().filter(|_| within_reach) else {
            return Buffer::from_vec(device, self.to_vec()?);
        };
        let buffer = Buffer::<T>::unwritten(device, bytes.div_ceil(size_of::<T>()))?;
        let to = buffer.global().address();
        // SAFETY: the region is readable, and the new buffer is as long.
        unsafe {
            if self.device.is_cpu() {
                card.upload(self.host_span(), to)?
            } else {
                card.copy(self.address, to, bytes)?
            }
        }
        Ok(buffer)
    }
}
