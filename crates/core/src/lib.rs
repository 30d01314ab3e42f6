//! What every warpnear crate stands on: the [`Device`] that work runs on, the [`Metric`] and the [`Error`].

mod accelerator;
mod brief;
mod buffer;
mod cached;
#[cfg_attr(not(feature = "cuda"), path = "no_cuda.rs")]
mod cuda;
mod device;
mod devices;
mod error;
mod fallible;
mod fit;
mod free_memory;
mod host_memory;
mod interrupt;
mod launch;
mod ledger;
mod mapping;
mod metric;
mod params;
mod spare;
mod warning;

pub use device::Device;
pub use devices::{DeviceInfo, devices, release_memory};
pub use error::{Error, Result};
pub use interrupt::Cancellation;
pub use metric::Metric;

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::accelerator::{Accelerator, Properties};
    pub use crate::brief::{briefly, check_brevity};
    pub use crate::buffer::Buffer;
    pub use crate::cached::cached;
    pub use crate::fallible::{check_host_memory, reserved, try_collect, try_extend, try_reserve, try_vec};
    pub use crate::fit::{Demand, Remedies, Size};
    pub use crate::host_memory::note_freed;
    pub use crate::interrupt::{check_interrupt, interruptible};
    pub use crate::launch::Launch;
    pub use crate::ledger::{KernelTime, Ledger};
    pub use crate::mapping::{Mapping, let_go, piece_rows, pieces};
    pub use crate::metric::Form;
    pub use crate::spare::{Spare, SpareBox};
    pub use crate::warning::{divert_warnings, warn};
}
