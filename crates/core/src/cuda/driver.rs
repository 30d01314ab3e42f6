//! Loading and starting the driver, and calls into it.

use std::ffi::CStr;
use std::ptr::null;
use std::sync::OnceLock;

use libloading::Library;

use super::api::{self, Api, Status};
use super::process;
use crate::devices::Obstacle;
use crate::{Error, Result};

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// CUDA 12.0, the first to read version 8.0 of PTX.
const OLDEST_DRIVER: i32 = 12_000;

static API: OnceLock<Api> = OnceLock::new();

/// Calls a function of the driver, for its status. Its pointers must be valid for what it does with them.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: callers pass the driver's own handles, their own variables, or ranges that the caller of
        // an `Accelerator` method vouches for.
        unsafe { ($crate::cuda::driver::api().$function)($($argument),*) }
    };
}

/// Calls a function of the driver. A failure reads "the device failed to `$action`".
macro_rules! call {
    ($action:expr, $($call:tt)+) => {
        match $crate::cuda::driver::status!($($call)+) {
            $crate::cuda::api::SUCCESS => Ok(()),
            failure => Err($crate::cuda::driver::failed($action, failure)),
        }
    };
}

pub(super) use {call, status};

pub fn api() -> &'static Api {
    API.get().expect("nothing calls the driver before it is loaded")
}

#[cold]
pub fn failed(action: impl Into<String>, failure: Status) -> Error {
    Error::Device { action: action.into(), reason: describe(failure) }
}

pub fn describe(failure: Status) -> String {
    let mut text = null();
    status!(cuGetErrorString(failure, &mut text));
    if text.is_null() {
        return format!("CUDA error {failure}");
    }
    // SAFETY: the driver has pointed `text` at a static C string.
    format!("{} (CUDA error {failure})", unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

/// One of the driver's objects, which any thread may use.
#[derive(Clone, Copy)]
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

/// Starts the driver, once, and says how many cards it has.
pub fn cards() -> Result<usize, Obstacle> {
    static STARTED: OnceLock<Result<usize, Obstacle>> = OnceLock::new();
    match STARTED.get() {
        Some(Err(obstacle)) => Err(obstacle.clone()),
        _ if process::is_forked() => Err(forked()),
        _ => STARTED.get_or_init(start).clone(),
    }
}

pub fn forked() -> Obstacle {
    Obstacle::new(
        "this process was forked after its parent had started CUDA, which does not survive that; \
         spawn it instead",
    )
}

fn start() -> Result<usize, Obstacle> {
    process::watch_for_forks();
    // SAFETY: this is the driver's name, and any thread may load it.
    let loaded = unsafe { Library::new(LIBRARY).map(|library| Api::new(library)) };
    let loaded = loaded.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Obstacle::no_card(format!("there is no NVIDIA driver ({cause}); install one"))
    })?;
    let missing = &API.get_or_init(|| loaded).missing;
    match status!(cuInit(0)) {
        api::SUCCESS => Ok(()),
        api::ERROR_STUB_LIBRARY => {
            Err(Obstacle::no_card("there is no NVIDIA driver, only a stub of it; install one"))
        }
        api::ERROR_NO_DEVICE => Err(Obstacle::no_card(
            "the NVIDIA driver sees no card; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        )),
        // Another library, such as PyTorch, had started it in the parent.
        api::ERROR_NOT_INITIALIZED => Err(Obstacle::new(format!(
            "the NVIDIA driver does not start: {}, as in a process that was forked after its parent had started \
             CUDA; spawn it instead",
            describe(api::ERROR_NOT_INITIALIZED)
        ))),
        failure => Err(Obstacle::new(format!(
            "the NVIDIA driver does not start: {}; check nvidia-smi",
            describe(failure)
        ))),
    }?;
    let (version, mut cards) = (version()?, 0);
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Obstacle::new(format!(
            "the NVIDIA driver is for CUDA {major}.{minor}, and 12.0 or later is needed; update it"
        )));
    }
    if !missing.is_empty() {
        return Err(Obstacle::new(format!("the NVIDIA driver lacks {}; reinstall it", missing.join(", "))));
    }
    call!("count the cards", cuDeviceGetCount(&mut cards))?;
    Ok(cards as usize)
}
