//! The driver's stream-ordered memory. The card's context must be current for every call.

use std::ptr::null_mut;

use super::api::{self, MemPoolProps, MemoryPool, Ordinal, Stream};
use super::context::Context;
use super::driver::{Handle, call, failed, status};
use super::lane;
use super::memory::Source;
use crate::Result;

/// They keep what is freed until they are trimmed. Neither is the card's default pool, whose settings belong to
/// the whole process.
pub struct Pools {
    context: Context,
    /// Threads hold on to small buffers, and each would keep a pool from giving back the memory around it.
    small: Handle<MemoryPool>,
    large: Handle<MemoryPool>,
}

fn create(device: Ordinal) -> Result<Handle<MemoryPool>> {
    let properties = MemPoolProps {
        allocation_type: api::MEM_ALLOCATION_TYPE_PINNED,
        handle_types: api::MEM_HANDLE_TYPE_NONE,
        location_type: api::MEM_LOCATION_TYPE_DEVICE,
        location_id: device,
        win32_security_attributes: null_mut(),
        reserved: [0; 64],
    };
    let (mut pool, mut kept_bytes, threshold) = (null_mut(), u64::MAX, api::MEMPOOL_ATTR_RELEASE_THRESHOLD);
    call!("create a memory pool", cuMemPoolCreate(&mut pool, &properties))?;
    call!("set up a memory pool", cuMemPoolSetAttribute(pool, threshold, (&raw mut kept_bytes).cast()))?;
    Ok(Handle(pool))
}

impl Pools {
    pub fn new(context: Context, device: Ordinal) -> Result<Self> {
        Ok(Self { context, small: create(device)?, large: create(device)? })
    }
}

impl Source for Pools {
    fn allocate(&self, bytes: usize, stream: Stream, _budget: usize) -> Result<Option<u64>> {
        let (pool, mut address) = (if bytes <= lane::KEPT_BUFFER_BYTES { self.small } else { self.large }, 0);
        match status!(cuMemAllocFromPoolAsync(&mut address, bytes, pool.0, stream)) {
            api::SUCCESS => Ok(Some(address)),
            api::ERROR_OUT_OF_MEMORY => Ok(None),
            failure => Err(failed(format!("allocate {bytes} bytes"), failure)),
        }
    }

    fn free(&self, address: u64, stream: Stream) -> Result<()> {
        call!("free memory", cuMemFreeAsync(address, stream))
    }

    fn trim(&self, kept_bytes: usize) -> Result<()> {
        // A pool gives back only what the host has seen to be free.
        for stream in lane::all_streams(self.context) {
            call!("finish its work", cuStreamSynchronize(stream))?;
        }
        call!("trim its memory pool", cuMemPoolTrimTo(self.small.0, 0))?;
        call!("trim its memory pool", cuMemPoolTrimTo(self.large.0, kept_bytes))
    }
}
