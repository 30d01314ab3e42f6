//! A simulated GPU: it runs the kernels' own source on the host, and fails where a card would misbehave.
//!
//! ```
//! use warpnear_core::internal::Buffer;
//! use warpnear_simulator::Simulator;
//!
//! let device = Simulator::ampere().seed(7).device();
//! assert!(Buffer::<f32>::unwritten(&device, 4)?.to_vec().is_err());
//! # Ok::<(), warpnear_core::Error>(())
//! ```
//!
//! Each of these is an `Error::Device` that names the kernel, the thread and the address:
//!
//! - An access that is out of bounds, misaligned, or to freed memory.
//! - A load or download of unwritten memory. Copies within the device, and `copy_async`, carry the unwritten
//!   marks along. The target of a `copy_async` is unwritten until its wait.
//! - A write to memory that the same launch loads through the read-only cache.
//! - A race in shared memory. Only `sync_threads` and `sync_warp` order accesses; a shuffle does not. Atomics
//!   do not race with each other, and nor do stores of one value.
//! - A barrier or warp operation that only part of a warp reaches. A warp that has exited is not waited for.
//! - A panic.
//!
//! Blocks run one at a time, and each warp runs alone up to its next barrier, in an order drawn from the seed.
//! So a race in global memory shows as a wrong result, and a thread that spins on another's flag hangs.
//! A warpgroup product finishes at once: its fences and waits are not checked.

mod card;
mod global;
mod machine;
mod memory;
mod products;
mod races;
mod schedule;
mod shared;
mod stack;

use std::sync::Arc;

use warpnear_core::Device;
use warpnear_core::internal::Properties;

/// What went wrong, in words. The caller adds who did it. Unlike a `String`, it is returned in registers.
type Fault = Box<str>;
type Checked<T> = Result<T, Fault>;

const LANES: usize = warpnear_kernels::simt::warp::LANES as usize;

/// Describes a simulated card.
#[derive(Clone, Debug)]
#[must_use]
pub struct Simulator {
    properties: Properties,
    seed: u64,
    memory_limit: usize,
}

impl Simulator {
    /// An sm_80 card with 99 KiB of shared memory for a block, the least of any supported card.
    pub fn ampere() -> Self {
        Self::new("simulator", "Ampere", (8, 0), 99)
    }

    /// An sm_90 card with 227 KiB of shared memory for a block. It runs `sm_90a` modules too.
    pub fn hopper() -> Self {
        Self::new("simulator-hopper", "Hopper", (9, 0), 227)
    }

    fn new(label: &str, family: &str, capability: (u32, u32), shared_kib: u32) -> Self {
        let properties = Properties {
            label: label.into(),
            model: format!("simulated {family}"),
            capability,
            multiprocessors: 4,
            shared_bytes: shared_kib << 10,
        };
        Self { properties, seed: 0, memory_limit: usize::MAX }
    }

    /// Decides the order of blocks, warps and lanes, which also changes from one launch to the next.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The number of multiprocessors that launches are planned for. The default is 4.
    pub fn multiprocessors(mut self, count: u32) -> Self {
        self.properties.multiprocessors = count;
        self
    }

    /// The most shared memory that a block may have. An A100 has 163 KiB.
    pub fn shared_kib(mut self, kib: u32) -> Self {
        self.properties.shared_bytes = kib << 10;
        self
    }

    /// Makes allocations fail that would take the card's live memory past `bytes`.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// A new card with its own memory. Host threads may share it; their calls take turns.
    pub fn device(self) -> Device {
        Device::from_accelerator(Arc::new(card::Card::new(self)))
    }
}
