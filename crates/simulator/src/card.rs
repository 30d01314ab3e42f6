//! The simulator as an [`Accelerator`]. Every call is complete when it returns.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::SeedableRng;
use warpnear_core::internal::{Accelerator, Launch, Properties};
use warpnear_core::{Error, Result};
use warpnear_kernels::kernel::Entry;

use crate::global::GlobalMemory;
use crate::schedule::{self, Random};
use crate::{Fault, Simulator};

pub struct Card {
    properties: Properties,
    state: Mutex<State>,
}

struct State {
    memory: GlobalMemory,
    random: Random,
}

impl Card {
    pub fn new(Simulator { properties, seed, memory_limit }: Simulator) -> Self {
        let state = State { memory: GlobalMemory::new(memory_limit), random: Random::seed_from_u64(seed) };
        Self { properties, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn failure_to(action: &str) -> impl FnOnce(Fault) -> Error {
    move |reason| Error::device_failure(action, reason)
}

impl Accelerator for Card {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize, _: usize) -> Result<Option<u64>> {
        Ok(self.state().memory.allocate(bytes))
    }

    unsafe fn free(&self, address: u64, _: usize) {
        self.state().memory.free(address);
    }

    fn free_bytes(&self, _: usize) -> Result<usize> {
        Ok(self.state().memory.room)
    }

    unsafe fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        let mut state = self.state();
        state.memory.overwrite(to, from.len()).map_err(failure_to("upload"))?.copy_from_slice(from);
        Ok(())
    }

    unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        self.state().memory.download(from, to).map_err(failure_to("download"))
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        self.state().memory.copy(from, to, bytes).map_err(failure_to("copy"))
    }

    unsafe fn fill(&self, to: u64, byte: u8, bytes: usize) -> Result<()> {
        self.state().memory.overwrite(to, bytes).map_err(failure_to("fill"))?.fill(byte);
        Ok(())
    }

    unsafe fn launch(&self, kernel: &'static Entry, shape: Launch, job: *const ()) -> Result<()> {
        let State { memory, random } = &mut *self.state();
        // SAFETY: the caller passes the kernel's own job type.
        let outcome = unsafe { schedule::run(kernel, shape, job, memory, random) };
        memory.end_launch();
        outcome.map_err(failure_to(&format!("run {}", kernel.name)))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
