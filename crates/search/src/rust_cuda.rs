//! Results in the buffers of a rust-cuda program.

use cust::memory::DeviceSlice;
use warpnear_tensor::internal::start_of;

use crate::{Device, NeighborsMut, Result};

impl<'a> NeighborsMut<'a> {
    /// Room for results of shape `[queries, k]` in two `cust` buffers, as in [`MatrixView::from_cust`](crate::MatrixView::from_cust).
    pub fn from_cust(
        device: &'a Device,
        ids: &'a mut DeviceSlice<i64>,
        distances: &'a mut DeviceSlice<f32>,
        shape: [usize; 2],
    ) -> Result<Self> {
        let (ids, distances) = (start_of(device, ids, shape)?, start_of(device, distances, shape)?);
        // SAFETY: both slices have this shape, are on the device, and are borrowed exclusively for `'a`.
        Ok(unsafe { Self::from_raw_parts(device, ids, distances, shape) })
    }
}
