//! Each thread's pinned memory for small transfers, which the card reaches without the driver's help.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cust::sys::CU_MEMHOSTALLOC_PORTABLE;

use super::driver::{Context, Handle, call};

pub const CAPACITY: usize = 1 << 20;

/// Blocks of threads that have ended. Freeing pinned memory would stall every stream.
static SPARE_BLOCKS: Mutex<Vec<Handle<*mut u8>>> = Mutex::new(Vec::new());

thread_local! {
    static AREAS: RefCell<Vec<Area>> = const { RefCell::new(Vec::new()) };
}

/// A block that this thread uses with one card.
struct Area {
    context: Context,
    block: *mut u8,
    /// The bytes, from the start, that queued copies may still touch.
    reserved: usize,
}

/// Room that is the caller's until [`release`]. `None` when the block is full, or there is none to be had.
/// The context must be current.
pub fn reserve(context: Context, bytes: usize) -> Option<*mut u8> {
    let take = |areas: &mut Vec<Area>| {
        if !areas.iter().any(|area| area.context == context) {
            areas.push(Area { context, block: new_block()?, reserved: 0 });
        }
        let area = areas.iter_mut().find(|area| area.context == context)?;
        let start = area.reserved.next_multiple_of(256);
        area.reserved = Some(start + bytes).filter(|&end| end <= CAPACITY)?;
        Some(area.block.wrapping_add(start))
    };
    AREAS.try_with(|areas| take(&mut areas.borrow_mut())).ok().flatten()
}

/// Ends every reservation, once this thread's stream on the card is idle.
pub fn release(context: Context) {
    // A thread that is ending has no areas any more.
    let _ = AREAS.try_with(|areas| {
        areas
            .borrow_mut()
            .iter_mut()
            .filter(|area| area.context == context)
            .for_each(|area| area.reserved = 0)
    });
}

fn new_block() -> Option<*mut u8> {
    if let Some(spare) = SPARE_BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).pop() {
        return Some(spare.0);
    }
    let mut block = null_mut();
    call!("pin memory", cuMemHostAlloc(&mut block, CAPACITY, CU_MEMHOSTALLOC_PORTABLE)).ok()?;
    Some(block.cast())
}

impl Drop for Area {
    fn drop(&mut self) {
        // Only a failed call leaves copies queued. The card may still read that block, so nobody gets it.
        if self.reserved == 0 {
            SPARE_BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).push(Handle(self.block));
        }
    }
}
