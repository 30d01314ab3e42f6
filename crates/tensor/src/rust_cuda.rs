//! Views of the buffers of a rust-cuda program.

use cust::memory::{DeviceCopy, DeviceSlice};
use warpnear_core::{Device, Error, Result};

use crate::matrix::check_length;
use crate::{MatrixView, Value};

/// The start of a slice that has this shape and is on this card.
pub fn start_of<T: DeviceCopy>(
    device: &Device,
    values: &DeviceSlice<T>,
    shape: [usize; 2],
) -> Result<*mut T> {
    check_length(values.len(), shape)?;
    if values.is_empty() {
        return Ok(std::ptr::dangling_mut());
    }
    let address = values.as_device_ptr().as_raw();
    if !device.accelerator().is_some_and(|card| card.holds(address)) {
        return Err(Error::InvalidInput(format!(
            "the buffer at {address:#x} is not on {device}; pass the card that it was allocated on"
        )));
    }
    Ok(std::ptr::with_exposed_provenance_mut(address as usize))
}

impl<'a, T: Value + DeviceCopy> MatrixView<'a, T> {
    /// Views a `cust` buffer or slice on `device`, row after row, without a copy. It needs the `cust` feature.
    ///
    /// The buffer must be from the card's primary context, which is what `cust::quick_init` and `Context::new` give.
    /// As before any copy, wait for the streams that write to it.
    pub fn from_cust(device: &'a Device, values: &'a DeviceSlice<T>, shape: [usize; 2]) -> Result<Self> {
        let start = start_of(device, values, shape)?;
        // SAFETY: the slice has this shape, is on the device, and is borrowed for `'a`.
        Ok(unsafe { Self::from_raw_parts(device, start, shape, shape[1]) })
    }
}
