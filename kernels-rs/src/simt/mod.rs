//! The thin layer between kernels and the machine, under `cuda_std`'s names where it has them.
//!
//! `raw` is the only code that differs between a GPU and the simulator.

pub mod math;
mod memory;
pub mod thread;
pub mod tiles;
pub mod warp;

#[cfg(not(target_arch = "nvptx64"))]
pub mod host;
#[cfg(target_arch = "nvptx64")]
mod nvptx;

#[cfg(not(target_arch = "nvptx64"))]
use host as raw;
pub use memory::{Global, Shared};
#[cfg(target_arch = "nvptx64")]
use nvptx as raw;

/// Where an address points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    /// Global memory that no thread writes while the kernel runs.
    ReadOnly,
    Shared,
}

/// An atomic update of an unsigned integer. Each returns the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Add,
    Min,
    Max,
    Or,
    Exchange,
    CompareExchange { expected: u64 },
}
