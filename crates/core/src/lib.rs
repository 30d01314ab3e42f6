//! What every warpnear crate stands on: the [`Device`] that work runs on, the [`Metric`] and the [`Error`].

mod accelerator;
mod buffer;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod error;
mod fallible;
mod interrupt;
mod launch;
mod ledger;
mod metric;

pub use device::Device;
pub use error::{Error, Result};
pub use metric::Metric;

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::accelerator::{Accelerator, Properties, check_capability};
    pub use crate::buffer::Buffer;
    pub use crate::fallible::{check_host_memory, try_collect, try_extend, try_reserve, try_vec};
    pub use crate::interrupt::{check_interrupt, set_interrupt};
    pub use crate::launch::Launch;
    pub use crate::ledger::{KernelTime, Ledger};
}
