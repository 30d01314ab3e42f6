//! Which devices there are, why one cannot be used, and which `auto` takes.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::warning::warn;
use crate::{Device, Error, Result, cuda, host_memory};

/// A device, and whether it can be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What it is asked for by: `cpu` or `cuda:N`. It is `cuda` where no card can even be described.
    pub name: String,
    /// The card's model, or `CPU`.
    pub model: Option<String>,
    /// A card's major and minor compute capability.
    pub capability: Option<(u32, u32)>,
    /// A card's memory in bytes.
    pub memory_bytes: Option<usize>,
    /// Why it cannot be used, and a remedy. `None` if it can.
    pub obstacle: Option<String>,
}

impl DeviceInfo {
    pub(crate) fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), model: None, capability: None, memory_bytes: None, obstacle: None }
    }
}

/// Every CUDA card and then the CPU, each with whether it can be used. [`Device::auto`] takes the first that can.
///
/// A card that is not open yet is tried and closed again, which takes a moment.
///
/// ```
/// for device in warpnear_core::devices() {
///     println!("{}: {}", device.name, device.obstacle.as_deref().unwrap_or("ready"));
/// }
/// ```
pub fn devices() -> Vec<DeviceInfo> {
    let mut devices = match cuda::cards() {
        Ok(cards) => (0..cards).map(cuda::describe).collect(),
        Err(obstacle) => vec![DeviceInfo { obstacle: Some(obstacle.reason), ..DeviceInfo::named("cuda") }],
    };
    devices.push(DeviceInfo { model: Some("CPU".into()), ..DeviceInfo::named("cpu") });
    devices
}

/// Gives all freed memory back now: that of each open card to its driver, and the host's to the system.
///
/// Without this call a card keeps up to the scratch budget, so that the next call need not ask for it.
pub fn release_memory() -> Result<()> {
    host_memory::release();
    cuda::release_memory()
}

/// Why a card cannot be used.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle {
    /// The cause, and then a remedy.
    pub reason: String,
    /// Whether there seems to be a card at all.
    has_card: bool,
}

impl Obstacle {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), has_card: true }
    }

    pub fn no_card(reason: impl Into<String>) -> Self {
        Self { has_card: false, ..Self::new(reason) }
    }

    /// Not `From`: with a second way to make an `Error`, users' closures that use `?` could not infer their type.
    pub fn into_error(self) -> Error {
        Error::CudaUnavailable { reason: format!("{}, or use the CPU device", self.reason) }
    }
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::new(format!("{error}; check nvidia-smi"))
    }
}

/// The first card that can be used, else the CPU. The choice stands, since trying a card takes time.
pub(crate) fn choose() -> Device {
    static CHOICE: OnceLock<Option<usize>> = OnceLock::new();
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let mut passed_over = Vec::new();
    let chosen = match cuda::cards() {
        Ok(cards) => *CHOICE.get_or_init(|| {
            (0..cards)
                .find(|&ordinal| cuda::open(ordinal).map_err(|obstacle| passed_over.push(obstacle)).is_ok())
        }),
        // A forked child has nothing to add if its parent could use no card either.
        Err(_) if CHOICE.get() == Some(&None) => None,
        Err(obstacle) => {
            passed_over.extend(Some(obstacle).filter(|why| why.has_card && !HAS_WARNED.swap(true, Relaxed)));
            None
        }
    };
    let device = chosen.and_then(|ordinal| Device::cuda(ordinal).ok()).unwrap_or_else(Device::cpu);
    if !passed_over.is_empty() {
        let reasons = Vec::from_iter(passed_over.into_iter().map(|obstacle| obstacle.reason));
        let name = if device.is_cpu() { "the CPU".into() } else { device.to_string() };
        warn(&format!("using {name}, because {}", reasons.join("; and ")));
    }
    device
}
