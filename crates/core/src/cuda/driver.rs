//! Calls into the driver, and finding a card and its context.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use cust::device::Device;
use cust::sys::CUdevice_attribute::*;
use cust::sys::{self, CUresult};

use crate::accelerator::Properties;
use crate::{Error, Result};

/// CUDA 12.0, the first to read version 8.0 of PTX.
const OLDEST_DRIVER: i32 = 12_000;

/// Calls a function of the driver, for its status. Its pointers must be valid for what it does with them.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: callers pass the driver's own handles, their own variables, or ranges that the caller of
        // an `Accelerator` method vouches for.
        unsafe { cust::sys::$function($($argument),*) }
    };
}

/// Calls a function of the driver. A failure reads "the device failed to `$action`".
macro_rules! call {
    ($action:expr, $($call:tt)+) => {
        match $crate::cuda::driver::status!($($call)+) {
            cust::sys::CUresult::CUDA_SUCCESS => Ok(()),
            failure => Err($crate::cuda::driver::failed($action, failure)),
        }
    };
}

pub(super) use {call, status};

#[cold]
pub fn failed(action: impl Into<String>, failure: CUresult) -> Error {
    Error::Device { action: action.into(), reason: describe(failure) }
}

pub fn describe(failure: CUresult) -> String {
    let mut text = null();
    status!(cuGetErrorString(failure, &mut text));
    if text.is_null() {
        return format!("CUDA error {}", failure as i32);
    }
    // SAFETY: the driver has pointed `text` at a static C string.
    format!("{} (CUDA error {})", unsafe { CStr::from_ptr(text) }.to_string_lossy(), failure as i32)
}

/// One of the driver's objects, which any thread may use.
pub struct Handle<T>(pub T);

// SAFETY: the driver's API is thread-safe, and a handle is never dereferenced here.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// The driver's CUDA version, such as 12,040 for 12.4.
pub fn version() -> Result<i32> {
    let mut version = 0;
    call!("give its driver's version", cuDriverGetVersion(&mut version)).map(|()| version)
}

/// Starts the driver, and checks that it has the card.
pub fn find_device(ordinal: usize) -> Result<Device> {
    let unavailable = |cause| Error::CudaUnavailable { reason: format!("{cause}, or use the CPU device") };
    match status!(cuInit(0)) {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            Err("there is no NVIDIA driver, only a stub of libcuda; install the driver".to_owned())
        }
        CUresult::CUDA_ERROR_NO_DEVICE => {
            Err("the NVIDIA driver sees no card; check nvidia-smi and CUDA_VISIBLE_DEVICES".to_owned())
        }
        failure => Err(format!("the NVIDIA driver does not start: {}; check nvidia-smi", describe(failure))),
    }
    .map_err(unavailable)?;
    let (version, mut cards) = (version()?, 0);
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(unavailable(format!(
            "the NVIDIA driver is for CUDA {major}.{minor}, and 12.0 or later is needed; update it"
        )));
    }
    call!("count the cards", cuDeviceGetCount(&mut cards))?;
    let known = u32::try_from(ordinal).ok().filter(|&ordinal| ordinal < cards as u32);
    known.and_then(|ordinal| Device::get_device(ordinal).ok()).ok_or_else(|| {
        unavailable(format!(
            "there is no cuda:{ordinal}; the driver sees {cards}, numbered from 0; choose one"
        ))
    })
}

pub fn properties(device: Device, ordinal: usize) -> Result<Properties> {
    // cust's own list of attributes ends before the limit on shared memory.
    let attribute = |name| {
        let mut value = 0;
        call!("describe itself", cuDeviceGetAttribute(&mut value, name, device.as_raw()))
            .map(|()| value as u32)
    };
    let label = format!("cuda:{ordinal}");
    Ok(Properties {
        model: device.name().unwrap_or_else(|_| label.clone()),
        label,
        capability: (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
    })
}

/// A card's primary context, which PyTorch and other libraries in the process share. It is never released.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context(usize);

/// While this lives, the context is current on this thread.
#[must_use]
pub struct Current {
    displaced: sys::CUcontext,
}

impl Context {
    pub fn primary(device: Device) -> Result<Self> {
        let (mut flags, mut active, mut context) = (0, 0, null_mut());
        call!("describe its context", cuDevicePrimaryCtxGetState(device.as_raw(), &mut flags, &mut active))?;
        // Waking from sleep takes longer than a small search. Whoever has chosen a way to wait keeps it.
        if active == 0 && flags & sys::CUctx_flags::CU_CTX_SCHED_MASK as u32 == 0 {
            let flags = flags | sys::CUctx_flags::CU_CTX_SCHED_SPIN as u32;
            status!(cuDevicePrimaryCtxSetFlags_v2(device.as_raw(), flags));
        }
        call!("create a context", cuDevicePrimaryCtxRetain(&mut context, device.as_raw()))?;
        Ok(Self(context.expose_provenance()))
    }

    /// Makes this context current. A thread that had none keeps it, so that its later calls only look.
    pub fn enter(self) -> Result<Current> {
        let (ours, mut current) = (std::ptr::with_exposed_provenance_mut(self.0), null_mut());
        call!("find the thread's context", cuCtxGetCurrent(&mut current))?;
        if current == ours {
            return Ok(Current { displaced: null_mut() });
        }
        call!("enter its context", cuCtxSetCurrent(ours))?;
        Ok(Current { displaced: current })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if !self.displaced.is_null() {
            status!(cuCtxSetCurrent(self.displaced));
        }
    }
}
