//! Checked kernel launches.

use std::time::Instant;

use warpnear_kernels::kernel::{Entry, Kernel};

use crate::accelerator::Properties;
use crate::{Device, Error, Result};

const MAX_BLOCKS: usize = i32::MAX as usize;

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Blocks in the grid. With none, the launch does nothing.
    pub blocks: usize,
    /// Threads in a block: whole warps.
    pub threads: u32,
    /// Shared memory for each block.
    pub shared_bytes: u32,
}

impl Launch {
    /// A launch without shared memory.
    pub fn new(blocks: usize, threads: u32) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// Enough blocks of 256 for `threads` threads in all.
    pub fn covering(threads: usize) -> Self {
        Self::new(threads.div_ceil(256), 256)
    }

    /// Adds shared memory.
    pub fn shared(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    fn fault(self, kernel: &Entry, device: &Properties) -> Option<String> {
        let Self { blocks, threads, shared_bytes } = self;
        if threads == 0 || threads % 32 != 0 || threads > kernel.max_threads {
            Some(format!("a block has {threads} threads, not a multiple of 32 up to {}", kernel.max_threads))
        } else if blocks > MAX_BLOCKS {
            Some(format!("{blocks} blocks are more than {MAX_BLOCKS}"))
        } else if shared_bytes > device.shared_bytes {
            Some(format!(
                "it needs {shared_bytes} bytes of shared memory, and a block has {}",
                device.shared_bytes
            ))
        } else if kernel.module.architecture == "sm_90a" && !device.is_hopper() {
            Some(format!("it is for Hopper, not {}", device.model))
        } else {
            None
        }
    }
}

impl Device {
    /// Loads kernels that are about to be launched. That is optional, and quicker than loading each in its turn.
    /// None may be named twice.
    #[doc(hidden)]
    pub fn prepare(&self, kernels: &[&'static Entry]) -> Result<()> {
        self.accelerator().map_or(Ok(()), |accelerator| accelerator.prepare(kernels))
    }

    /// Queues `kernel` on this thread's stream, once its shape is known to suit the kernel and the device.
    ///
    /// # Safety
    ///
    /// With this job and shape, the kernel must touch only live memory of this device, and write none that
    /// is borrowed elsewhere.
    #[doc(hidden)]
    pub unsafe fn launch<Job>(&self, kernel: &'static Kernel<Job>, shape: Launch, job: &Job) -> Result<()> {
        let entry = &kernel.entry;
        let refuse = |reason| Error::Device { action: format!("launch {}", entry.name), reason };
        let accelerator = self.accelerator().ok_or_else(|| refuse("the CPU runs no kernels".into()))?;
        if let Some(reason) = shape.fault(entry, accelerator.properties()) {
            return Err(refuse(reason));
        }
        if shape.blocks == 0 {
            return Ok(());
        }
        let timing = self.ledger().is_timing();
        let start = timing.then(|| accelerator.synchronize().map(|()| Instant::now())).transpose()?;
        // SAFETY: the job has the kernel's type, the shape is checked, and the caller vouches for the rest.
        unsafe { accelerator.launch(entry, shape, std::ptr::from_ref(job).cast())? };
        if let Some(start) = start {
            accelerator.synchronize()?;
            self.ledger().record(entry.name, start.elapsed());
        }
        Ok(())
    }
}
