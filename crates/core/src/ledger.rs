//! A device's accounts: the memory in use and, on request, the time of each kernel.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The launches of one kernel while times were recorded.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// The kernel's name in the PTX.
    pub name: &'static str,
    /// How often it ran.
    pub launches: usize,
    /// The time of all those, each with its launch and a wait.
    pub total: Duration,
}

/// Shared by every clone of a device.
#[derive(Debug, Default)]
pub struct Ledger {
    used: AtomicUsize,
    peak: AtomicUsize,
    /// One more than the number of allocations that will still succeed; zero for no planned failure.
    failure_countdown: AtomicUsize,
    timing: AtomicBool,
    times: Mutex<Vec<KernelTime>>,
}

impl Ledger {
    /// Bytes held by live buffers.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The most bytes held at once since the last call.
    pub fn take_peak(&self) -> usize {
        self.peak.swap(self.used(), Relaxed)
    }

    /// For tests: makes one allocation fail, after `successes` more have succeeded. `None` calls that off.
    pub fn fail_allocation_after(&self, successes: Option<usize>) {
        self.failure_countdown.store(successes.map_or(0, |count| count + 1), Relaxed);
    }

    /// Runs `work`, waiting for every launch so that it can be timed.
    pub fn time_kernels<R>(&self, work: impl FnOnce() -> R) -> (R, Vec<KernelTime>) {
        self.timing.store(true, Relaxed);
        let result = work();
        self.timing.store(false, Relaxed);
        (result, std::mem::take(&mut self.times.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub(crate) fn is_timing(&self) -> bool {
        self.timing.load(Relaxed)
    }

    pub(crate) fn record(&self, name: &'static str, time: Duration) {
        let mut times = self.times.lock().unwrap_or_else(PoisonError::into_inner);
        match times.iter_mut().find(|kernel| kernel.name == name) {
            Some(kernel) => (kernel.launches, kernel.total) = (kernel.launches + 1, kernel.total + time),
            None => times.push(KernelTime { name, launches: 1, total: time }),
        }
    }

    pub(crate) fn permits_allocation(&self) -> bool {
        self.failure_countdown.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) != Ok(1)
    }

    pub(crate) fn credit(&self, bytes: usize) {
        self.peak.fetch_max(self.used.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub(crate) fn debit(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}
