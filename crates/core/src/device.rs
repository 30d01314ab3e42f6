//! Where work runs.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::accelerator::{Accelerator, Properties};
use crate::devices::Obstacle;
use crate::ledger::Ledger;
use crate::{Error, Result};

const DEFAULT_SCRATCH_BUDGET: usize = 1 << 30;

/// The CPU or one CUDA card. Clones are cheap, and whatever lives on a device keeps it alive.
///
/// Each thread has its own stream on a card, so calls from different threads run side by side. Every call
/// has finished its work when it returns. A device parses from `auto`, `cpu`, `cuda` or `cuda:N`.
#[derive(Clone)]
pub struct Device {
    accelerator: Option<Arc<dyn Accelerator>>,
    ledger: Arc<Ledger>,
    scratch_budget: usize,
}

impl Device {
    /// The host's cores, through rayon's current thread pool.
    pub fn cpu() -> Self {
        Self { accelerator: None, ledger: Arc::default(), scratch_budget: DEFAULT_SCRATCH_BUDGET }
    }

    /// The CUDA card with this number. It needs the `cuda` feature, a driver, and sm_80 or later.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        crate::cuda::open(ordinal).map(Self::from_accelerator).map_err(Obstacle::into_error)
    }

    /// The first CUDA card that can be used, else the CPU. [`devices`](crate::devices()) lists them.
    ///
    /// If it passes over a card it warns, once, with the reason: through `tracing` where that has a subscriber,
    /// and otherwise on standard error.
    pub fn auto() -> Self {
        crate::devices::choose()
    }

    /// Whether this is the CPU.
    #[inline]
    pub fn is_cpu(&self) -> bool {
        self.accelerator.is_none()
    }

    /// The card's model, or `CPU`.
    pub fn model(&self) -> &str {
        self.properties().map_or("CPU", |properties| &properties.model)
    }

    /// The same device, with another limit on the temporary memory of one call. The default is 1 GiB.
    ///
    /// Work is batched to fit, down to what a single query or tile of rows needs. It is also how much
    /// freed memory a card keeps for later calls.
    #[must_use]
    pub fn with_scratch_budget(self, bytes: usize) -> Self {
        Self { scratch_budget: bytes, ..self }
    }

    /// The limit on the temporary memory of one call, in bytes.
    pub fn scratch_budget(&self) -> usize {
        self.scratch_budget
    }

    #[doc(hidden)]
    pub fn from_accelerator(accelerator: Arc<dyn Accelerator>) -> Self {
        Self { accelerator: Some(accelerator), ..Self::cpu() }
    }

    #[doc(hidden)]
    pub fn accelerator(&self) -> Option<&dyn Accelerator> {
        self.accelerator.as_deref()
    }

    #[doc(hidden)]
    pub fn properties(&self) -> Option<&Properties> {
        self.accelerator().map(Accelerator::properties)
    }

    #[doc(hidden)]
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Does `work` without leaving a card's context between its calls to the driver.
    #[doc(hidden)]
    pub fn in_context<R>(&self, work: impl FnOnce() -> R) -> R {
        let Some(accelerator) = self.accelerator() else { return work() };
        let (mut work, mut result) = (Some(work), None);
        accelerator.in_context(&mut || result = work.take().map(|work| work()));
        result.expect("it does the work")
    }

    /// Waits for this thread's work. Every public call ends with this or a download.
    #[doc(hidden)]
    pub fn synchronize(&self) -> Result<()> {
        self.accelerator().map_or(Ok(()), Accelerator::synchronize)
    }
}

/// Devices are equal when they share their memory.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        match (&self.accelerator, &other.accelerator) {
            (Some(ours), Some(theirs)) => Arc::ptr_eq(ours, theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        }
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.properties().map_or("cpu", |properties| &properties.label))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device({self})")
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(Self::auto()),
            ("cpu", _) => Ok(Self::cpu()),
            ("cuda", _) => Self::cuda(0),
            (_, Some(Ok(ordinal))) => Self::cuda(ordinal),
            _ => Err(Error::InvalidInput(format!("unknown device `{name}`; use auto, cpu, cuda or cuda:N"))),
        }
    }
}
