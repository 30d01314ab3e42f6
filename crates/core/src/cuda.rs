//! A CUDA card, through the driver's API.

mod api;
mod compiler;
mod context;
mod driver;
mod functions;
mod hardware;
mod heap;
mod lane;
mod memory;
mod pool;
mod process;
mod relay;

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warpnear_kernels::kernel::Entry;

use self::api::{Ordinal, Stream};
use self::context::Context;
pub use self::driver::cards;
use self::driver::{call, failed, status};
use self::functions::Functions;
use self::hardware::Hardware;
use self::memory::Memory;
use self::relay::Relay;
use crate::Result;
use crate::accelerator::{Accelerator, Properties};
use crate::devices::{DeviceInfo, Obstacle};
use crate::launch::Launch;

pub struct Card {
    device: Ordinal,
    properties: Properties,
    context: Context,
    memory: Arc<Memory>,
    functions: Functions,
}

/// Cards stay open until the process ends, so a buffer can be dropped at any time, on any thread.
fn open_cards() -> MutexGuard<'static, BTreeMap<usize, Arc<Card>>> {
    static OPEN_CARDS: Mutex<BTreeMap<usize, Arc<Card>>> = Mutex::new(BTreeMap::new());
    OPEN_CARDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The one instance of the card with this number.
pub fn open(ordinal: usize) -> Result<Arc<dyn Accelerator>, Obstacle> {
    // This comes first, because a forked child may never get the lock.
    cards()?;
    let mut cards = open_cards();
    if let Some(card) = cards.get(&ordinal) {
        return Ok(card.clone());
    }
    let card = Arc::new(Card::new(Hardware::find(ordinal)?.checked()?)?);
    cards.insert(ordinal, Arc::clone(&card));
    Ok(card)
}

/// Describes a card and tries it, without opening it.
pub fn describe(ordinal: usize) -> DeviceInfo {
    let mut info = DeviceInfo::named(format!("cuda:{ordinal}"));
    let outcome = Hardware::find(ordinal).and_then(|hardware| {
        info.model = Some(hardware.properties.model.clone());
        info.capability = Some(hardware.properties.capability);
        info.memory_bytes = Some(hardware.memory_bytes);
        let hardware = hardware.checked()?;
        Context::probe(hardware.device).map_err(|failure| hardware.refusal(failure))
    });
    DeviceInfo { obstacle: outcome.err().map(|obstacle| obstacle.reason), ..info }
}

/// Gives each open card's idle memory back to the driver. A forked child has none.
pub fn release_memory() -> Result<()> {
    if process::is_forked() {
        return Ok(());
    }
    let cards = Vec::from_iter(open_cards().values().cloned());
    cards.iter().try_for_each(|card| {
        let _current = card.context.enter()?;
        card.memory.release()
    })
}

impl Card {
    fn new(hardware: Hardware) -> Result<Self, Obstacle> {
        let context = Context::primary(hardware.device).map_err(|failure| hardware.refusal(failure))?;
        let _current = context.enter()?;
        let memory = Memory::new(context, &hardware);
        let Hardware { device, properties, .. } = hardware;
        Ok(Self { device, functions: Functions::new(properties.shared_bytes), properties, context, memory })
    }

    /// The context must be current.
    fn stream(&self) -> Stream {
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

    fn allocate(&self, bytes: usize, scratch_budget: usize) -> Result<Option<u64>> {
        if let Some(address) = lane::reuse(self.context, bytes) {
            return Ok(Some(address));
        }
        let _current = self.context.enter()?;
        self.memory.allocate(bytes, self.stream(), scratch_budget)
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // This fails only after a fork, or once the driver or the context is lost, and the memory with it.
        if let Some((address, bytes)) = lane::keep(self.context, address, bytes)
            && let Ok(_current) = self.context.enter()
        {
            let _ = self.memory.free(address, bytes, self.stream());
        }
    }

    fn allocate_on_host(&self, bytes: usize) -> Result<Option<u64>> {
        let (_current, mut block) = (self.context.enter()?, null_mut());
        // Addresses are unified on every card that we take, so the host's is the kernels' too.
        match status!(cuMemHostAlloc(&mut block, bytes, api::MEMHOSTALLOC_DEVICEMAP)) {
            api::SUCCESS => Ok(Some(block as u64)),
            api::ERROR_OUT_OF_MEMORY => Ok(None),
            failure => Err(failed(format!("pin {bytes} bytes"), failure)),
        }
    }

    unsafe fn free_on_host(&self, address: u64, _bytes: usize) {
        // No stream orders this, so the work must be done first. It fails only where `free` does.
        if let Ok(_current) = self.context.enter() {
            let _ = self.wait().and_then(|()| call!("unpin memory", cuMemFreeHost(address as _)));
        }
    }

    fn free_bytes(&self, wanted: usize) -> Result<usize> {
        let _current = self.context.enter()?;
        self.memory.free_bytes(wanted)
    }

    fn holds(&self, address: u64) -> bool {
        let (mut device, attribute): (Ordinal, _) = (-1, api::POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        let asked = self.context.enter().and_then(|_current| {
            call!("place an address", cuPointerGetAttribute((&raw mut device).cast(), attribute, address))
        });
        asked.is_ok() && device == self.device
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

    fn in_context(&self, work: &mut dyn FnMut()) {
        // If this fails, so does the work's first call.
        let _current = self.context.enter();
        work()
    }

    fn synchronize(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // Each layer of a call waits before it returns, and the driver takes microseconds to find nothing left.
        if lane::is_idle(self.context) { Ok(()) } else { self.wait() }
    }
}
