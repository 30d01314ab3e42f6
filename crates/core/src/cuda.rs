//! A CUDA card, through the driver's API.

mod compiler;
mod driver;
mod functions;
mod lane;
mod pool;
mod relay;

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};

use cust::sys::CUstream;
use warpnear_kernels::kernel::Entry;

use self::driver::{Context, call};
use self::functions::Functions;
use self::pool::Pool;
use self::relay::Relay;
use crate::accelerator::{Accelerator, Properties, check_capability};
use crate::launch::Launch;
use crate::{Error, Result};

/// Cards stay open until the process ends, so a buffer can be dropped at any time, on any thread.
static OPEN_CARDS: Mutex<BTreeMap<usize, Arc<Card>>> = Mutex::new(BTreeMap::new());

pub struct Card {
    properties: Properties,
    context: Context,
    pool: Pool,
    functions: Functions,
}

/// The one instance of the card with this number.
pub fn open(ordinal: usize) -> Result<Arc<Card>> {
    let mut cards = OPEN_CARDS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(card) = cards.get(&ordinal) {
        return Ok(Arc::clone(card));
    }
    let card = Card::new(ordinal).map_err(|error| match error {
        Error::Device { action, reason } => Error::CudaUnavailable {
            reason: format!(
                "cuda:{ordinal} failed to {action}: {reason}; use another card or the CPU device"
            ),
        },
        other => other,
    })?;
    Ok(Arc::clone(cards.entry(ordinal).or_insert(Arc::new(card))))
}

impl Card {
    fn new(ordinal: usize) -> Result<Self> {
        let device = driver::find_device(ordinal)?;
        let properties = driver::properties(device, ordinal)?;
        check_capability(&properties)?;
        let context = Context::primary(device)?;
        let _current = context.enter()?;
        let pool = Pool::new(device)?;
        Ok(Self { functions: Functions::new(properties.shared_bytes), properties, context, pool })
    }

    /// The context must be current.
    fn stream(&self) -> CUstream {
        lane::stream(self.context)
    }

    /// The context must be current.
    fn wait(&self) -> Result<()> {
        call!("finish its work", cuStreamSynchronize(self.stream()))?;
        lane::release(self.context);
        Ok(())
    }

    /// Pinned memory that stays reserved until the next wait, if the transfer is small enough for that.
    fn stage(&self, bytes: usize) -> Result<Option<*mut u8>> {
        if bytes > lane::CAPACITY {
            return Ok(None);
        }
        if let Some(room) = lane::reserve(self.context, bytes) {
            return Ok(Some(room));
        }
        self.wait()?;
        Ok(lane::reserve(self.context, bytes))
    }
}

impl Accelerator for Card {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        let _current = self.context.enter()?;
        if let Some(address) = lane::reuse(self.context, bytes) {
            return Ok(Some(address));
        }
        // Even a small buffer keeps the pool from giving back the memory around it.
        self.pool.allocate(bytes, self.stream(), || lane::free_kept(self.context))
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // This fails only once the driver has shut down or the context is lost, and the memory with it.
        if let Ok(_current) = self.context.enter()
            && let Some(address) = lane::keep(self.context, address, bytes)
        {
            let _ = call!("free memory", cuMemFreeAsync(address, self.stream()));
        }
    }

    unsafe fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let _current = self.context.enter()?;
        if let Some(relay) = Relay::new(self, from.len()) {
            // SAFETY: the caller vouches for `to`.
            return unsafe { relay.upload(from, to) };
        }
        let send = |source: *const u8| {
            call!("copy from the host", cuMemcpyHtoDAsync_v2(to, source.cast(), from.len(), self.stream()))
        };
        let Some(room) = self.stage(from.len())? else {
            // If the caller's memory is pinned, the card reads it until the copy is done.
            return send(from.as_ptr()).and_then(|()| self.wait());
        };
        // SAFETY: `room` is reserved for this many bytes.
        unsafe { room.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        send(room)
    }

    unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        if to.is_empty() {
            return self.synchronize();
        }
        let _current = self.context.enter()?;
        if let Some(relay) = Relay::new(self, to.len()) {
            // SAFETY: the caller vouches for `from`.
            return unsafe { relay.download(from, to) };
        }
        let room = self.stage(to.len())?;
        let target = room.unwrap_or(to.as_mut_ptr());
        call!("copy to the host", cuMemcpyDtoHAsync_v2(target.cast(), from, to.len(), self.stream()))?;
        self.wait()?;
        if let Some(room) = room {
            // SAFETY: the copy has filled `room`, and this thread has reserved nothing since.
            unsafe { room.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        }
        Ok(())
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _current = self.context.enter()?;
        call!("copy memory", cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream()))
    }

    unsafe fn fill(&self, to: u64, byte: u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _current = self.context.enter()?;
        call!("fill memory", cuMemsetD8Async(to, byte, bytes, self.stream()))
    }

    fn prepare(&self, kernels: &[&'static Entry]) -> Result<()> {
        let _current = self.context.enter()?;
        self.functions.load(kernels)
    }

    unsafe fn launch(&self, kernel: &'static Entry, shape: Launch, job: *const ()) -> Result<()> {
        let _current = self.context.enter()?;
        let function = self.functions.get(kernel)?;
        let (blocks, threads, shared) = (shape.blocks as u32, shape.threads, shape.shared_bytes);
        // The driver copies the job before it returns.
        let mut parameters = [job.cast_mut().cast()];
        let parameters = parameters.as_mut_ptr();
        call!(
            format!("launch {}", kernel.name),
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.stream(),
                parameters,
                null_mut()
            )
        )
    }

    fn synchronize(&self) -> Result<()> {
        let _current = self.context.enter()?;
        self.wait()
    }
}
