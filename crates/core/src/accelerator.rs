//! The seam between a [`Device`](crate::Device) and what runs kernels: a CUDA card or the simulator.

use warpnear_kernels::kernel::Entry;

use crate::Result;
use crate::launch::Launch;

/// What launches are planned from.
#[derive(Clone, Debug)]
pub struct Properties {
    /// How the device is asked for, such as `cuda:0`.
    pub label: String,
    /// The card's own name.
    pub model: String,
    /// Major and minor compute capability.
    pub capability: (u32, u32),
    /// How many streaming multiprocessors there are.
    pub multiprocessors: u32,
    /// The most shared memory that a block may have.
    pub shared_bytes: u32,
}

impl Properties {
    /// Whether `sm_90a` modules run here.
    pub fn is_hopper(&self) -> bool {
        self.capability == (9, 0)
    }
}

/// Memory and kernels on a device with its own address space.
///
/// Each host thread has its own stream: its calls take effect in order, and may return before they have.
/// For the `unsafe` methods, every address range must lie within one live allocation.
#[allow(clippy::missing_safety_doc)] // stated once, above
pub trait Accelerator: Send + Sync {
    /// What the device is.
    fn properties(&self) -> &Properties;
    /// Unwritten memory, aligned to 256 bytes; `None` when there is not enough. `bytes` is not zero.
    /// The caller's scratch budget says how much freed memory is worth keeping.
    fn allocate(&self, bytes: usize, scratch_budget: usize) -> Result<Option<u64>>;
    /// Frees an allocation of `bytes` once this thread's earlier work is done.
    unsafe fn free(&self, address: u64, bytes: usize);
    /// Like [`allocate`](Self::allocate), but pinned in the host's memory, which kernels reach over the bus.
    fn allocate_on_host(&self, bytes: usize) -> Result<Option<u64>> {
        self.allocate(bytes, 0)
    }
    /// Frees such an allocation, as [`free`](Self::free) does.
    unsafe fn free_on_host(&self, address: u64, bytes: usize) {
        // SAFETY: the caller owns the allocation, which `allocate` made.
        unsafe { self.free(address, bytes) }
    }
    /// How many more bytes can be allocated, or any number from `wanted` up if that many can.
    fn free_bytes(&self, wanted: usize) -> Result<usize>;
    /// Whether an address that another library has allocated is in this device's memory.
    fn holds(&self, _address: u64) -> bool {
        false
    }
    /// Copies from the host. `from` may be reused as soon as this returns.
    unsafe fn upload(&self, from: &[u8], to: u64) -> Result<()>;
    /// Copies to the host, and waits for that.
    unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<()>;
    /// Copies within the device. The ranges do not overlap.
    unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()>;
    /// Sets every byte of a range.
    unsafe fn fill(&self, to: u64, byte: u8, bytes: usize) -> Result<()>;
    /// Makes kernels ready together, which their first launches would do one by one.
    fn prepare(&self, _kernels: &[&'static Entry]) -> Result<()> {
        Ok(())
    }
    /// Runs a kernel. `job` points to its job type, and `shape` has been checked.
    unsafe fn launch(&self, kernel: &'static Entry, shape: Launch, job: *const ()) -> Result<()>;
    /// Does work that has many calls to it, each of which would otherwise enter the device and leave it again.
    fn in_context(&self, work: &mut dyn FnMut()) {
        work()
    }
    /// Waits for this thread's work.
    fn synchronize(&self) -> Result<()>;
}
