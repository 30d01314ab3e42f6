//! The stacks of simulated threads, kept from one launch to the next.

use std::sync::{Mutex, PoisonError};

use corosensei::stack::{DefaultStack, Stack, StackPointer};

/// Enough for a panic's backtrace. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 256 << 10;

static SPARE: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

/// A stack that starts a little below the top of its mapping. If all started at a page boundary, the lanes
/// of a warp would compete for the same few sets of the host's cache.
pub struct ThreadStack {
    mapping: DefaultStack,
    stagger: usize,
}

impl ThreadStack {
    pub fn take(thread: usize) -> std::io::Result<Self> {
        let spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mapping = spare.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)?;
        Ok(Self { mapping, stagger: if cfg!(windows) { 0 } else { thread * 7 % 64 * 64 } })
    }

    pub fn give_back(self) {
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).push(self.mapping);
    }
}

// SAFETY: this is the mapping's own range and guard page, less an aligned sliver at the top.
unsafe impl Stack for ThreadStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.mapping.base().get() - self.stagger).expect("a stack is larger than a page")
    }

    fn limit(&self) -> StackPointer {
        self.mapping.limit()
    }

    #[cfg(windows)]
    fn teb_fields(&self) -> corosensei::stack::StackTebFields {
        self.mapping.teb_fields()
    }

    #[cfg(windows)]
    fn update_teb_fields(&mut self, stack_limit: usize, guaranteed_stack_bytes: usize) {
        self.mapping.update_teb_fields(stack_limit, guaranteed_stack_bytes);
    }
}
