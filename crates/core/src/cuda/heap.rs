//! Stream-ordered memory for cards without pools, such as vGPU slices. The card's context must be current for
//! every call.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::api::{self, Stream};
use super::driver::{Handle, call, failed, status};
use super::memory::Source;
use crate::Result;

/// Keeps freed blocks for reuse, since giving one back to the driver stalls every stream.
#[derive(Default)]
pub struct Heap(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    /// Of every block, idle or not, by its address.
    sizes: HashMap<u64, usize>,
    bytes: usize,
    /// Oldest first.
    idle: VecDeque<Idle>,
}

struct Idle {
    address: u64,
    bytes: usize,
    /// Work that was queued here may still touch the block.
    stream: Handle<Stream>,
}

impl Idle {
    fn wait(&self) -> Result<()> {
        call!("finish its work", cuStreamSynchronize(self.stream.0))
    }
}

impl Heap {
    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An idle block that is at most an eighth too large: one of this stream's if possible, and the smallest.
    fn take_idle(&self, bytes: usize, stream: Stream) -> Option<Idle> {
        let idle = &mut self.blocks().idle;
        let fitting =
            idle.iter().enumerate().filter(|(_, block)| (bytes..=bytes + bytes / 8).contains(&block.bytes));
        let (place, _) = fitting.min_by_key(|(_, block)| (block.stream.0 != stream, block.bytes))?;
        idle.remove(place)
    }

    /// The oldest idle block, which is no longer counted, if there are more than `kept_bytes` in all.
    fn evict(&self, kept_bytes: usize) -> Option<Idle> {
        let mut blocks = self.blocks();
        let is_over = blocks.bytes > kept_bytes;
        let block = blocks.idle.pop_front_if(|_| is_over)?;
        blocks.sizes.remove(&block.address);
        blocks.bytes -= block.bytes;
        Some(block)
    }
}

impl Source for Heap {
    fn allocate(&self, bytes: usize, stream: Stream, budget: usize) -> Result<Option<u64>> {
        if let Some(block) = self.take_idle(bytes, stream) {
            if block.stream.0 != stream {
                block.wait()?;
            }
            return Ok(Some(block.address));
        }
        // Blocks of sizes that never come again must not pile up.
        let used_bytes = {
            let blocks = self.blocks();
            blocks.bytes - blocks.idle.iter().map(|block| block.bytes).sum::<usize>()
        };
        self.trim(used_bytes.saturating_add(budget))?;
        let mut address = 0;
        match status!(cuMemAlloc_v2(&mut address, bytes)) {
            api::SUCCESS => {}
            api::ERROR_OUT_OF_MEMORY => return Ok(None),
            failure => return Err(failed(format!("allocate {bytes} bytes"), failure)),
        }
        let mut blocks = self.blocks();
        blocks.sizes.insert(address, bytes);
        blocks.bytes += bytes;
        Ok(Some(address))
    }

    fn free(&self, address: u64, stream: Stream) -> Result<()> {
        let mut blocks = self.blocks();
        let bytes = blocks.sizes[&address];
        blocks.idle.push_back(Idle { address, bytes, stream: Handle(stream) });
        Ok(())
    }

    fn trim(&self, kept_bytes: usize) -> Result<()> {
        while let Some(block) = self.evict(kept_bytes) {
            block.wait()?;
            call!("free memory", cuMemFree_v2(block.address))?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> Option<usize> {
        Some(self.blocks().bytes)
    }
}
