//! Search results, owned or in the caller's memory.

use std::marker::PhantomData;
use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Metric, Result};
use warpnear_kernels::simt::Global;

use crate::matrix::check_length;
use crate::region::HOST;
use crate::{MAX_ROWS, Matrix};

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
        let (id_start, distance_start) = match ids.device().is_cpu() {
            true => {
                (ids.buffer_mut().host_mut().as_mut_ptr(), distances.buffer_mut().host_mut().as_mut_ptr())
            }
            false => (ids.view().as_ptr().cast_mut(), distances.view().as_ptr().cast_mut()),
        };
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

/// Makes a search write any `k` rows within a radius, in any order, and count all that there are.
///
/// The ids start as −1 and the counts as zero. The CPU may include rows that are a rounding outside.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ball {
    pub metric: Metric,
    pub radius: f32,
    /// The address of a `u32` for each query, on the results' device.
    pub counts: usize,
}

/// The caller's memory for results: two contiguous matrices of shape `[queries, k]` on one device.
#[derive(Debug)]
pub struct NeighborsMut<'a> {
    device: &'a Device,
    ids: usize,
    distances: usize,
    shape: [usize; 2],
    ball: Option<Ball>,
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
        Self { device, ids, distances, shape, ball: None, memory: PhantomData }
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
            ball: self.ball.map(|ball| Ball { counts: ball.counts + range.start * size_of::<u32>(), ..ball }),
            ..*self
        }
    }

    /// The same memory for a range search, with `counts` on the same device.
    pub(crate) fn within(self, metric: Metric, radius: f32, counts: &'a mut Buffer<u32>) -> Self {
        assert!(counts.device() == self.device && counts.len() == self.queries());
        let counts = match self.device.is_cpu() {
            true => counts.host_mut().as_mut_ptr().expose_provenance(),
            false => counts.global().address() as usize,
        };
        Self { ball: Some(Ball { metric, radius, counts }), ..self }
    }

    pub(crate) fn ball(&self) -> Option<Ball> {
        self.ball
    }

    /// The counts of a range search in host memory; otherwise none.
    pub(crate) fn host_counts(&mut self) -> &mut [u32] {
        assert!(self.device.is_cpu(), "device results are not host memory");
        let Some(Ball { counts, .. }) = self.ball else { return &mut [] };
        // SAFETY: there is a count for each query, borrowed exclusively through `self`.
        unsafe {
            std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(counts), self.queries())
        }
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
            let outcome = fill(self);
            // Also after a failure: the caller may free its inputs as soon as this returns.
            return outcome.and(device.synchronize());
        }
        let found = Neighbors::filled_by(device, self.shape, |out| out.fill_on(device, queries, fill))?;
        self.write(&found.ids.to_vec()?, &found.distances.to_vec()?)
    }

    /// Overwrites every result from host memory.
    #[doc(hidden)]
    pub fn write(&mut self, ids: &[i64], distances: &[f32]) -> Result<()> {
        assert!(ids.len() == self.queries() * self.k() && distances.len() == ids.len());
        let Some(card) = self.device.accelerator() else {
            let (to_ids, to_distances) = self.host();
            to_ids.copy_from_slice(ids);
            to_distances.copy_from_slice(distances);
            return Ok(());
        };
        // SAFETY: both arrays are as long as the slices, and borrowed exclusively through `self`.
        unsafe {
            card.upload(bytemuck::cast_slice(ids), self.ids as u64)?;
            card.upload(bytemuck::cast_slice(distances), self.distances as u64)?;
        }
        card.synchronize()
    }
}
