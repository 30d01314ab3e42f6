//! The simulator, tried on small kernels that are right and on ones that are broken on purpose.

mod faults;
mod instructions;
mod matrices;

use std::marker::PhantomData;

use warpnear_core::internal::Launch;
use warpnear_core::{Device, Error, Result};
use warpnear_kernels::host_body;
use warpnear_kernels::kernel::{Entry, Kernel, Module};

/// Runs `body` as a kernel called `probe`, built for the device's own architecture.
fn launch<Body: Fn()>(device: &Device, shape: Launch, body: Body) -> Result<()> {
    static BASELINE: Module = Module { name: "probe", architecture: "sm_80", ptx: "" };
    static HOPPER: Module = Module { name: "probe", architecture: "sm_90a", ptx: "" };
    let module = if device.properties().unwrap().is_hopper() { &HOPPER } else { &BASELINE };
    let entry = Entry { name: "probe", module, max_threads: 1024, body: host_body!(call, &dyn Fn()) };
    let kernel = Box::leak(Box::new(Kernel::<*const dyn Fn()> { entry, job: PhantomData }));
    // SAFETY: only the lifetime changes, and a simulated launch is over when it returns.
    let job = unsafe { std::mem::transmute::<&dyn Fn(), *const dyn Fn()>(&body) };
    // SAFETY: the simulator checks every access.
    unsafe { device.launch(kernel, shape, &job) }
}

fn call(body: &&dyn Fn()) {
    body();
}

/// Asserts that the device failed with a message that has each of `phrases`.
#[track_caller]
fn assert_fault<T: std::fmt::Debug>(outcome: Result<T>, phrases: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Device { .. }), "{error:?}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "no `{phrase}` in: {error}");
    }
}
