//! The driver's compiler, which keeps its results in a cache on disk. The card's context must be current.

use std::ffi::CStr;
use std::ptr::{null_mut, without_provenance_mut};

use warpnear_kernels::kernel::{Entry, joint_ptx};

use super::api::{self, Module};
use super::driver::{self, describe, status};
use crate::{Error, Result};

/// The first with `JIT_SPLIT_COMPILE`. Set to zero, that compiles kernels side by side.
const FIRST_DRIVER_TO_SPLIT: i32 = 13_000;

/// Compiles and loads only these kernels, as their whole modules would take seconds.
pub fn compile(kernels: &[&Entry]) -> Result<Module> {
    let names = kernels.iter().map(|kernel| kernel.name).collect::<Vec<_>>().join(", ");
    tracing::debug!("loading {names}");
    let (ptx, mut log, mut loaded) =
        (joint_ptx(kernels).chain(["\0"]).collect::<String>(), [0u8; 2048], null_mut());
    let mut options =
        [api::JIT_ERROR_LOG_BUFFER, api::JIT_ERROR_LOG_BUFFER_SIZE_BYTES, api::JIT_SPLIT_COMPILE];
    let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1), null_mut()];
    let count = if driver::version()? >= FIRST_DRIVER_TO_SPLIT { 3 } else { 2 };
    let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
    match status!(cuModuleLoadDataEx(&mut loaded, ptx.as_ptr().cast(), count, options, values)) {
        api::SUCCESS => Ok(loaded),
        failure => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let reason = format!("{} {log}", describe(failure));
            Err(Error::device_failure(format!("compile {names}"), reason.trim_end()))
        }
    }
}
