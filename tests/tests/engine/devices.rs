//! Choosing a device, and its errors.

use std::marker::PhantomData;

use warpnear_core::internal::Launch;
use warpnear_kernels::kernel::{Entry, Kernel, Module, joint_ptx};
use warpnear_kernels::search::{hopper, matrix};
use warpnear_simulator::Simulator;
use warpnear_tests::{Device, Error, Matrix, Metric, Result, assert_error, on_devices, on_every_device};

#[test]
fn devices_parse_from_their_names() -> Result<()> {
    assert_eq!("cpu".parse::<Device>()?, Device::cpu());
    assert_eq!(Device::cpu().to_string(), "cpu");
    assert_eq!("auto".parse::<Device>()?.is_cpu(), Device::cuda(0).is_err());
    for name in ["gpu", "cuda:", "cuda:-1", "cuda:one", ""] {
        assert_error(name.parse::<Device>(), &[&format!("`{name}`"), "cuda:N"]);
    }
    Ok(())
}

#[test]
fn kernels_of_several_modules_are_compiled_together_and_without_the_others() {
    let ptx = String::from_iter(joint_ptx(&[&matrix::PACK.entry, &hopper::TILES.entry, &matrix::SCAN.entry]));
    let after = |start| Vec::from_iter(ptx.lines().filter_map(|line| line.strip_prefix(start)));
    assert_eq!(after(".target "), ["sm_90a"]);
    assert_eq!(after(".visible .entry "), ["pack_rows(", "tiles_wgmma(", "scan_rows("]);
    assert_eq!(ptx.matches('{').count(), ptx.matches('}').count());
}

#[test]
fn metrics_parse_from_their_names() -> Result<()> {
    for (&metric, name) in Metric::ALL.iter().zip(["l2", "euclidean", "ip", "cosine", "l1", "hamming"]) {
        assert_eq!((name.parse::<Metric>()?, metric.to_string()), (metric, name.into()));
    }
    assert_error("jaccard".parse::<Metric>(), &["jaccard", "cosine", "hamming"]);
    Ok(())
}

#[test]
fn a_card_that_is_not_there_is_an_error() {
    for outcome in [Device::cuda(4_096), "cuda:4096".parse()] {
        assert!(matches!(assert_error(outcome, &["CUDA"]), Error::CudaUnavailable { .. }));
    }
}

on_devices!(a_bad_launch_is_refused_before_it_runs: simulator, simulator_hopper, cuda);
fn a_bad_launch_is_refused_before_it_runs(device: &Device) -> Result<()> {
    static MODULE: Module = Module { name: "absent", architecture: "sm_80", ptx: "" };
    static KERNEL: Kernel<()> = Kernel {
        entry: Entry { name: "never_run", module: &MODULE, max_threads: 128, body: None },
        job: PhantomData,
    };
    // SAFETY: the kernel has no code.
    let launch = |shape| unsafe { device.launch(&KERNEL, shape, &()) };
    assert_error(launch(Launch::new(1, 256)), &["never_run", "256", "128"]);
    assert_error(launch(Launch::new(1, 48)), &["48", "32"]);
    assert_error(launch(Launch::new(1 << 31, 32)), &["2147483648"]);
    assert_error(launch(Launch::new(1, 32).shared(300_000)), &["300000", "shared memory"]);
    launch(Launch::new(0, 32))
}

on_every_device!(an_impossible_allocation_leaves_the_device_usable);
fn an_impossible_allocation_leaves_the_device_usable(device: &Device) -> Result<()> {
    for shape in [[1 << 40, 1 << 20], [usize::MAX, 2], [1 << 62, 1]] {
        let error =
            assert_error(Matrix::<f32>::zeros(device, shape), &["out of memory", &device.to_string()]);
        assert!(matches!(error, Error::OutOfMemory { .. }));
    }
    assert_eq!(Matrix::<u8>::zeros(device, [2, 2])?.to_vec()?, [0; 4]);
    Ok(())
}

#[test]
fn a_matrix_keeps_its_device_alive() -> Result<()> {
    for device in [Simulator::ampere().device(), Device::auto()] {
        let matrix = Matrix::from_slice(&device, &[1u32, 2], [1, 2])?;
        drop(device);
        assert_eq!(std::thread::spawn(move || matrix.to_vec()).join().unwrap()?, [1, 2]);
    }
    Ok(())
}
