//! Stream-ordered memory. The card's context must be current for every call.

use std::ptr::null_mut;

use cust::device::Device;
use cust::sys::{self, CUresult};

use super::driver::{Handle, call, failed, status};
use crate::Result;

/// Keeps what is freed, so that a steady state takes no memory from the driver. It is not the card's
/// default pool, whose settings belong to the whole process.
pub struct Pool {
    handle: Handle<sys::CUmemoryPool>,
    card_bytes: usize,
}

impl Pool {
    pub fn new(device: Device) -> Result<Self> {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: device.as_raw(),
            },
            win32SecurityAttributes: null_mut(),
            reserved: [0; 64],
        };
        let (mut pool, mut card_bytes, mut kept_bytes) = (null_mut(), 0, u64::MAX);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        call!("give its size", cuDeviceTotalMem_v2(&mut card_bytes, device.as_raw()))?;
        call!("create a memory pool", cuMemPoolCreate(&mut pool, &properties))?;
        call!("set up a memory pool", cuMemPoolSetAttribute(pool, threshold, (&raw mut kept_bytes).cast()))?;
        Ok(Self { handle: Handle(pool), card_bytes })
    }

    /// `None` when there is not enough memory, which leaves the context as it was. Before it gives up, the caller
    /// may `let_go` of what it can spare.
    pub fn allocate(
        &self,
        bytes: usize,
        stream: sys::CUstream,
        let_go: impl Fn() -> Result<()>,
    ) -> Result<Option<u64>> {
        if bytes > self.card_bytes {
            return Ok(None);
        }
        for _ in 0..2 {
            let mut address = 0;
            match status!(cuMemAllocFromPoolAsync(&mut address, bytes, self.handle.0, stream)) {
                CUresult::CUDA_SUCCESS => return Ok(Some(address)),
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => let_go().and_then(|()| self.trim())?,
                failure => return Err(failed(format!("allocate {bytes} bytes"), failure)),
            }
        }
        Ok(None)
    }

    /// Gives the driver back whatever any thread has returned to the pool.
    fn trim(&self) -> Result<()> {
        call!("finish its work", cuCtxSynchronize())?;
        call!("trim its memory pool", cuMemPoolTrimTo(self.handle.0, 0))
    }
}
