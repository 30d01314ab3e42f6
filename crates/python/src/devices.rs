//! Choosing and describing devices.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use warpnear::{Device, DeviceInfo, Result};

use crate::call::released;
use crate::tensor::Tensor;

/// Zero stands for the library's default.
static SCRATCH_BUDGET: AtomicUsize = AtomicUsize::new(0);

/// The device of this name. By default it is the card that holds one of `inputs`, or else `auto`.
pub fn device_for(name: Option<&str>, inputs: &[&Tensor]) -> Result<Device> {
    let device = match (name, inputs.iter().map(|input| input.device()).find(|device| !device.is_cpu())) {
        (None, Some(card)) => card.clone(),
        _ => name.unwrap_or("auto").parse()?,
    };
    Ok(match SCRATCH_BUDGET.load(Relaxed) {
        0 => device,
        bytes => device.with_scratch_budget(bytes),
    })
}

pub fn device_named(name: &str) -> Result<Device> {
    device_for(Some(name), &[])
}

/// The device that a name stands for, such as `cuda:0` for `auto`.
#[pyfunction]
pub fn resolve_device(py: Python<'_>, name: &str) -> PyResult<String> {
    released(py, || device_named(name).map(|device| device.to_string()))
}

#[pyfunction]
pub fn set_scratch_budget(bytes: usize) {
    SCRATCH_BUDGET.store(bytes, Relaxed);
}

/// The fields of the package's `DeviceInfo`.
type Facts = (String, Option<String>, Option<(u32, u32)>, Option<usize>, Option<String>);

#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<Facts>> {
    let facts = |DeviceInfo { name, model, capability, memory_bytes, obstacle, .. }| {
        (name, model, capability, memory_bytes, obstacle)
    };
    released(py, || Ok(warpnear::devices().into_iter().map(facts).collect()))
}

#[pyfunction]
pub fn release_memory(py: Python<'_>) -> PyResult<()> {
    released(py, warpnear::release_memory)
}
