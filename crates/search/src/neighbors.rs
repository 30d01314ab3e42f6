//! Search results, owned or in the caller's memory.

use std::marker::PhantomData;
use std::ops::Range;

use warpnear_core::{Device, Error, Result};
use warpnear_kernels::simt::Global;
use warpnear_tensor::internal::{HOST, check_length, finished};

use crate::table::RowsMut;
use crate::{MAX_ROWS, Matrix, MatrixView, Value};

/// The `k` nearest rows of each query, nearest first, on the device that found them.
///
/// A query with fewer than `k` results is padded with id −1 and [`Metric::padding`](crate::Metric::padding).
#[derive(Debug)]
#[non_exhaustive]
pub struct Neighbors {
    /// A row of `k` ids for each query.
    pub ids: Matrix<i64>,
    /// The distance of each of those.
    pub distances: Matrix<f32>,
}

impl Neighbors {
    /// The bytes of an id and its distance.
    #[doc(hidden)]
    pub const RESULT_BYTES: usize = size_of::<i64>() + size_of::<f32>();

    /// Both have one shape and one device.
    #[doc(hidden)]
    pub fn of(ids: Matrix<i64>, distances: Matrix<f32>) -> Self {
        Self { ids, distances }
    }

    /// Room for `k` results of each of `queries` queries, to be reused through [`as_mut`](Self::as_mut).
    pub fn zeros(device: &Device, queries: usize, k: usize) -> Result<Self> {
        Ok(Self {
            ids: Matrix::zeros(device, [queries, k])?,
            distances: Matrix::zeros(device, [queries, k])?,
        })
    }

    /// Borrows these results as the output of another search.
    pub fn as_mut(&mut self) -> Result<NeighborsMut<'_>> {
        let Self { ids, distances } = self;
        let shape = [ids.rows(), ids.columns()];
        if shape != [distances.rows(), distances.columns()] || ids.device() != distances.device() {
            return Err(Error::InvalidInput(format!(
                "{ids:?} and {distances:?} must share a shape and a device"
            )));
        }
        let (id_start, distance_start) = (ids.buffer_mut().as_mut_ptr(), distances.buffer_mut().as_mut_ptr());
        // SAFETY: both matrices have this shape, and are borrowed exclusively.
        Ok(unsafe { NeighborsMut::from_raw_parts(ids.device(), id_start, distance_start, shape) })
    }

    /// New results that `fill` writes.
    #[doc(hidden)]
    pub fn filled_by(
        device: &Device,
        shape: [usize; 2],
        fill: impl FnOnce(NeighborsMut<'_>) -> Result<()>,
    ) -> Result<Self> {
        Error::check_range("k", shape[1], 0..=MAX_ROWS)?;
        let mut found =
            Self { ids: Matrix::unwritten(device, shape)?, distances: Matrix::unwritten(device, shape)? };
        fill(found.as_mut()?)?;
        Ok(found)
    }
}

/// The caller's memory for results: two contiguous matrices of shape `[queries, k]` on one device.
#[derive(Debug)]
pub struct NeighborsMut<'a> {
    device: &'a Device,
    ids: usize,
    distances: usize,
    shape: [usize; 2],
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> NeighborsMut<'a> {
    /// Results in host memory, of shape `[queries, k]`.
    pub fn from_slices(ids: &'a mut [i64], distances: &'a mut [f32], shape: [usize; 2]) -> Result<Self> {
        check_length(ids.len(), shape)?;
        check_length(distances.len(), shape)?;
        // SAFETY: both slices have this shape, and are borrowed exclusively.
        Ok(unsafe { Self::from_raw_parts(&HOST, ids.as_mut_ptr(), distances.as_mut_ptr(), shape) })
    }

    /// Results in memory that something else owns, such as another library's tensors.
    ///
    /// # Safety
    ///
    /// Both addresses must be aligned, non-null and on `device`, with `queries × k` elements that nothing
    /// else uses for `'a`. In host memory the elements must be initialised.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        ids: *mut i64,
        distances: *mut f32,
        shape: [usize; 2],
    ) -> Self {
        let (ids, distances) = (ids.expose_provenance(), distances.expose_provenance());
        Self { device, ids, distances, shape, memory: PhantomData }
    }

    /// The number of queries that there is room for.
    pub fn queries(&self) -> usize {
        self.shape[0]
    }

    /// The number of results for each query.
    pub fn k(&self) -> usize {
        self.shape[1]
    }

    /// The results of some of the queries.
    #[doc(hidden)]
    pub fn slice(&mut self, range: Range<usize>) -> NeighborsMut<'_> {
        assert!(range.start <= range.end && range.end <= self.queries());
        let skipped = range.start * self.k();
        NeighborsMut {
            ids: self.ids + skipped * size_of::<i64>(),
            distances: self.distances + skipped * size_of::<f32>(),
            shape: [range.len(), self.k()],
            ..*self
        }
    }

    #[doc(hidden)]
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// The ids, which must have been written.
    #[doc(hidden)]
    pub fn ids(&self) -> MatrixView<'_, i64> {
        let start = std::ptr::with_exposed_provenance(self.ids);
        // SAFETY: the ids have this shape, and are borrowed through `self`.
        unsafe { MatrixView::from_raw_parts(self.device, start, self.shape, self.k()) }
    }

    /// The distances, which must have been written.
    #[doc(hidden)]
    pub fn distances(&self) -> MatrixView<'_, f32> {
        let start = std::ptr::with_exposed_provenance(self.distances);
        // SAFETY: the distances have this shape, and are borrowed through `self`.
        unsafe { MatrixView::from_raw_parts(self.device, start, self.shape, self.k()) }
    }

    pub(crate) fn rows_mut(&mut self) -> [RowsMut<'_>; 2] {
        [(self.ids, size_of::<i64>()), (self.distances, size_of::<f32>())].map(|(start, size)| {
            let start = std::ptr::with_exposed_provenance_mut(start);
            // SAFETY: each array has this shape, and is borrowed exclusively through `self`.
            unsafe { RowsMut::new(self.device, start, [self.queries(), self.k() * size]) }
        })
    }

    /// The ids and distances in host memory.
    #[doc(hidden)]
    pub fn host(&mut self) -> (&mut [i64], &mut [f32]) {
        assert!(self.device.is_cpu(), "device results are not host memory");
        let len = self.queries() * self.k();
        // SAFETY: both arrays have `len` initialised elements, borrowed exclusively through `self`.
        unsafe {
            (
                std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.ids), len),
                std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.distances), len),
            )
        }
    }

    /// The ids and distances in device memory.
    #[doc(hidden)]
    pub fn global(&mut self) -> (Global<i64>, Global<f32>) {
        assert!(!self.device.is_cpu(), "host results have no device address");
        (Global::at(self.ids as u64), Global::at(self.distances as u64))
    }

    /// Checks that there is a row for each of `queries`; then has `fill` write the results on `device`,
    /// waits for them, and brings them here. `fill` is not called when there are none to write.
    #[doc(hidden)]
    pub fn fill_on(
        mut self,
        device: &Device,
        queries: usize,
        fill: impl FnOnce(NeighborsMut<'_>) -> Result<()>,
    ) -> Result<()> {
        Error::check_range("k", self.k(), 0..=MAX_ROWS)?;
        if self.queries() != queries {
            return Err(Error::InvalidInput(format!(
                "the output has {} rows for {queries} queries; give it a row for each",
                self.queries()
            )));
        }
        if queries == 0 || self.k() == 0 {
            return Ok(());
        }
        if self.device == device {
            return device.in_context(|| finished(device, fill(self)));
        }
        let found = Neighbors::filled_by(device, self.shape, |out| out.fill_on(device, queries, fill))?;
        self.overwrite(self.ids, &found.ids.to_vec()?)?;
        self.overwrite(self.distances, &found.distances.to_vec()?)
    }

    /// Overwrites every id from host memory.
    #[doc(hidden)]
    pub fn write_ids(&mut self, ids: &[i64]) -> Result<()> {
        self.overwrite(self.ids, ids)
    }

    /// Overwrites every distance from host memory.
    #[doc(hidden)]
    pub fn write_distances(&mut self, distances: &[f32]) -> Result<()> {
        self.overwrite(self.distances, distances)
    }

    /// `start` is that of the ids or of the distances, whichever `T` is for.
    fn overwrite<T: Value>(&mut self, start: usize, values: &[T]) -> Result<()> {
        assert_eq!(values.len(), self.queries() * self.k());
        // SAFETY: the array is as long as the slice, and borrowed exclusively through `self`.
        unsafe {
            match self.device.accelerator() {
                Some(card) => card.upload(bytemuck::cast_slice(values), start as u64)?,
                None => values.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(start), values.len()),
            }
        }
        self.device.synchronize()
    }
}
