//! Copies of chosen rows, so that a search reads no others.

use rayon::prelude::*;
use warpnear_core::Result;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::tensor::pick::{PICK, Pick, RENAME, Rename};
use warpnear_kernels::tensor::transfer::Transfer;

use crate::gpu::kernel_rows;
use crate::{Device, ElementType, MatrixView, NeighborsMut, Vectors};

/// Contiguous vectors of any element type, in memory of their own.
pub struct Picked {
    /// Words, so that the rows are aligned for every element type.
    words: Buffer<u32>,
    /// The rows, and the bytes of each.
    shape: [usize; 2],
    element: ElementType,
}

impl Picked {
    /// Room for `shape[0]` rows of `shape[1]` bytes, which must be written before they are read.
    pub fn unwritten(device: &Device, shape: [usize; 2], element: ElementType) -> Result<Self> {
        Ok(Self { words: Buffer::unwritten(device, (shape[0] * shape[1]).div_ceil(4))?, shape, element })
    }

    /// The rows with these numbers, on the device that has them. A card may only queue the work.
    pub fn new(rows: Vectors<'_>, numbers: &[i64]) -> Result<Self> {
        assert!(numbers.iter().all(|&number| (number as usize) < rows.rows()));
        let (device, bytes) = (rows.device(), rows.bytes().columns());
        let mut picked = Self::unwritten(device, [numbers.len(), bytes], rows.element_type())?;
        if device.is_cpu() {
            picked.fill_host(|pick, to| to.copy_from_slice(rows.bytes().host_row(numbers[pick] as usize)));
            return Ok(picked);
        }
        let (from, numbers) = (kernel_rows(rows), Buffer::from_slice(device, numbers)?);
        let transfer = Transfer::new(bytes as u32, bytes as u32, from.start.address() | from.stride);
        let (to, count) = (picked.bytes().global(), numbers.len() as u32);
        let job = Pick { transfer, rows: from, numbers: numbers.global(), to, count };
        // SAFETY: every number is one of the rows, and there is room for them all.
        unsafe { device.launch(&PICK, Launch::covering(numbers.len() * transfer.lanes() as usize), &job)? };
        Ok(picked)
    }

    /// Has `write` fill in each row of a copy in host memory.
    pub fn fill_host(&mut self, write: impl Fn(usize, &mut [u8]) + Sync) {
        let [rows, bytes] = self.shape;
        let all = &mut bytemuck::cast_slice_mut::<u32, u8>(self.words.host_mut())[..rows * bytes];
        all.par_chunks_exact_mut(bytes).enumerate().with_min_len(256).for_each(|(row, to)| write(row, to));
    }

    /// The rows as bytes.
    pub fn bytes(&self) -> MatrixView<'_, u8> {
        let start = MatrixView::of_buffer(&self.words, [1, self.words.len()]).as_ptr().cast::<u8>();
        // SAFETY: the buffer holds these rows, and is borrowed.
        unsafe { MatrixView::from_raw_parts(self.words.device(), start, self.shape, self.shape[1]) }
    }

    /// The rows.
    pub fn vectors(&self) -> Vectors<'_> {
        Vectors::from_bytes(self.bytes(), self.element)
    }
}

/// Replaces each id but −1 with the name at that place. A card may only queue the work.
///
/// # Safety
///
/// The results must be written, on the device of `names`, and from a search of no more rows than there are names.
pub unsafe fn rename(mut found: NeighborsMut<'_>, names: &Buffer<i64>) -> Result<()> {
    if names.device().is_cpu() {
        let ids = found.host().0.iter_mut().filter(|id| **id != -1);
        ids.for_each(|id| *id = names.host()[*id as usize]);
        return Ok(());
    }
    let count = found.queries() * found.k();
    let job = Rename { ids: found.global().0, names: names.global(), count: count as u64 };
    // SAFETY: the caller vouches for the ids.
    unsafe { names.device().launch(&RENAME, Launch::covering(count), &job) }
}
