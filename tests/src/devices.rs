//! The devices that tests run on.

use std::env;

use warpnear_simulator::Simulator;
use warpnear_tensor::{Device, Result};

/// Makes the tests `f::cpu`, `f::simulator`, `f::simulator_hopper` and `f::cuda` of each
/// `fn f(device: &Device) -> Result<()>`.
#[macro_export]
macro_rules! on_every_device {
    ($($body:ident),+ $(,)?) => { $($crate::on_devices!($body: cpu, simulator, simulator_hopper, cuda);)+ };
}

/// Makes `f::cpu` and `f::cuda`, of tests that are too large for the simulator.
#[macro_export]
macro_rules! on_real_devices {
    ($($body:ident),+ $(,)?) => { $($crate::on_devices!($body: cpu, cuda);)+ };
}

/// Makes `f::cuda` and an ignored `f::cpu`, of tests that need gigabytes or minutes.
#[macro_export]
macro_rules! on_large_devices {
    ($($body:ident),+ $(,)?) => {
        $($crate::on_devices!($body: #[ignore = "needs gigabytes or minutes"] cpu, cuda);)+
    };
}

/// Makes a test of `f` on each of the devices named: `on_devices!(f: cpu, simulator)`.
#[macro_export]
macro_rules! on_devices {
    ($body:ident: $($(#[$attribute:meta])* $device:ident),+) => {
        mod $body {
            $(
                #[test]
                $(#[$attribute])*
                fn $device() {
                    $crate::devices::run($crate::devices::$device(), super::$body);
                }
            )+
        }
    };
}

/// Runs a test's body, unless its device is missing. The body must leave no memory allocated.
pub fn run(device: Option<Device>, body: fn(&Device) -> Result<()>) {
    let Some(device) = device else { return };
    body(&device).unwrap_or_else(|error| panic!("on {device}: {error}"));
    assert_eq!(device.ledger().used(), 0, "bytes are still allocated on {device}");
}

/// The CPU.
pub fn cpu() -> Option<Device> {
    Some(Device::cpu())
}

/// A new simulated sm_80 card.
pub fn simulator() -> Option<Device> {
    Some(Simulator::ampere().seed(schedule()).device())
}

/// One with multiprocessors to spare for a query or two.
pub fn simulator_roomy() -> Option<Device> {
    Some(Simulator::ampere().multiprocessors(16).seed(schedule()).device())
}

/// One with the 163 KiB of shared memory of an A100, where blocks may be wider.
pub fn simulator_wide() -> Option<Device> {
    Some(Simulator::ampere().shared_kib(163).seed(schedule()).device())
}

/// A new simulated Hopper card, with another schedule.
pub fn simulator_hopper() -> Option<Device> {
    Some(Simulator::hopper().seed(!schedule()).device())
}

/// The first CUDA card, if it can be used.
pub fn cuda() -> Option<Device> {
    let required = env::var_os("WARPNEAR_REQUIRE_GPU").is_some_and(|value| value == "1");
    Device::cuda(0)
        .inspect_err(|error| {
            assert!(!required, "WARPNEAR_REQUIRE_GPU is set, but {error}");
            eprintln!("skipped: {error}");
        })
        .ok()
}

fn schedule() -> u64 {
    env::var("WARPNEAR_SCHEDULE").map_or(0, |seed| seed.parse().expect("WARPNEAR_SCHEDULE is a whole number"))
}

/// 0 for the simulator, which takes tens of nanoseconds for each access or shuffle, 1 for the CPU and 2 for a
/// card. `WARPNEAR_TEST_SIZE` gives a card one of the others' sizes, which a sanitizer can afford.
fn size(device: &Device) -> usize {
    let name = match (device.to_string().starts_with("simulator"), device.is_cpu()) {
        (true, _) => return 0,
        (_, true) => return 1,
        _ => env::var("WARPNEAR_TEST_SIZE").unwrap_or("cuda".into()),
    };
    let size = ["simulator", "cpu", "cuda"].iter().position(|&size| size == name);
    size.expect("WARPNEAR_TEST_SIZE is simulator, cpu or cuda")
}

/// Whether `device` takes the simulator's sizes, and its cross-sections of combinations.
pub fn is_simulated(device: &Device) -> bool {
    size(device) == 0
}

/// The choice that suits `device`.
pub fn sized<T>(device: &Device, choices: [T; 3]) -> T {
    choices.into_iter().nth(size(device)).expect("there are three sizes")
}

/// Runs `work(0)` to `work(count - 1)` at once, each on a thread of its own.
pub fn on_threads(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let (work, start) = (&work, &std::sync::Barrier::new(count));
    let run = move |thread| {
        start.wait();
        work(thread)
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|thread| scope.spawn(move || run(thread))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}
